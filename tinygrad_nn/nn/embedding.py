"""A learned vector for each token."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler import pure
from tinygrad_nn.engine import Value
from tinygrad_nn.nn import init
from tinygrad_nn.nn.arguments import as_input, count
from tinygrad_nn.nn.module import Module, Parameter, called
from tinygrad_nn.nn.random import streams
from tinygrad_nn.nn.summary import unusual
from tinygrad_nn.nn.targets import labels, whole_numbers
from tinygrad_nn.ops import Array, composite


@composite
def embedding(weight: Array, indices: Array, padding_idx: int | None) -> Array:
    rows = ops.gather(weight, indices)
    if padding_idx is None:
        return rows
    return ops.where((indices == padding_idx).reshape(*indices.shape, 1), ops.detach(rows), rows)


class Embedding(Module):
    """Look up a row of `weight` for each index. The row `padding_idx` starts at zero and gets no gradient.

    >>> nn.Embedding(27, 8)([[1, 2, 3], [4, 5, 0]]).shape
    (2, 3, 8)
    """

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, *, dtype: Any = np.float32
    ) -> None:
        self.num_embeddings = count("num_embeddings", num_embeddings)
        self.embedding_dim = count("embedding_dim", embedding_dim)
        if padding_idx is not None and padding_idx not in range(-num_embeddings, num_embeddings):
            raise ValueError(f"padding_idx must be one of the {num_embeddings} rows, but it is {padding_idx}.")
        self.padding_idx = None if padding_idx is None else int(padding_idx % num_embeddings)
        rows = streams.weights.standard_normal((num_embeddings, embedding_dim))
        if self.padding_idx is not None:
            rows[self.padding_idx] = 0
        self.weight = Parameter(rows, dtype=init.float_dtype(dtype))

    @pure
    def forward(self, indices: Any) -> Value:
        indices = as_input(indices)
        if indices.dtype.kind not in "iu":
            indices = whole_numbers("Embedding takes indices", indices)
        try:
            indices = labels(indices, self.num_embeddings)
        except IndexError as error:
            raise IndexError(
                f"{called(self)} has rows 0 to {self.num_embeddings - 1}, but it was given an index outside them. "
                "Number the tokens from 0, or raise num_embeddings."
            ) from error
        return embedding(self.weight, indices, padding_idx=self.padding_idx)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}{unusual(self, padding_idx=None)}"
