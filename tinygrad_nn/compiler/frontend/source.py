"""Writing a Python function as text."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from types import CodeType
from typing import Any

from tinygrad_nn.engine.refcounts import references

MISS: Any = object()  # what a cache entry returns when a guard fails. It has then changed nothing


class Source:
    """The objects that the function refers to are its global names."""

    def __init__(self, name: str, parameters: str) -> None:
        self._name, self._lines, self._indent = name, [f"def {name}({parameters}):"], "    "
        self._globals: dict[str, Any] = {"MISS": MISS, "__name__": __name__}
        self._names: dict[int, str] = {}
        self._guarded: set[str] = set()
        self._numbers = count()

    def copy(self) -> Source:
        other = copy.copy(self)
        other._lines, other._globals, other._names = self._lines.copy(), self._globals.copy(), self._names.copy()
        return other

    def constant(self, thing: Any, role: str = "") -> str:
        """An expression for an object."""
        if thing is None or type(thing) is bool:
            return repr(thing)
        if id(thing) not in self._names:
            name = self._names[id(thing)] = self.new_name(role or getattr(thing, "__name__", type(thing).__name__))
            self._globals[name] = thing
        return self._names[id(thing)]

    def new_name(self, role: str) -> str:
        return f"{role if role.isidentifier() else 'item'}_{next(self._numbers)}"

    def local(self, role: str, expression: str) -> str:
        """A new variable."""
        self.add(f"{(name := self.new_name(role))} = {expression}")
        return name

    def call(self, function: Any, *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def references(self, variable: str) -> str:
        """An expression for the reference count of what a local variable holds, to compare with `ONLY_A_LOCAL`.

        Python 3.14 passes a bare variable without counting it, but only in some places. An assignment always counts.
        """
        return self.call(references, f"{variable} := {variable}")

    def add(self, *lines: str) -> None:
        self._lines += [self._indent + line for line in lines]

    def guard(self, *conditions: str) -> None:
        if conditions:
            self.add(f"if not ({' and '.join(conditions)}): return MISS")

    def guard_once(self, condition: str) -> None:
        if condition not in self._guarded:
            self._guarded.add(condition)
            self.guard(condition)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self._indent, length = self._indent + "    ", len(self._lines)
        yield
        self.add(*["pass"] * (len(self._lines) == length))
        self._indent = self._indent[:-4]

    @contextmanager
    def guards(self) -> Iterator[None]:
        """A block in which a missing attribute or item is a failed guard."""
        with self.block("try"):
            yield
        self.add("except (AttributeError, LookupError): return MISS")

    def function(self) -> Callable[..., Any]:
        """The function, with its text as the attribute `source`."""
        text = "\n".join(self._lines)
        exec(_compiled(text), self._globals)
        function = self._globals.pop(self._name)  # left among its own globals, it would be a reference cycle
        function.__code__, function.source = function.__code__.replace(), text  # Python specialises each copy apart
        return function


@lru_cache(maxsize=64)
def _compiled(text: str) -> CodeType:
    return compile(text, f"{__file__} (generated)", "exec")


def as_tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items).rstrip()})"
