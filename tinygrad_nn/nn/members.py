"""What a module's attributes hold, and the checks that keep a parameter or a buffer from being lost.

A leaf shows by itself whether it is learned. The result of an op does not, so a module notes the *role* of each path
that has held a leaf. A result that takes a buffer's place is then still a buffer, and in a parameter's place it raises.
"""

from __future__ import annotations

import inspect
import sys
from collections import deque
from collections.abc import Container, Mapping
from dataclasses import fields
from functools import partial
from numbers import Number
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from tinygrad_nn.engine import Value
from tinygrad_nn.nn import orphans

Named = list[tuple[str, Any]]
PARAMETER, BUFFER = "parameter", "buffer"
PLAIN = {int, float, bool, str, type(None)}  # most attributes, passed over at once
_SEQUENCES = (list, tuple)


class Owner:
    """What the search stops at, and does not look into: the base of `Module`."""


class Parameter(Value):
    """A Value that a module learns. Writing to it outside `no_grad` raises.

    >>> nn.Parameter([1.0, 2.0]).shape
    (2,)
    """

    __slots__ = ()
    is_parameter = True

    def __init__(self, data: Any, **options: Any) -> None:
        super().__init__(data, **options)
        orphans.note_parameter(self, sys._getframe(1))


def unwrapped(held: Any) -> Any:
    """The module behind `tn.jit(module)`, `tn.jit(module.forward)` and other wrappers. Anything else is itself."""
    inner = held
    while callable(inner) and not isinstance(inner, Owner):
        if type(inner) is MethodType:
            inner = inner.__self__ if getattr(inner, "__name__", "") in ("forward", "__call__") else None
        else:
            inner = getattr(inner, "__dict__", {}).get("__wrapped__")
    return inner if isinstance(inner, Owner) else held


def contents(holder: Any, prefix: str = "", around: tuple[int, ...] = (), roles: Container[str] = ()) -> Named:
    """The Values, arrays and modules in a list, tuple or dict, however they are nested, by path.

    A Python number is listed only if its path has one of the `roles`. In the holders that `_parts` knows, only modules
    and Parameters are, for the other Values there are more often data.
    """
    found: Named = []
    for name, held in enumerate(holder) if isinstance(holder, _SEQUENCES) else holder.items():
        if type(held) in PLAIN:
            if around and held is not None and f"{prefix}{name}" in roles:
                found.append((f"{prefix}{name}", held))
        elif isinstance(held, (Value, Owner, np.ndarray, np.generic)):
            found.append((f"{prefix}{name}", held))
        elif isinstance(held, (*_SEQUENCES, dict, Mapping)):
            if id(held) not in around:
                found += contents(held, f"{prefix}{name}.", (*around, id(holder)), roles)
        elif id(held) not in around:
            inner = inspect.unwrap(held) if "__wrapped__" in getattr(held, "__dict__", ()) else held
            if isinstance(module := unwrapped(inner.func if isinstance(inner, partial) else held), Owner):
                found.append((f"{prefix}{name}", module))
            if parts := _parts(inner):
                inside = contents(parts, f"{prefix}{name}.", (*around, id(holder), id(held)))
                found += [(path, part) for path, part in inside if isinstance(part, Owner | Parameter)]
    return found


def _parts(held: Any) -> Any:
    """What a deque, a namespace, a dataclass or a `partial` holds, as a list or dict."""
    if isinstance(held, deque):
        return list(held)
    if isinstance(held, SimpleNamespace):
        return vars(held)
    if hasattr(type(held), "__dataclass_fields__"):
        return {field.name: getattr(held, field.name, None) for field in fields(held)}
    return {"args": held.args, **held.keywords} if isinstance(held, partial) else None


def role_of(held: Any) -> str | None:
    """What a leaf is to the module that holds it. None for anything else."""
    if not (isinstance(held, Value) and (node := held._peek()).leaf):
        return None
    return PARAMETER if held.is_parameter or node.requires_grad else BUFFER


def roles_in(named: Named) -> dict[str, str]:
    return {path: role for path, held in named if (role := role_of(held))}


def lost_parameter(owner: Owner, path: str) -> TypeError:
    return TypeError(
        f"{path!r} is a parameter of {type(owner).__name__}, and an array or the result of an op in its place would "
        "be neither trained nor saved. To change its numbers, assign to its .data. To replace it, assign "
        "nn.Parameter(...). To compute with something else there, `del` it first."
    )


def lost_buffer(owner: Owner, path: str) -> TypeError:
    return TypeError(
        f"{path!r} is a buffer of {type(owner).__name__}, and a number or an array in its place would not be saved. "
        "Assign to its .data, or put Value(array, requires_grad=False) there."
    )


def is_data(held: Any) -> bool:
    """Whether it is only numbers, in any form that users keep them in but a Value."""
    if isinstance(held, _SEQUENCES):
        return bool(held) and all(map(is_data, held))
    return isinstance(held, Number) or (hasattr(held, "__array__") and not isinstance(held, Value))
