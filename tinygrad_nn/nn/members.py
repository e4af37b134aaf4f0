"""What a module's attributes hold, and the checks that keep a parameter or a buffer from being lost.

A leaf shows by itself whether it is learned. The result of an op does not, so a module notes the *role* of each path
that has held a leaf. A result that takes a buffer's place is then still a buffer, and in a parameter's place it raises.
"""

from __future__ import annotations

import weakref
from collections.abc import Container, Mapping
from numbers import Number
from types import MethodType
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node, Value, history

Named = list[tuple[str, Any]]
PARAMETER, BUFFER = "parameter", "buffer"
PLAIN = {int, float, bool, str, type(None)}  # most attributes, passed over at once
NUMBERS = (np.ndarray, np.generic, Number)
_SEQUENCES = (list, tuple)
_RECENT = 64  # how many nodes back to look for a Parameter that was made and dropped on the same line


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
        _handles[weakref.ref(self._peek(), _handles.pop)] = weakref.ref(self)


# Not a WeakKeyDictionary, whose clean-up is Python code that would swallow a Ctrl-C during a step.
_handles: dict[weakref.ref[Node], weakref.ref[Parameter]] = {}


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

    A Python number is listed only if its path has one of the `roles`.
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
        elif (module := unwrapped(held)) is not held:
            found.append((f"{prefix}{name}", module))
    return found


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


def refuse_orphan(owner: Owner, path: str, held: Any) -> None:
    """Raise if `held` was just computed from a Parameter that nothing holds, as `nn.Parameter(a) * 0.01` is."""
    if isinstance(held, Value) and (last := held._peek()).requires_grad and not (last.leaf or last.scope):
        nodes = history([last], lambda node: node.requires_grad and node.order > last.order - _RECENT)
        if any((handle := _handles.get(weakref.ref(node))) and handle() is None for node in nodes):
            raise _orphan(owner, path)


def refuse_orphans(owner: Owner, named: Named, leaves: list[Value], start: int) -> None:
    """Raise if one of `named` was computed from a leaf that is younger than `start` and not among `leaves`."""
    kept = {id(leaf._peek().leaf) for leaf in leaves}
    for path, held in named:
        if isinstance(held, Value) and not role_of(held):
            nodes = history([held._peek()], lambda node: node.requires_grad and node.order > start)
            if any(node.leaf and id(node.leaf) not in kept for node in nodes):
                raise _orphan(owner, path)


def _orphan(owner: Owner, path: str) -> TypeError:
    return TypeError(
        f"{path!r} of {type(owner).__name__} is computed from a parameter that the module does not hold, so it would "
        "be neither trained nor saved. Do the arithmetic first, as in nn.Parameter(a * 0.01). "
        "For a constant, use .detach()."
    )
