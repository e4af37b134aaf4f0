"""Batches that the user makes: any iterable of them, or a function that gives one for each epoch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from numbers import Number
from typing import Any

import numpy as np

from tinygrad_nn.training.batches import Batch, row_weights
from tinygrad_nn.training.data import Data, Reader, lists_arrays, mapped, members


def is_stream(source: Any) -> bool:
    """Whether `source` gives batches, as opposed to being data or a pair `(X, y)`."""
    if isinstance(source, list):
        return not source or (_is_batch(source[0]) and _is_batch(source[-1]))
    if isinstance(source, tuple | dict | str) or hasattr(source, "shape"):
        return False
    return callable(source) or isinstance(source, Iterable) or hasattr(source, "__getitem__")


def _is_batch(part: Any) -> bool:
    if not isinstance(part, tuple | list) or len(part) not in (2, 3):
        return False
    return isinstance(part, tuple) or any(getattr(each, "shape", ()) for each in part)


class Stream:
    """Only the batch at hand is held, so the data may be larger than memory."""

    usual_weight = 1.0  # the mean of the weights can't be known beforehand: see `objective`

    def __init__(self, name: str, source: Any, reader: Reader, avoids_lone_row: bool = False) -> None:
        self.name, self.source, self.reader, self.avoids_lone_row = name, source, reader, avoids_lone_row
        self.passes = 0
        self.as_tuples: list[bool] = []  # whether x, and y, are lists of several arrays, as a DataLoader makes them
        self.length: int | None = None
        with contextlib.suppress(TypeError):
            self.length = len(source)

    def for_training(self) -> Iterator[Batch]:
        return map(_as_batch, _without_lone_row(self._read()) if self.avoids_lone_row else self._read())

    def for_scoring(self) -> Iterator[Batch]:
        return map(_as_batch, self._read())

    def _read(self) -> Iterator[Data]:
        self.passes += 1
        source = self.source
        batches = source() if callable(source) and not isinstance(source, Iterable) else source
        number = 0
        for number, batch in enumerate(batches, start=1):
            yield self._checked(f"{self.name} batch {number}", batch)
        if not number and self.passes > 1:
            raise ValueError(
                f"The {self.name} batches were empty the second time: an iterator, such as a generator, can be gone "
                "through only once. Pass the generator's function, without calling it, or a list or a DataLoader."
            )
        if not number:
            raise ValueError(f"There are no {self.name} batches. Pass an iterable that gives at least one (x, y).")

    def _checked(self, name: str, batch: Any) -> Data:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            length = f" of length {len(batch)}" if isinstance(batch, tuple | list) else ""
            raise TypeError(
                f"A batch is (x, y) or (x, y, sample_weight), but {name} is a {type(batch).__name__}{length}."
            )
        x, y, *weight = batch
        if isinstance(y, Number) or getattr(y, "shape", None) == ():
            raise TypeError(
                f"{name}'s y is one number, not one for each row. Batch single examples, as a DataLoader does."
            )
        # The first batch decides. A short last one of two rows would look like two inputs, or the other way round.
        self.as_tuples = self.as_tuples or [lists_arrays(x, y), lists_arrays(y, x)]
        x, y = (tuple(part) if is_tuple else part for part, is_tuple in zip((x, y), self.as_tuples, strict=True))
        data = self.reader.read(f"{name}'s ", x, y, *weight)
        return Data(*[part if part is None else mapped(np.copy, part) for part in data])  # its buffers may be refilled


def _as_batch(data: Data) -> Batch:
    return Batch(data, slice(None), data.rows, data.rows if data.weight is None else row_weights(data.weight).sum())


def _without_lone_row(batches: Iterator[Data]) -> Iterator[Data]:
    """A batch of one row joins the larger one before it, if their other axes agree."""
    is_joined = False
    for data, following in pairwise(chain(batches, [None])):
        assert data is not None
        if is_joined:
            is_joined = False
        elif following is not None and following.rows == 1 < data.rows and _shapes(data) == _shapes(following):
            is_joined = True
            yield Data(*map(_joined, data, following))
        else:
            yield data


def _shapes(data: Data) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in data.arrays()]


def _joined(first: Any, second: Any) -> Any:
    later = iter([second[key] for key in first] if type(first) is dict else members(second))
    return None if first is None else mapped(lambda array: np.concatenate([array, next(later)]), first)
