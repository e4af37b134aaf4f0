"""`numpy.random`, with the same global state. `shuffle` and `permutation` here also take a Value."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.engine import Value
from tinygrad_nn.numpy._forwarding import forward
from tinygrad_nn.ops.numpy_api.arguments import as_operand, holds_operand

__getattr__, __dir__ = forward(__name__)


def permutation(x: Any) -> Any:
    """The rows of `x` in a random order, which is the one that NumPy would draw."""
    if not holds_operand(x):
        return np.random.permutation(x)
    x = as_operand(x)
    return x[np.random.permutation(len(x))] if x.ndim else np.random.permutation(x.item())


def shuffle(x: Any) -> None:
    """Put the rows of `x` in a random order, in place."""
    if isinstance(x, Value):
        x[...] = x[np.random.permutation(len(x))]
    else:
        np.random.shuffle(x)
