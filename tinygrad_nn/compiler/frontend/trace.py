"""The one call that `trace_once` records. No number may be read during it, since a replay would not read it again."""

from __future__ import annotations

import inspect
import os
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.frontend.cache import Cache
from tinygrad_nn.compiler.frontend.capture import Capture
from tinygrad_nn.compiler.frontend.guards import is_module
from tinygrad_nn.compiler.frontend.lines import Line, new_line
from tinygrad_nn.compiler.frontend.raising import is_awaited
from tinygrad_nn.compiler.frontend.randomness import GLOBAL_GENERATORS, Generators
from tinygrad_nn.compiler.frontend.recorder import Recorder
from tinygrad_nn.compiler.frontend.signals import is_handling_a_signal
from tinygrad_nn.compiler.frontend.stand_ins import StandIns
from tinygrad_nn.engine import Node, Pending, Value, effects, history
from tinygrad_nn.engine.backlog import backlogs
from tinygrad_nn.engine.mode import interpreting, thread
from tinygrad_nn.engine.node import run
from tinygrad_nn.ops import Array, Op, Params
from tinygrad_nn.transforms.trees import flatten

_LIBRARIES = tuple(os.path.dirname(os.path.dirname(module.__file__ or "")) + os.sep for module in (ops, np.lib))
CHANGED_BY_A_THREAD = "another thread changes its gradients or parameters while it runs"


class _WholeCall(Recorder):
    """Keeps the whole call on one tape. Where it can't, `obstacle` says why, and it goes on as a plain recorder."""

    is_traced, obstacle = True, ""
    changed_by_others: frozenset[Any] = frozenset()  # the leaves whose gradients or data another thread has changed

    def new_line(self, op: Op, inputs: tuple[Node, ...], params: Params) -> Line | None:
        """A built-in op with no shape rule is run on the side, to learn the shape that every replay will expect."""
        if (line := super().new_line(op, inputs, params)) is not None or not op.is_built_in or self.obstacle:
            return line
        arrays: dict[Node, Array] = {}
        with interpreting(None), np.errstate(all="ignore"):
            for node in history(inputs, lambda node: isinstance(node.value, Pending)):
                arrays[node] = run(node.op, [arrays.get(source, source.value) for source in node.inputs], node.params)
            result = run(op, [arrays.get(node, node.value) for node in inputs], params)
        return new_line(op, inputs, params, self.mode.recording, result)

    def forget(self, written: Iterable[Value], before: Mapping[int, Node]) -> None:
        """Drop the tape, and point the handles that were written to at their old nodes."""
        with self.mode.lock:
            writes = [(setattr, value, "_node", before[id(value)]) for value in written]
            effects.at_once([*writes, (setattr, self, "tape", []), (backlogs.discard, self)])

    def run(self, is_last: bool = False) -> None:
        if not (is_last or self.is_busy):
            self.obstacle = self.obstacle or CHANGED_BY_A_THREAD
        super().run(is_last)

    def make_way(self, leaves: set[Any]) -> None:
        self.changed_by_others |= leaves
        super().make_way(leaves)

    def is_free(self, op: Op, source: Node) -> bool:
        return bool(self.obstacle) and super().is_free(op, source)

    def must_raise_in_place(self) -> bool:
        return bool(self.obstacle) or is_awaited()

    def eagerly(self, op: Op, inputs: tuple[Node, ...], params: Params, why: str) -> Node:
        self.obstacle = self.obstacle or why
        return super().eagerly(op, inputs, params, why)

    def perform_eagerly(self, effect: Callable[..., Any], *args: Any) -> None:
        self.obstacle = self.obstacle or "it clears the gradient of an intermediate"
        super().perform_eagerly(effect, *args)

    def backward_through_old_graph(self, root: Node, seed: Node | None) -> None:
        self.obstacle = self.obstacle or "it differentiates a graph that was recorded outside it"
        super().backward_through_old_graph(root, seed)


class Trace(Capture):
    recorder: _WholeCall
    has_performed = False

    def __init__(self, cache: Cache, function: Any, arguments: Sequence[Any]) -> None:
        super().__init__(_WholeCall(cache, thread.mode))
        self.stand_ins = StandIns()
        self.modules = {id(module): module for module in _modules_named_by(function)}  # and those that it calls
        self.before: dict[int, Any] = {}  # by the id of a handle that was written to, the node that it had
        self.generators = Generators(function, *arguments, *GLOBAL_GENERATORS)

    def has_split_a_value(self, arguments: Sequence[Any]) -> bool:
        """Whether it wrote to a Value that it reached both through a stand-in and another way."""
        originals = {id(each.stand_in): each.original for each in arguments if type(each.original) is Value}
        ways: dict[int, set[int | None]] = {}  # by the id of a Value: the ids of its stand-ins, and None for itself
        written = set()
        for value, _ in self.read():
            original = originals.get(key := id(_base(value)), value)
            ways.setdefault(id(_base(original)), set()).add(key if key in originals else None)
            written.update([id(_base(original))] * (id(value) in self._written))
        return any(len(ways[key]) > 1 for key in written)

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        scope = self.recorder.mode.scope
        while scope is not None:
            scope, owner = scope
            if is_module(owner):
                self.modules[id(owner)] = owner
        for at, dtype in self.stand_ins.casts(inputs, operands).items():
            inputs = (*inputs[:at], super().apply(ops.astype, (inputs[at],), {"dtype": dtype}, ()), *inputs[at + 1 :])
        node = super().apply(op, inputs, params, operands)
        if not node.requires_grad:
            self.stand_ins.note(node, op, operands)
        return node

    def rebinding(self, value: Value) -> None:
        super().rebinding(value)
        if id(value) in self._written:
            self.before.setdefault(id(value), value._peek())

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        self.has_performed = True
        for value in flatten(args)[0]:
            if isinstance(value, Value):
                self.note_read(value)
        for parameter in args[1] if effect is effects.step else ():
            if parameter.node.order > self.start and not isinstance(parameter.node.value, Pending):
                self.recorder.obstacle = "it steps a parameter that it has just made or set"
            self.rebinding(parameter)
        return super().perform(effect, *args)

    def release(self, value: Value) -> Value:
        return self.stand_ins.declare(value.detach(), np.ndarray if value.shape else float)

    def stands_for_array(self, value: Value) -> bool:
        return self.stand_ins.type_of(value) is not Value

    def flush(self, needed: Node | None = None) -> None:
        if is_handling_a_signal():
            return None  # it is answered as another thread would be
        if self.recorder.obstacle:
            return super().flush(needed)
        frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(_LIBRARIES)]
        raise RuntimeError(
            f"With trace_once=True there are no numbers to read while the function is traced, but line "
            f"{frames[-1].lineno} of {frames[-1].filename} needs one:\n    {frames[-1].line}\n"
            "Move that line out of the function, use np.where in the place of `if` or a mask, or use plain tn.jit."
        )


def _modules_named_by(function: Any) -> list[Any]:
    try:
        named = inspect.getclosurevars(inspect.unwrap(function))
    except (TypeError, ValueError):  # it is no Python function, or one of its variables is still unset
        return []
    return list(filter(is_module, [*named.nonlocals.values(), *named.globals.values()]))


def _base(value: Value) -> Value:
    return value if value._view is None else value._view.base
