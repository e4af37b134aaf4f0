"""Opening pickles of release 0.2.0, which name classes and ops by the modules that held them then."""

from __future__ import annotations

import sys
from collections import namedtuple
from functools import cached_property, partial
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tinygrad_nn.compiler.frontend.jit import jit
from tinygrad_nn.compiler.ir.looping import Body
from tinygrad_nn.compiler.ir.program import Program, Term
from tinygrad_nn.compiler.loops.op import scan_op
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.discarding import DISCARDED
from tinygrad_nn.engine.mode import recording, thread
from tinygrad_nn.ops import Array, Composite, Op, composite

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


class _Loop:
    """The loop of a recurrent layer. A pickle fills in these attributes, and others that are no longer read."""

    body: Program
    carries: int
    sequences: int
    reverse: bool

    @cached_property
    def migrated(self) -> Body:
        return Body(self.body.inputs, self.body.outputs, carries=self.carries, sequences=self.sequences)


@composite
def scan_result(*operands: Array, loop: _Loop, index: int | range) -> Array:
    """One result of a scan, or the first few joined along the axis of time, with one row for each carry."""
    results = scan_op(*operands, body=loop.migrated, length=len(operands[loop.carries]), reverse=loop.reverse)
    if isinstance(index, range):
        return np.concatenate([results[at][None] if at < loop.carries else results[at] for at in index])
    return results[index]


_OLD_NAMES: dict[str, dict[str, Any]] = {
    "jitted": {"Jitted": jit},
    "program": {"Term": Term, "Program": Program},
    "scan": {"Loop": _Loop, "_Adjoint": SimpleNamespace, "scan_result": scan_result},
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
