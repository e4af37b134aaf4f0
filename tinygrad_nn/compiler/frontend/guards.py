"""Guards on Python objects: that arguments are of the same kind as before, and modules still have the same parts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from numbers import Number
from types import FunctionType
from typing import Any

import numpy as np

from tinygrad_nn.compiler.frontend.raising import errstate, is_strict, lenient
from tinygrad_nn.compiler.frontend.source import Source
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.mode import Mode
from tinygrad_nn.ops import Op

SETTINGS = (Number, str, type(None), np.dtype, np.bool_, slice, range)  # they can't change within themselves
LONGEST_GUARDED = 10_000  # items of one list or dict

marked: set[Any] = set()  # the functions that are pure regions


def is_setting(thing: Any) -> bool:
    return all(map(is_setting, thing)) if type(thing) is tuple else isinstance(thing, SETTINGS)


def are_same(found: Any, expected: Any) -> bool:
    """Whether it is the same object, or a setting of the same type and value."""
    if found is expected or type(found) is not type(expected) or not is_setting(expected):
        return found is expected
    return (
        len(found) == len(expected) and all(map(are_same, found, expected))
        if type(found) is tuple
        else repr(found) == repr(expected)
    )


def same(source: Source, expression: str, expected: Any) -> str:
    """The condition for `are_same`."""
    condition = f"{expression} is {(name := source.constant(expected))}"
    if is_setting(expected) and expected is not None and type(expected) is not bool:
        return f"({condition} or {source.call(are_same, expression, name)})"
    return condition


def guard_mode(source: Source, mode: str, sample: Mode) -> None:
    is_lenient = f"{source.constant(errstate, 'errstate')}(None) is {source.constant(lenient, 'lenient')}[0]"
    source.guard(f"{mode}.recording is {sample.recording}", f"({is_lenient} or not {source.call(is_strict)})")


def guard_like(source: Source, array: str, sample: Any) -> None:
    source.guard(f"{array}.shape == {sample.shape}", f"{array}.dtype == {source.constant(sample.dtype, 'dtype')}")


def is_module(thing: Any) -> bool:
    return callable(getattr(type(thing), "forward", None)) and hasattr(thing, "__dict__")


def defaults_of(module: Any) -> dict[str, Any]:
    """The plain attributes that it takes from its classes. `_training` is watched where it is read."""
    members = {name: held for kind in type(module).__mro__[-2::-1] for name, held in vars(kind).items()}
    inherited = {name: held for name, held in members.items() if name not in vars(module) and name != "_training"}
    return {name: held for name, held in inherited.items() if name[:2] != "__" and not hasattr(held, "__get__")}


def guard_module(source: Source, module: Any) -> None:
    """It has the same `forward`, parts and settings. The modules among its parts are not looked into."""
    own, kind = source.constant(vars(module), "attributes"), type(module)
    inherited = frozenset({"forward", *defaults_of(module)} - vars(module).keys())
    hides_none = f"(len({own}) == {len(vars(module))} or {source.constant(inherited, 'inherited')}.isdisjoint({own}))"
    source.guard(hides_none)
    source.guard_once(f"{source.constant(kind)}.forward is {source.constant(kind.forward)}")
    guard_attributes(source, module)


def guard_attributes(source: Source, owner: Any) -> None:
    own = source.constant(vars(owner), "attributes")
    for name, held in vars(owner).items():
        access = f"{own}[{name!r}]"
        if name[0] == "_" and type(held) is dict and all(map(is_setting, held.values())):
            source.guard(f"{access} is {source.constant(held)}")  # a private table is replaced, and never edited
        elif name != "_training":
            source.guard(*_conditions(source, access, held))


def _conditions(source: Source, expression: str, held: Any) -> Iterator[str]:
    if isinstance(held, Value) or callable(held) or is_setting(held) or type(held) is tuple:
        yield same(source, expression, held)
    elif isinstance(held, list | dict) and len(held) <= LONGEST_GUARDED and not _is_log(held):
        yield f"{expression} is {(name := source.constant(held))} and len({name}) == {len(held)}"
        for key, item in held.items() if isinstance(held, dict) else enumerate(held):
            yield from _conditions(source, f"{name}[{key if type(key) is int else source.constant(key)}]", item)


def _is_log(held: list[Any] | dict[Any, Any]) -> bool:
    """A long list of numbers or results grows from call to call, and is no part of a model."""
    return (
        isinstance(held, list)
        and len(held) > 8
        and not any(callable(item) or getattr(item, "is_parameter", False) for item in held)
    )


def modules_within(owners: Iterable[Any]) -> dict[int, Any]:
    """By id, the modules among `owners`, and all that they hold. One that is never called may still be read."""
    found, waiting = dict[int, Any](), [part for owner in owners for part in (owner, vars(owner))]
    while waiting:
        if type(held := waiting.pop()) in (list, tuple, dict) and id(held) not in found:
            found[id(held)] = held
            waiting += () if len(held) > LONGEST_GUARDED else held.values() if type(held) is dict else held
        elif is_module(held) and id(held) not in found:
            found[id(held)] = held
            waiting.append(vars(held))
    return {key: held for key, held in found.items() if is_module(held)}


def pure_modules(module: Any) -> list[Any] | None:
    """It and the modules inside it, or None if a call may depend on anything that their guards would miss."""
    found, waiting = dict[int, Any](), [module]
    while waiting:
        held = waiting.pop()
        if type(held) in (list, tuple, dict):
            if type(held) is list and _is_log(held):
                return None
            waiting += held.values() if type(held) is dict else held
        elif is_module(held):
            # A subclass may have replaced a method that the marked `forward` calls.
            if not (
                "forward" not in vars(held)
                and type(held).forward in marked
                and type(held).__module__.startswith("tinygrad_nn.")
            ):
                return None
            if id(held) not in found:
                found[id(held)] = held
                waiting += (defaults_of(held) | vars(held)).values()
        elif not (
            isinstance(held, (Value, np.ufunc, *SETTINGS))
            or (type(held) is FunctionType and held in marked)
            or (isinstance(held, Op) and held.is_built_in)
        ):
            return None
    return list(found.values())
