"""A function under plain `jit`."""

from __future__ import annotations

import functools
import operator
import pkgutil
from collections.abc import Callable
from types import MethodType
from typing import Any

from tinygrad_nn.compiler.frontend.cache import UNCOMPILED, Cache
from tinygrad_nn.compiler.frontend.recorder import Recorder
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.ops.memory import keep_freed_memory
from tinygrad_nn.transforms.pickling import global_name

Function = Callable[..., Any]


class Jitted:
    """If the function is a module, this also has that module's attributes."""

    trace_once = False

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function, updated=())
        keep_freed_memory()
        self._function, self._cache = function, Cache()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode, cache = thread.mode, self._cache
        if mode.interpreter is not None:  # it joins the record of the function around it, or `debug` runs it eagerly
            return self._function(*args, **kwargs)
        if cache.budget.is_wary and not cache.budget.should_record(args):
            cache.last_call, cache.calls_in_numpy = (UNCOMPILED,), cache.calls_in_numpy + 1
            return self._function(*args, **kwargs)
        recorder = Recorder(cache, mode)
        try:
            mode.interpreter = recorder
            return self._function(*args, **kwargs)
        finally:
            mode.interpreter = None
            try:
                recorder.finish(args)
            except KeyboardInterrupt:  # what was recorded before it still runs
                recorder.finish(args)
                raise

    def explain(self, source: bool = False, profile: bool = False) -> str:
        """Print the plan of the last call: what was fused, what runs in NumPy and why, and why it last recompiled.

        `source` adds the generated Python of its cache entry, and `profile` the time that each step takes.
        """
        print(text := self._preface() + self._cache.explain(source, profile))
        return _Printed(text)

    def _preface(self) -> str:
        return ""

    @property
    def compiles(self) -> int:
        """How often this function has had to compile."""
        return self._cache.budget.compiles

    @property
    def native_kernels(self) -> int:
        """How many native loops the last call ran."""
        return sum(runner.executable.native_kernels for runner in self._cache.runners())

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return global_name(self) or (operator.call, (_PublicName("tinygrad_nn:jit"), self._function, self.trace_once))


class ModuleAttributes:
    """Lets a jitted module stand in for the module: `parameters()`, `eval()`, `state_dict()` and the rest."""

    _function: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_function" not in vars(self):
            raise AttributeError(name)
        found, module = getattr(self._function, name), self._function
        if not (isinstance(found, MethodType) and found.__self__ is module):
            return found
        return functools.wraps(found)(
            lambda *args, **kwargs: self if (result := found(*args, **kwargs)) is module else result
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") and name != "_training":
            object.__setattr__(self, name, value)
        else:
            setattr(self._function, name, value)

    def __getitem__(self, index: Any) -> Any:
        return self._function[index]

    def __iter__(self) -> Any:
        return iter(self._function)

    def __len__(self) -> int:
        return len(self._function)

    def __bool__(self) -> bool:
        return bool(self._function)

    def __repr__(self) -> str:
        return f"jit({self._function!r})"


class _PublicName:
    """Pickles as the object of this name, so that a pickle need not know where that is defined."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (self.name,)


class _Printed(str):
    """Text that has just been printed, so a prompt or a notebook need not show it again."""

    def __repr__(self) -> str:
        return ""
