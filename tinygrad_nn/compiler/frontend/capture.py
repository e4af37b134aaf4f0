"""Watching a stretch of recording, to learn what it depended on. A call that finds the same can skip its Python."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any

from tinygrad_nn.compiler.frontend.guards import are_same, same
from tinygrad_nn.compiler.frontend.recorder import Recorder
from tinygrad_nn.compiler.frontend.source import Source
from tinygrad_nn.engine import Interpreter, Node, Value
from tinygrad_nn.engine.node import now
from tinygrad_nn.ops import Op, Params


class Obstacle(Exception):
    """Why no cache entry could do what the Python did."""


class Capture(Interpreter):
    """Hands everything on to a recorder. It notes nodes by `order`, since holding one would make it look wanted."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.start = recorder, now()
        self.observed: dict[tuple[int, str], tuple[Any, str, Any]] = {}  # (owner, attribute, what it must still be)
        self._read: dict[int, tuple[weakref.ref[Value], float]] = {}  # by id: a handle, and the node that it had before
        self._written: dict[int, weakref.ref[Value]] = {}

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        for operand in operands:
            if isinstance(operand, Value):
                self.note_read(operand)
        return self.recorder.apply(op, inputs, params, operands)

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        return self.recorder.perform(effect, *args)

    def flush(self, needed: Node | None = None) -> None:
        self.recorder.flush(needed)

    def observe(self, owner: Any, attribute: str) -> None:
        if isinstance(owner, Value):
            self.note_read(owner)
        else:
            self.observed.setdefault((id(owner), attribute), (owner, attribute, getattr(owner, attribute)))

    def rebinding(self, value: Value) -> None:
        self.note_read(value)
        if id(value) in self._read and self._read[id(value)][0]() is value:
            self._written[id(value)] = weakref.ref(value)

    def note_read(self, value: Value) -> None:
        is_written = id(value) in self._written and self._written[id(value)]() is value
        if (order := value._peek().order) < self.start and not is_written:
            self._read[id(value)] = weakref.ref(value), order

    def read(self) -> list[tuple[Value, float]]:
        """The handles that held nodes from before, and are still there."""
        return [(value, order) for reference, order in self._read.values() if (value := reference()) is not None]

    def written(self) -> dict[int, Value]:
        return {key: value for key, reference in self._written.items() if (value := reference()) is not None}

    def has_changed_a_setting(self) -> bool:
        return not all(are_same(getattr(owner, name), seen) for owner, name, seen in self.observed.values())

    def guard_observed(self, source: Source, expression_of: Callable[[Any], str], modules: Container[int]) -> None:
        """`modules` has the ids of those that `guard_module` has already dealt with."""
        for owner, name, seen in self.observed.values():
            if id(owner) not in modules or name == "_training":
                source.guard(same(source, f"{expression_of(owner)}.{name}", seen))
