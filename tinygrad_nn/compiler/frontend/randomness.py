"""Noticing that a function draws from NumPy or `random`. If it is traced, every repeat would get the same draw.

A generator has no hook for its draws. So the generators are found by following the names in the function's code,
through its helpers and their attributes, and their states are compared before and after.
"""

from __future__ import annotations

import pickle
import random
from collections.abc import Iterable
from functools import lru_cache, partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tinygrad_nn.engine import Value
from tinygrad_nn.transforms.closures import closure_variables

MOST_ITEMS = 64  # a longer list or dict is taken for data, and is not searched
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_DATA = (int, float, str, np.ndarray, np.generic, np.ufunc, Value, type(None), random.SystemRandom)
_LIBRARIES = ("tinygrad_nn", "numpy", "scipy")
_CALLED_UNNAMED = ("__call__", "__wrapped__", "forward")
_NUMPYS_GLOBAL = np.random.normal.__self__  # type: ignore[attr-defined]
GLOBAL_GENERATORS = (_NUMPYS_GLOBAL, random.random.__self__)  # type: ignore[attr-defined]


class Generators:
    """The generators that can be reached from some functions and their arguments."""

    def __init__(self, *roots: Any) -> None:
        self._generators = _generators_of(roots)
        self._states = list(map(_state, self._generators))

    def have_drawn(self) -> bool:
        return list(map(_state, self._generators)) != self._states


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_legacy = isinstance(generator, np.random.RandomState)
    return pickle.dumps(generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state)


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[str]:
    inner = [_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return frozenset(code.co_names).union(*inner)


def _generators_of(roots: Iterable[Any]) -> list[Any]:
    names, seen = set(_CALLED_UNNAMED), dict[int, Any]()
    waiting = list(roots)
    namespaces: list[Any] = []
    while waiting:
        while waiting:
            thing = waiting.pop()
            if isinstance(thing, _DATA) or id(thing) in seen:
                continue
            seen[id(thing)] = thing
            if isinstance(thing, FunctionType) and str(thing.__module__).partition(".")[0] not in _LIBRARIES:
                names |= (own := _names_in(thing.__code__))
                waiting += map(thing.__globals__.get, own)
            waiting += _parts(thing)
            namespaces.append(getattr(thing, "__dict__", {}))
        # An attribute may be read by a function that was found after its owner.
        found = [space[name] for space in namespaces if space for name in space.keys() & names]
        waiting = [thing for thing in found if not isinstance(thing, _DATA) and id(thing) not in seen]
    generators = [thing for thing in seen.values() if isinstance(thing, _GENERATORS)]
    return [*generators, _NUMPYS_GLOBAL] if "rvs" in names else generators  # SciPy's distributions draw from it


def _parts(thing: Any) -> list[Any]:
    """What code can reach through `thing` without naming an attribute."""
    if isinstance(thing, FunctionType):
        return [*closure_variables(thing).values(), thing.__defaults__, thing.__kwdefaults__]
    if isinstance(thing, ModuleType):
        return [_NUMPYS_GLOBAL] if thing.__name__.endswith("numpy.random") else []
    if isinstance(thing, MethodType | BuiltinMethodType):
        return [thing.__self__, getattr(thing, "__func__", None)]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, list | tuple | dict):
        return [] if len(thing) > MOST_ITEMS else list(thing.values() if isinstance(thing, dict) else thing)
    if isinstance(thing, type):
        return list(thing.__bases__)
    is_container = type(thing).__module__.startswith("tinygrad_nn.nn")  # such as Sequential, which calls its layers
    return [type(thing), *(getattr(thing, "__dict__", {}).values() if is_container else ())]
