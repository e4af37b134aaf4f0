"""Attention as ops. Both take, after their arrays, any masks, and then the three operands of dropout if it is on.

A long context is a scan over blocks of queries, whose scores the backward pass computes again. So memory grows with the
length, and not with its square. A scan has one shape, so causal attention takes a few, each over more of the keys.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler import scan
from tinygrad_nn.nn.arguments import as_value, cast
from tinygrad_nn.nn.dropout import thinned
from tinygrad_nn.nn.random import bits_of_rows, row_starts
from tinygrad_nn.ops import Array, composite
from tinygrad_nn.transforms import checkpoint

MOST_AT_ONCE = 128  # queries, up to which the scores are one matrix
BLOCK = 64  # queries
CAUSAL_SCANS = 4  # more would skip more hidden keys, and take longer to compile


def _powers(query: Array, key: Array, masks: Sequence[Array], noise: Sequence[Array]) -> tuple[Array, Array]:
    """The numerators of the softmax, after dropout, and its denominators. A row that sees no key gives 0 and 1.

    `noise` is nothing, or where each row starts in the whole matrix of scores and then dropout's operands.
    """
    scores, last = query @ key.mT, (query.ndim - 1,)
    for mask in sorted(masks, key=lambda mask: mask.dtype == bool):
        scores = ops.where(mask, scores, -np.inf) if mask.dtype == bool else scores + cast(mask, scores.dtype)
    peak = ops.max(ops.detach(scores), axis=last, keepdims=True)
    is_blind = peak == -np.inf
    powers = ops.exp(scores - ops.where(is_blind, 0, peak))
    total = ops.where(is_blind, 1, ops.sum(powers, axis=last, keepdims=True))
    if noise:
        starts, random_key, threshold, scale = noise
        powers = thinned(powers, bits_of_rows(random_key, starts, key.shape[-2]), threshold, scale)
    return powers, total


def _causal(rows: Array, keys: int) -> Array:
    return rows >= np.arange(keys, dtype=np.int32)


def _row_numbers(query: Array) -> Array:
    """As a Value, so that the causal mask is computed where it is used, and is no constant of its full size."""
    return as_value(np.arange(query.shape[-2], dtype=np.int32)[:, None])


def _noise(query: Array, key: Array, dropout: Sequence[Array]) -> list[Array]:
    return [row_starts((*query.shape[:-1], key.shape[-2])), *dropout] if dropout else []


@composite
def attention_weights(query: Array, key: Array, *others: Array, masks: int, is_causal: bool, scale: float) -> Array:
    """softmax(query @ key.T * scale), as one matrix."""
    causal = [_causal(_row_numbers(query), key.shape[-2])] if is_causal else []
    powers, total = _powers(query * scale, key, [*others[:masks], *causal], _noise(query, key, others[masks:]))
    return powers / total


@composite
def attention(
    query: Array, key: Array, value: Array, *others: Array, masks: int, is_causal: bool, scale: float
) -> Array:
    """`attention_weights @ value`."""
    noise, length = _noise(query, key, others[masks:]), query.shape[-2]
    by_row = [query * scale, _row_numbers(query), *others[:masks], *noise[:1]]

    def attended(rows: Sequence[Array], keys: int) -> Array:
        """The result for some rows of each of `by_row`, which see only the first `keys` keys."""
        queries, numbers, *rest = rows
        visible = [mask[..., :keys] for mask in rest[:masks]] + ([_causal(numbers, keys)] if is_causal else [])
        powers, total = _powers(queries, key[..., :keys, :], visible, [*rest[masks:], *noise[1:]])
        return powers @ value[..., :keys, :] / total

    def scanned(start: int, stop: int, size: int) -> Array:
        keys = min(stop, key.shape[-2]) if is_causal else key.shape[-2]

        @checkpoint
        def turn(carry: None, blocks: Sequence[Array]) -> tuple[None, Array]:
            return carry, attended([x if rows is None else rows for x, rows in zip(by_row, blocks, strict=True)], keys)

        _, stacked = scan(
            turn, None, [_in_blocks(x[..., start:stop, :], size) if x.shape[-2] > 1 else None for x in by_row]
        )
        return np.moveaxis(stacked, 0, -3).reshape(*query.shape[:-2], stop - start, value.shape[-1])

    if length <= MOST_AT_ONCE:
        return attended(by_row, key.shape[-2])
    return np.concatenate([scanned(*run) for run in _runs(length, CAUSAL_SCANS if is_causal else 1)], axis=-2)


def _runs(length: int, most: int) -> list[tuple[int, int, int]]:
    """Where each run of equal blocks starts and stops, and their size. What is left over is a run of its own."""
    whole = length - length % BLOCK
    step = BLOCK * math.ceil(whole / BLOCK / most)
    runs = [(start, min(start + step, whole), BLOCK) for start in range(0, whole, step)]
    return runs + [(whole, length, length - whole)] * (whole < length)


def _in_blocks(x: Array, size: int) -> Array:
    return np.moveaxis(x.reshape(*x.shape[:-2], x.shape[-2] // size, size, x.shape[-1]), -3, 0)
