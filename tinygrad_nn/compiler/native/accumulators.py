"""The running result of a reduction."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygrad_nn.compiler.native.arithmetic import apply
from tinygrad_nn.compiler.native.ir import Function, Register, element_of
from tinygrad_nn.compiler.plan.steps import Store


def neutral(name: str, dtype: np.dtype[Any]) -> Any:
    """The value that changes nothing under a binary operation."""
    if name in ("add", "multiply"):
        return int(name == "multiply")
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if name == "maximum" else np.iinfo(dtype).max
    if dtype.kind == "b":
        return name == "minimum"
    return -math.inf if name == "maximum" else math.inf


class Accumulator:
    """Combines vectors, lane by lane."""

    def __init__(self, function: Function, name: str, dtype: np.dtype[Any], lanes: int) -> None:
        self.name, self.kind = name, dtype.kind
        self.total = function.variable(function.constant(neutral(name, dtype), element_of(dtype), lanes))

    def include(self, value: Register) -> None:
        self.total.set(apply(self.name, [self.total.get(), value], self.kind))

    def each_lane(self) -> Register:
        """The result of each lane."""
        return self.total.get()

    def all_lanes(self) -> Register:
        """The result of the lanes together."""
        return self._fold(self.each_lane())

    def _fold(self, total: Register) -> Register:
        while total.lanes > 1:
            total = apply(self.name, total.halves(), self.kind)
        return total


class BlockedSum(Accumulator):
    """Adds a few terms plainly, and then moves their sum to a more exact total."""

    def __init__(self, function: Function, name: str, dtype: np.dtype[Any], lanes: int, block: int) -> None:
        super().__init__(function, name, dtype, lanes)
        self.function, self.block, self.terms = function, block, function.variable(function.word(0))
        self.exact = function.variable(function.constant(0, "double", lanes))

    def include(self, value: Register) -> None:
        super().include(value)
        self.terms.set(self.terms.get() + 1)
        with self.function.when(self.terms.get().equals(self.block)):
            self._move()
            self.terms.set(0)
            self.total.set(0)

    def _move(self) -> None:
        raise NotImplementedError


class WideSum(BlockedSum):
    """Keeps the total of float32 terms in float64."""

    def _move(self) -> None:
        self.exact.set(self.exact.get() + self.total.get().convert("fpext", "double"))

    def each_lane(self) -> Register:
        self._move()
        return self.exact.get().convert("fptrunc", "float")

    def all_lanes(self) -> Register:
        self._move()
        return self._fold(self.exact.get()).convert("fptrunc", "float")


class CompensatedSum(BlockedSum):
    """Keeps, beside the total of float64 terms, the exact rounding error of each addition to it."""

    def __init__(self, function: Function, name: str, dtype: np.dtype[Any], lanes: int, block: int) -> None:
        super().__init__(function, name, dtype, lanes, block)
        self.error = function.variable(self.total.initial)

    def _move(self) -> None:
        before, value = self.exact.get(), self.total.get()
        after = before + value
        taken = after - before
        self.error.set(self.error.get() + ((before - (after - taken)) + (value - taken)))
        self.exact.set(after)

    def each_lane(self) -> Register:
        self._move()
        total, error = self.exact.get(), self.error.get()
        return self.function.select(error.equals(error), total + error, total)  # after infinity, the error is NaN


def accumulator(function: Function, store: Store, lanes: int, terms: int) -> Accumulator:
    """One that is as accurate as NumPy over this many `terms` in each lane."""
    name, dtype = str(store.reduction), store.access.buffer.dtype
    if name != "add" or dtype.kind != "f" or terms <= store.plain_terms:
        return Accumulator(function, name, dtype, lanes)
    return (WideSum if dtype.itemsize == 4 else CompensatedSum)(function, name, dtype, lanes, store.plain_terms)
