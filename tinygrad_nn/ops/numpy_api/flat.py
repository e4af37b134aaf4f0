"""`value.flat`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_nn.ops.numpy_api.arguments import as_operand, as_plain
from tinygrad_nn.ops.op import Array


class Flat:
    """A Value's elements in one row, to index, assign to or iterate over, as NumPy's `flatiter` is."""

    def __init__(self, base: Array) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Array:
        return self.copy()[index]

    def __setitem__(self, index: Any, new: Any) -> None:
        np.put(
            self.base, np.arange(len(self))[as_plain(index)], new.copy() if isinstance(new, Flat) else as_operand(new)
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.copy(), dtype)

    def copy(self) -> Array:
        return self.base.flatten()
