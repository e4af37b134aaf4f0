"""Cutting the examples into the batches of an epoch."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.nn import random
from tinygrad_nn.nn.arguments import count
from tinygrad_nn.ops import Array
from tinygrad_nn.training.data import Examples

Rows = Array | None  # the numbers of a batch's examples, or None for all of them in order
Batch = tuple[Rows, float]  # with how much it counts in the mean loss


class Batches:
    def __init__(self, examples: Examples, size: int | None, shuffle: bool, model: nn.Module) -> None:
        self.examples, self.shuffle = examples, shuffle
        total = len(examples)
        size = total if size is None else count("batch_size", size)
        self.starts = list(range(0, total, size))
        if total > size and total % size == 1 and any(isinstance(part, nn.BatchNorm) for part in model.modules()):
            self.starts.pop()  # one row has no variance, so it joins the batch before it

    def __len__(self) -> int:
        return len(self.starts)

    def draw(self) -> list[Batch]:
        """The next epoch's batches. One that has no weight has no mean loss either, and is left out."""
        total, row_weights = len(self.examples), self.examples.row_weights
        if len(self) == 1:
            return [(None, self.examples.weight)]
        order = random.streams.shuffling.permutation(total) if self.shuffle else np.arange(total)
        weights = np.add.reduceat(row_weights[order], self.starts).tolist()
        spans = zip(pairwise([*self.starts, total]), weights, strict=True)
        return [(order[start:end], weight) for (start, end), weight in spans if weight]
