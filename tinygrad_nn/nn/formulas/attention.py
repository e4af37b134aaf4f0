"""Attention as ops. A long context is taken a block of queries at a time, against only the keys that they may see.

Both ops take, after their arrays, any masks, and then the three operands of dropout if it is on.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.nn.arguments import as_value, cast
from tinygrad_nn.nn.dropout import thinned
from tinygrad_nn.nn.random import bits_of_rows, row_starts
from tinygrad_nn.ops import Array, composite
from tinygrad_nn.transforms import checkpoint

BLOCK = 128  # queries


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
    query, numbers, noise = query * scale, _row_numbers(query), _noise(query, key, others[masks:])

    def attended(start: int) -> Array:
        rows, seen = slice(start, start + BLOCK), slice(start + BLOCK if is_causal else None)
        visible = key[..., seen, :]
        parts = [mask[..., rows if mask.shape[-2] > 1 else slice(None), seen] for mask in others[:masks]]
        causal = [_causal(numbers[rows], visible.shape[-2])] if is_causal else []
        own_noise = noise and [noise[0][..., rows, :], *noise[1:]]
        powers, total = _powers(query[..., rows, :], visible, parts + causal, own_noise)
        return powers @ value[..., seen, :] / total

    if query.shape[-2] <= BLOCK:
        return attended(0)
    blocks = list(map(checkpoint(attended), range(0, query.shape[-2], BLOCK)))
    return np.concatenate(blocks, axis=-2)
