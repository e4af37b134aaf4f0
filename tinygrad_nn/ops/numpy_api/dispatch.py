"""Where a NumPy call with a Value among its arguments arrives, and what is said when it can't be served."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from tinygrad_nn.ops.families import Elementwise
from tinygrad_nn.ops.numpy_api.arguments import as_operand, holds_operand
from tinygrad_nn.ops.op import BUILT_IN, NUMPY_FUNCTIONS, Function, Op, Operand, name_of

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_NO_DERIVATIVE = (
    "{name} has no derivative here, so it would cut the graph. Compose it of supported functions, or give it one with "
    "@tn.Op.elementwise({name}) or @tn.Op.general({name}): see help(tn.Op). If no gradient should flow through it, "
    "pass value.data."
)
WRITES_TO_ARRAY = (
    "{name} would write a Value into a plain array (as `array += value` and out= do), which cuts its gradient off. "
    "Write `array = array + value`, collect the parts with np.stack, or make the array that you fill with "
    "np.zeros_like(value, shape=...)."
)
_WRITES_TO_VALUE = "{name} can't write to a Value through out=. Assign its result instead: value[...] = result."
_PYTORCH_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}


def call(function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Do `function(*args, **kwargs)` with ops."""
    implementation = NUMPY_FUNCTIONS.get(function) or NUMPY_FUNCTIONS.get(name_of(function))
    if implementation is None:
        if not kwargs and _is_elementwise(function, args) and not any(map(_needs_gradient, args)):
            return _without_gradient(function)(*args)  # as an op, it can be batched and compiled
        return call_on_data(function, args, kwargs, _NO_DERIVATIVE)
    if kwargs:
        kwargs = {key: given for key, given in kwargs.items() if not _changes_nothing(key, given)}
        if "out" in kwargs:
            return call_on_data(function, args, kwargs, WRITES_TO_ARRAY)
        # An op's keywords are its own settings. Only a user's op for a plain function shares them with NumPy.
        if kwargs and isinstance(implementation, Op) and (function in BUILT_IN or isinstance(function, np.ufunc)):
            return call_on_data(function, args, kwargs, _refusal(lambda: None, kwargs))
    try:
        return implementation(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__.tb_next:  # type: ignore[union-attr]
            raise  # it came from within, and not from the signature
    return call_on_data(function, args, kwargs, _refusal(implementation, kwargs))


def _needs_gradient(argument: Any) -> bool:
    return holds_operand(argument) and as_operand(argument)._would_lose_gradient()


def _is_elementwise(function: Any, args: Arguments) -> bool:
    """Whether this call is of a ufunc that gives one real number for each element."""
    if not isinstance(function, np.ufunc) or function.nout != 1 or function.signature:
        return False
    dtypes = [(as_operand(x) if holds_operand(x) else np.asarray(x)).dtype for x in args]
    return function(*[np.empty(0, dtype) for dtype in dtypes]).dtype.kind in "fiub"


class _Foreign(Elementwise):
    def __reduce__(self) -> Any:
        return _without_gradient, (self.kernel.func,)  # type: ignore[attr-defined]


@functools.cache
def _without_gradient(ufunc: np.ufunc) -> Op:
    return _Foreign(name_of(ufunc), functools.partial(ufunc))  # a bare ufunc would be registered as supported


def _changes_nothing(key: str, given: Any) -> bool:
    return (given is None and key in ("out", "dtype")) or (given is True and key == "where")


def _refusal(implementation: Function, kwargs: Keywords) -> str:
    known = inspect.signature(implementation).parameters
    if renamed := [f"{ours}= for {key}=" for key, ours in _PYTORCH_KEYWORDS.items() if key in kwargs and ours in known]:
        return f"{{name}} takes NumPy's keywords, not PyTorch's. Write {' and '.join(renamed)}."
    if unknown := [f"{key}=" for key in kwargs if key not in known]:
        return (
            f"{{name}} of a Value does not take {' or '.join(unknown)}. Leave that out: np.where(mask, ...) does the "
            "work of where=, and .astype that of dtype=. If no gradient should flow, pass value.data."
        )
    return f"{{name}} of a Value takes only ({', '.join(known)}), and no out=. Pass its settings by keyword."


def call_on_data(function: Any, args: Arguments, kwargs: Keywords, objection: str) -> Any:
    """What ops can't do may still be done on the bare numbers, where no gradient is lost. Else raise `objection`."""
    name = name_of(function)
    if name.startswith("np.ufunc."):
        name = f"{name_of(args[0])}.{function.__name__}"
    if holds_operand(kwargs.get("out")):
        raise TypeError(_WRITES_TO_VALUE.format(name=name))

    def data(argument: Any) -> Any:
        if type(argument) in (list, tuple):
            return type(argument)(map(data, argument))
        if not isinstance(argument, Operand):
            return argument
        if argument._would_lose_gradient():
            raise TypeError(objection.format(name=name))
        array = np.asarray(argument)
        array.flags.writeable = False  # a write to this copy would be lost
        return array

    return function(*data(args), **{key: data(argument) for key, argument in kwargs.items()})
