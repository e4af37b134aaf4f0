"""The graph of a replayed result is one node, whose op does the script again if anyone asks for more."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tinygrad_nn.compiler.recording.script import Line
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import recording, thread
from tinygrad_nn.ops import Array, Composite, Op


@dataclass(eq=False)
class Redo(Composite):
    """The op that redoes one result of a script from the `given` slots, for when its graph is asked for."""

    name: str
    lines: list[Line]
    constants: dict[int, Array]
    given: list[int]
    result: int

    def __post_init__(self) -> None:
        Op.__init__(self, self.name, self._redo, self._redo)

    def _redo(self, *operands: Array) -> Array:
        values = {slot: Value.of(Node(array)) for slot, array in self.constants.items()}
        values.update(zip(self.given, operands, strict=True))
        needed = {self.result}
        for slot in range(self.result, -1, -1):
            needed.update(self.lines[slot].args if slot in needed else ())
        for slot in sorted(needed - values.keys()):
            _, requires_grad, op, args, params, _ = self.lines[slot]
            with recording(requires_grad and thread.mode.recording):
                values[slot] = op(*[values[arg] for arg in args], **params)  # type: ignore[misc]
        return values[self.result].copy()

    def __reduce__(self) -> Any:
        return Redo, (self.name, self.lines, self.constants, self.given, self.result)

    __repr__ = Op.__repr__
