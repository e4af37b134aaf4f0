"""Opening pickles of release 0.2.0, which name classes and ops by the modules that held them then."""

from __future__ import annotations

import sys
from collections import namedtuple
from functools import partial
from types import ModuleType
from typing import Any

from tinygrad_nn.compiler.frontend.jit import jit
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.discarding import DISCARDED
from tinygrad_nn.engine.mode import recording, thread
from tinygrad_nn.ops import Array, Composite, Op

_Line = namedtuple("_Line", "spec requires_grad op args params leaf")


class _Redo(Composite):
    """The graph of a `trace_once` result, as one op that does the traced `lines` again from the `given` slots."""

    def __init__(self, name: str, lines: list[Any], constants: dict[int, Array], given: list[int], result: int) -> None:
        Op.__init__(self, name, self._redo, self._redo)
        self.recipe = name, lines, constants, given, result

    def _redo(self, *operands: Array) -> Array:
        _, lines, constants, given, result = self.recipe
        values = {slot: Value.of(Node(array)) for slot, array in constants.items()}
        values.update(zip(given, operands, strict=True))
        for slot, line in enumerate(lines[: result + 1]):
            if line.op and all(arg in values for arg in line.args):
                with recording(line.requires_grad and thread.mode.recording):
                    values[slot] = line.op(*[values[arg] for arg in line.args], **line.params)
        return values[result].copy()

    def __reduce__(self) -> Any:
        return _Redo, self.recipe


_OLD_NAMES: dict[str, dict[str, Any]] = {
    "jitted": {"Jitted": jit},
    "recording": {},
    "recording.record": {"DISCARDED": DISCARDED},
    "recording.script": {"Line": _Line},
    "replaying": {},
    "replaying.once": {"TracedOnce": partial(jit, trace_once=True), "_Methods": dict},
    "replaying.redo": {"Redo": _Redo},
}


def register_old_names() -> None:
    for name, members in _OLD_NAMES.items():
        module = sys.modules[f"{__package__}.{name}"] = ModuleType(f"{__package__}.{name}")
        vars(module).update(members, __path__=[])
