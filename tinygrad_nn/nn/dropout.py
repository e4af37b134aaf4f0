"""Dropout."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler import pure
from tinygrad_nn.engine import Value
from tinygrad_nn.nn.arguments import as_inexact, cast, within
from tinygrad_nn.nn.module import Module, watched
from tinygrad_nn.nn.random import next_key, random_bits
from tinygrad_nn.ops import Array, composite


@composite
def dropout(x: Array, key: Array, threshold: Array, scale: Array) -> Array:
    return thinned(x, random_bits(key, x.shape), threshold, scale)


def thinned(x: Array, bits: Array, threshold: Array, scale: Array) -> Array:
    return ops.where(bits >= threshold, x * cast(scale, x.dtype), 0)


def chances(p: float) -> tuple[Array, Array, Array]:
    """A new key, a threshold and a scale. The rate goes in as data, so that changing it compiles nothing anew."""
    return next_key(), np.uint32(p * (2**32 - 1)), np.float64(1 / (1 - p) if p < 1 else 0)


class Dropout(Module):
    """In training, zero each element with probability `p` and scale the rest up to keep the mean. Else do nothing.

    >>> sorted(set(nn.Dropout(0.5)(np.ones(100)).tolist()))
    [0.0, 2.0]
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        """`inplace` changes nothing here: the input is never overwritten."""
        self.p = within("Dropout's p", p, 0, 1)

    @pure
    def forward(self, x: Any) -> Value:
        x = as_inexact(x)
        if not self.training or (p := within("Dropout's p", watched(self, "p"), 0, 1)) == 0:
            return x
        return dropout(x, *chances(p))

    def extra_repr(self) -> str:
        return f"{self.p}"
