"""Running a model over many rows, a chunk at a time, without training it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.compiler import jit
from tinygrad_nn.engine import no_grad
from tinygrad_nn.nn.columns import arguments_in_order, fitted_order, in_order
from tinygrad_nn.nn.module import unwrapped
from tinygrad_nn.ops import Array
from tinygrad_nn.training.data import Arrays, as_examples, chunks, constant, mapped, members, named
from tinygrad_nn.training.modes import evaluating
from tinygrad_nn.transforms.tables import column_names, noting_names

Function = Callable[..., Any]

# Dense layers are nearly as quick without compiling. These are ten times slower, which for a large input costs more.
_SLOW_IN_NUMPY = (nn.Conv2d, nn.RNN, nn.GRU, nn.LSTM)
_SIZE_WORTH_COMPILING = 500_000


def predict(model: Function, X: Any) -> Array:
    """The model's output for each row of `X`, as an array. Dropout is off meanwhile, and no graph is kept.

    As in `fit`, `X` may be a tuple or dict of several inputs.

    >>> tn.training.predict(nn.MLP(2, [8, 3]), np.zeros((5000, 2))).shape
    (5000, 3)
    """
    module = unwrapped(model)
    modules = module.modules() if isinstance(module, nn.Module) else []
    X, names = named("X", X)
    if modules and module._columns:
        (X,), _ = arguments_in_order(module._columns, module.forward, (X,), {})
    elif modules:  # a part of it may have been fitted
        X = mapped(lambda table: in_order(fitted_order(column_names(table), modules), table), X)
    forward = Forward(model) if modules else noting_names(Forward(model), members(X))
    arrays = as_examples(dict(zip(members(names), members(X), strict=True)))
    X = mapped(arrays.__getitem__, names)
    size = sum(array.size for array in arrays.values())
    is_slow = size >= _SIZE_WORTH_COMPILING and any(isinstance(module, _SLOW_IN_NUMPY) for module in modules)
    call = jit(forward) if is_slow else forward

    def output(rows: slice) -> Array:
        return one_array(call(mapped(lambda array: constant(array[rows]), X)))

    with evaluating(modules), no_grad():
        return np.concatenate([output(rows) for rows in chunks(len(members(X)[0]))])


class Forward:
    """Calls a model on one input or several. A tuple or dict is unpacked, unless the model takes it as one argument."""

    def __init__(self, model: Function) -> None:
        self.model = model
        self.unpacks: bool | None = None

    def __call__(self, x: Arrays) -> Any:
        if type(x) not in (tuple, dict):
            return self.model(x)
        args, kwargs = (x, {}) if type(x) is tuple else ((), x)
        if self.unpacks is None:
            self.unpacks = self._accepts(*args, **kwargs) or not self._accepts(x)
        return self.model(*args, **kwargs) if self.unpacks else self.model(x)

    def _accepts(self, /, *args: Any, **kwargs: Any) -> bool:
        model = unwrapped(self.model)
        try:
            inspect.signature(model.forward if isinstance(model, nn.Module) else model).bind(*args, **kwargs)
        except TypeError:
            return False
        return True


def one_array(output: Any) -> Array:
    if isinstance(output, tuple | Mapping):
        raise TypeError(
            f"The model gave a {type(output).__name__}, but predictions and metrics need one array with a row for each "
            "example. Wrap it in a module whose forward picks that one, as in self.lstm(x)[0]."
        )
    return np.asarray(output)
