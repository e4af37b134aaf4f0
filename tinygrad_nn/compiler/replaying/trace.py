"""The one call that `trace_once` records. No number may be read during it, since a replay would not read it again."""

from __future__ import annotations

import os
import traceback
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.recording.budget import Budget
from tinygrad_nn.compiler.recording.recorder import Recorder
from tinygrad_nn.compiler.replaying.replay import Replay
from tinygrad_nn.compiler.replaying.stand_ins import StandIns, write_back
from tinygrad_nn.compiler.replaying.wiring import Obstacle, Wiring
from tinygrad_nn.engine import Node, Pending, Value, history
from tinygrad_nn.engine.mode import interpreting
from tinygrad_nn.engine.node import run
from tinygrad_nn.engine.views import View
from tinygrad_nn.ops import Array, Op, Params
from tinygrad_nn.transforms.trees import flatten, unflatten

_LIBRARIES = tuple(os.path.dirname(os.path.dirname(module.__file__ or "")) + os.sep for module in (ops, np.lib))


class Trace(Recorder):
    """After `call`, either `replay` can stand in for the function, or `obstacle` says why nothing can."""

    will_be_replayed = True

    def __init__(self, budget: Budget, name: str) -> None:
        super().__init__(budget)
        self.name, self.obstacle = name, ""
        self.replay: Any = None
        self._stand_ins, self._wiring = StandIns(), Wiring()

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, structure = flatten((args, kwargs))
        handles = {id(leaf): self._stand_ins.for_argument(leaf) for leaf in leaves if isinstance(leaf, Value)}
        traced = [handles[id(leaf)] if id(leaf) in handles else self._stand_ins.for_argument(leaf) for leaf in leaves]
        pairs = enumerate(zip(leaves, traced, strict=True))
        arguments = [(at, leaf, given, given.node.order) for at, (leaf, given) in pairs if given is not leaf]
        try:
            with interpreting(self):
                args, kwargs = unflatten(structure, traced)
                outputs, structure = flatten(function(*args, **kwargs))
                self._connect(arguments, traced, outputs)
            if not self.obstacle:
                self.replay = Replay(self.name, self.record, self._wiring, leaves, structure)
                self._undo()
                return self.replay.run(tuple(leaves), self.budget)
        finally:
            if self.replay is None:
                self.run(is_last=True)
                self.budget.settle(self.runners)
                for _, leaf, given, order in arguments:
                    if given.node.order != order:
                        write_back(leaf, given)
        originals = {id(given): leaf for _, leaf, given, _ in arguments}
        for output in outputs:
            if type(output) is View and type(original := originals.get(id(output.base))) is Value:
                output.base = original
        return unflatten(structure, [originals.get(id(each), self._stand_ins.for_caller(each)) for each in outputs])

    def _connect(self, arguments: list[Any], traced: list[Any], outputs: list[Any]) -> None:
        """Finish the wiring, or find an obstacle."""
        if self.obstacle:
            return
        try:
            self._wiring.check_results(outputs, traced, self._stand_ins)
            plain = {id(output): Value.of(output.node) for output in outputs if type(output) is View}
            outputs[:] = [plain.get(id(output), output) for output in outputs]
            self._read([*outputs, *self._wiring.written_values()])
            self._wiring.connect(self.record, arguments, outputs, self._stand_ins)
        except Obstacle as obstacle:
            self.obstacle = str(obstacle)

    def _undo(self) -> None:
        """Point the handles that were written to at their old nodes: the first call is a replay like any other."""
        nodes = self.record.take_nodes()
        for value in self._wiring.written_values():
            value._rebind(nodes[self._wiring.written[id(value)][1]])

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        scope, wiring = self.mode.scope, self._wiring
        while scope is not None:
            scope, owner = scope
            if not isinstance(owner, Op):
                wiring.modules[id(owner)] = owner
        for operand in operands:
            if isinstance(operand, Value):
                wiring.note_read(operand)
        for at, dtype in self._stand_ins.casts(inputs, operands).items():
            inputs = (*inputs[:at], super().apply(ops.astype, (inputs[at],), {"dtype": dtype}, ()), *inputs[at + 1 :])
        node = super().apply(op, inputs, params, operands)
        if not node.requires_grad:
            self._stand_ins.note(node, op, operands)
        return node

    def observe(self, owner: Any, attribute: str) -> None:
        if isinstance(owner, Value):
            self._wiring.note_read(owner)
        else:
            self._wiring.observed.setdefault((id(owner), attribute), (owner, attribute, getattr(owner, attribute)))

    def rebinding(self, value: Value) -> None:
        if (node := value._peek()).order < self._wiring.start and not self.obstacle:
            self._wiring.note_read(value)
            self.record.add_inputs([node])
            self._wiring.written[id(value)] = weakref.ref(value), self.record.slots[node]

    def _read(self, operands: Sequence[Any]) -> None:
        """Give the Values among these a slot each, though no op may use them. Asking for a node notes its handle."""
        self.record.add_inputs([operand.node for operand in operands if isinstance(operand, Value)])

    def perform(self, effect: Any, *args: Any) -> Any:
        self._read(flatten(args)[0])
        return getattr(self, effect.__name__)(*args)

    def step(self, rule: Any, parameters: Sequence[Value], state: list[Array], settings: Sequence[Value]) -> None:
        for parameter in parameters:
            self.rebinding(parameter)
            if parameter.node.order > self._wiring.start and not isinstance(parameter.node.value, Pending):
                self.obstacle = "it steps a parameter that it has just made or set"
        super().step(rule, parameters, state, settings)

    def release(self, value: Value) -> Value:
        return self._stand_ins.declare(value.detach(), np.ndarray if value.shape else float)

    def stands_for_array(self, value: Value) -> bool:
        return self._stand_ins.type_of(value) is not Value

    def flush(self, needed: Node | None = None) -> None:
        if self.obstacle:
            return super().flush(needed)
        frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(_LIBRARIES)]
        raise RuntimeError(
            f"With trace_once=True there are no numbers to read while the function is traced, but line "
            f"{frames[-1].lineno} of {frames[-1].filename} needs one:\n    {frames[-1].line}\n"
            "Move that line out of the function, use np.where in the place of `if` or a mask, or use plain tn.jit."
        )

    def _backward_through_history(self, root: Node, seed: Node | None) -> None:
        self.obstacle = "it differentiates a graph that was recorded outside it"
        super()._backward_through_history(root, seed)

    def _infer(self, op: Op, inputs: tuple[Node, ...], params: Params) -> Pending | None:
        """An op with no shape rule is run on the side, to learn the shape that every replay will expect."""
        if (spec := super()._infer(op, inputs, params)) is not None:
            return spec
        arrays: dict[Node, Array] = {}
        with interpreting(None), np.errstate(all="ignore"):
            for node in history(inputs, lambda node: isinstance(node.value, Pending)):
                arrays[node] = run(node.op, [arrays.get(source, source.value) for source in node.inputs], node.params)
            result = run(op, [arrays.get(node, node.value) for node in inputs], params)
        return Pending(result.shape, result.dtype)

    def _without_shape(self, op: Op, inputs: tuple[Node, ...], params: Params) -> Node:
        self.obstacle = f"the op {op} has settings that are not hashable"
        return super()._without_shape(op, inputs, params)
