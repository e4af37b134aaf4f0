"""Where a NumPy call with a Value among its arguments arrives, and what is said when it can't be served."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from tinygrad_nn.ops.families import Elementwise
from tinygrad_nn.ops.numpy_api.arguments import as_operand, beside, holds_operand
from tinygrad_nn.ops.numpy_api.conversion import FROM_SCIPY
from tinygrad_nn.ops.op import BUILT_IN, NUMPY_FUNCTIONS, Function, Op, Operand, as_tuple, name_of

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_NO_DERIVATIVE = (
    "{name} has no derivative here, so it would cut the graph. Compose it of supported functions, or give it one with "
    "@tn.Op.elementwise({name}) or @tn.Op.general({name}): see help(tn.Op). If no gradient should flow through it, "
    "pass value.data."
)
_NO_SCIPY_DERIVATIVE = "{name} has no derivative here, so it would cut the graph. " + FROM_SCIPY
WRITES_TO_ARRAY = (
    "{name} would write a Value into a plain array (as `array += value` and out= do), which cuts its gradient off. "
    "Write `array = array + value`, collect the parts with np.stack, or make the array that you fill with "
    "np.zeros(shape, like=value) or np.zeros_like(value). Inside a transform, `import tinygrad_nn.numpy as np` makes "
    "np.zeros work as written."
)
_PYTORCH_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}


_CONVERTERS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)
CREATORS: set[Any] = {*_CONVERTERS, np.full, np.eye, np.identity, np.tri, np.arange, np.fromfunction}
CREATORS.update([np.zeros, np.ones, np.empty])


def _full(like: Any, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", device: Any = None) -> Any:
    return np.full_like(beside(like, fill_value), fill_value, dtype, shape=shape)


def create(like: Any, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """`np.zeros(..., like=value)` and the other `CREATORS`, which give a Value that can be written to."""
    if function is np.full:
        return _full(like, *args, **kwargs)
    if function not in _CONVERTERS or not holds_operand(args[:1]):
        return beside(like, (np.zeros if function is np.empty else function)(*args, **kwargs))
    x = as_operand(args[0])
    plain = function(np.zeros((1,) * x.ndim, x.dtype), *args[1:], **kwargs)  # NumPy reads dtype= and ndmin=
    x = x.astype(plain.dtype, copy=bool(kwargs.get("copy", function is np.array)))
    return x if plain.ndim == x.ndim else x.reshape((1,) * (plain.ndim - x.ndim) + x.shape)


def call(function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Do `function(*args, **kwargs)` with ops."""
    implementation = NUMPY_FUNCTIONS.get(function) or NUMPY_FUNCTIONS.get(name_of(function))
    if implementation is None:
        if not kwargs and _is_elementwise(function, args) and not any(map(_needs_gradient, args)):
            return _without_gradient(function)(*args)  # as an op, it can be batched and compiled
        is_scipys = name_of(function).startswith("scipy.")
        return call_on_data(function, args, kwargs, _NO_SCIPY_DERIVATIVE if is_scipys else _NO_DERIVATIVE)
    if kwargs:
        kwargs = {key: given for key, given in kwargs.items() if not _changes_nothing(key, given)}
        if holds_operand(kwargs.get("out")):
            return _into(kwargs.pop("out"), function, args, kwargs)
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


def _into(out: Any, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """`out=` a Value is an assignment to it. A ufunc's `where=` says which elements are assigned."""
    is_ufunc = isinstance(function, np.ufunc)
    where = kwargs.pop("where", True) if is_ufunc else True
    targets, results = as_tuple(out), as_tuple(function(*args, **kwargs))
    for target, result in zip(targets, results, strict=True):
        if target is None:
            continue
        if not (is_ufunc and not function.signature) and np.shape(result) != target.shape:
            raise ValueError(
                f"The result of {name_of(function)} has shape {np.shape(result)}, but out= has {target.shape}."
            )
        np.copyto(target, result, where=where)
    results = tuple(result if target is None else target for target, result in zip(targets, results, strict=True))
    return results if len(results) > 1 else results[0]


def _needs_gradient(argument: Any) -> bool:
    return holds_operand(argument) and as_operand(argument)._would_lose_gradient()


def _is_elementwise(function: Any, args: Arguments) -> bool:
    """Whether this call is of a ufunc that gives one number for each element."""
    if not isinstance(function, np.ufunc) or function.nout != 1 or function.signature:
        return False
    dtypes = [(as_operand(x) if holds_operand(x) else np.asarray(x)).dtype for x in args]
    return function(*[np.empty(0, dtype) for dtype in dtypes]).dtype.kind in "fciub"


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
    return f"{{name}} of a Value takes only ({', '.join(known)}). Pass its settings, and out=, by keyword."


def call_on_data(function: Any, args: Arguments, kwargs: Keywords, objection: str) -> Any:
    """What ops can't do may still be done on the bare numbers, where no gradient is lost. Else raise `objection`."""
    name = name_of(function)
    if name.startswith("np.ufunc."):
        name = f"{name_of(args[0])}.{function.__name__}"
    if holds_operand(kwargs.get("out")):
        return _into(kwargs.pop("out"), function, args, kwargs)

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
