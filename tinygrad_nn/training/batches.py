"""Batches, and how examples that are held in arrays are cut into them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn.engine import Node, Value
from tinygrad_nn.nn import random
from tinygrad_nn.nn.arguments import count
from tinygrad_nn.ops import Array
from tinygrad_nn.training.data import Data, chunks, constant, mapped


class Batch(NamedTuple):
    """Some rows of `data`, which are only fetched when they are needed."""

    data: Data
    rows: Array | slice
    size: int
    weight: float  # the sum of its rows' weights

    def take(self, array: Array) -> Value:
        """The handle is new, so a model that writes to it changes no other."""
        if type(self.rows) is slice or not array.flags.c_contiguous:  # of which `take` would first copy the whole
            return constant(array[self.rows])
        return Value.of(Node(array.take(self.rows, 0)))

    def inputs(self) -> Any:
        return mapped(self.take, self.data.x)

    def targets(self) -> Any:
        return mapped(self.take, self.data.y)

    def weights(self) -> Array | None:
        return None if self.data.weight is None else self.data.weight[self.rows]


def row_weights(weight: Array) -> Array:
    return weight.reshape(len(weight), -1).mean(axis=1, dtype=float)


class Examples:
    """The examples of `data`, or those that `rows` picks. By default they are one batch."""

    def __init__(self, data: Data, rows: Array | None = None) -> None:
        self.data, self.rows = data, rows
        self.size = data.rows if rows is None else len(rows)
        self.row_weights = None if data.weight is None else row_weights(data.weight)
        self.whole = self._batch(slice(None) if rows is None else rows)
        self.usual_weight = self.whole.weight / self.size
        self.spans, self.shuffle = [slice(None)], False

    def cut(self, size: int | None, shuffle: bool, avoids_lone_row: bool) -> None:
        """Choose the batches that training takes."""
        size = self.size if size is None else count("batch_size", size)
        starts = list(range(0, self.size, size))
        if avoids_lone_row and self.size > size and self.size % size == 1:
            starts.pop()
        self.spans, self.shuffle = [slice(*span) for span in pairwise([*starts, self.size])], shuffle

    @property
    def length(self) -> int | None:
        return len(self.spans)

    @property
    def is_plain(self) -> bool:
        """Whether each batch is a list of rows to `take` from one array of inputs and one of targets."""
        x, y, _ = self.data
        is_ready = all(type(array) is np.ndarray and array.flags.c_contiguous for array in (x, y))
        return is_ready and len(self.spans) > 1

    def for_training(self) -> Iterator[Batch]:
        """The next epoch's batches."""
        if len(self.spans) == 1:
            return iter([self.whole])
        order = random.streams.shuffling.permutation(self.size) if self.shuffle else np.arange(self.size)
        order = order if self.rows is None else self.rows[order]
        return map(self._batch, map(order.__getitem__, self.spans))

    def for_scoring(self) -> Iterator[Batch]:
        for chunk in chunks(self.size):
            yield self._batch(chunk if self.rows is None else self.rows[chunk])

    def _batch(self, rows: Array | slice) -> Batch:
        size = len(range(self.size)[rows] if type(rows) is slice else rows)
        weight = size if self.row_weights is None else float(self.row_weights[rows].sum())
        return tuple.__new__(Batch, (self.data, rows, size, weight))  # which is what Batch() does, in twice the time


def hold_out(data: Data, share: float) -> tuple[Examples, Examples]:
    """The examples to train on, and a share of the rows to validate on."""
    size = round(share * data.rows)
    if not 0 < size < data.rows:
        raise ValueError(
            f"validation={share:g} would hold out {size} of {data.rows} rows. Choose a share between "
            "0 and 1 that leaves some on each side."
        )
    # The same rows on every call, or a second `fit` would validate on what the first one trained on.
    order = np.random.RandomState(0).permutation(data.rows)
    held_out, training = (Examples(data, np.sort(rows)) for rows in np.split(order, [size]))
    if not (training.usual_weight and held_out.usual_weight):
        raise ValueError(
            f"validation={share:g} leaves one side with only rows whose sample_weight is 0. Drop those rows, or "
            "choose the validation rows yourself: validation=(X, y, sample_weight)."
        )
    return training, held_out
