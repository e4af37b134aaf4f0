"""The one call that `trace_once` records. Besides the script, it notes where each input came from, and where each
result went, so that later calls can do the same without the function.
"""

from __future__ import annotations

import gc
import numbers
import os
import sys
import traceback
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.budget import Budget
from tinygrad_nn.compiler.record import held_outside
from tinygrad_nn.compiler.recorder import Recorder
from tinygrad_nn.compiler.replay import Replay, Result, Wiring
from tinygrad_nn.compiler.runner import UNSHARED
from tinygrad_nn.compiler.script import lines_of
from tinygrad_nn.engine import Node, Pending, Value, effects, history
from tinygrad_nn.engine.arrays import as_scalar, own_array
from tinygrad_nn.engine.mode import interpreting
from tinygrad_nn.engine.node import for_user, next_order, run
from tinygrad_nn.engine.views import View
from tinygrad_nn.ops import Array, Op, Params
from tinygrad_nn.transforms.trees import flatten, unflatten

KEEPS_A_VALUE = "it keeps a Value that it made somewhere other than in what it returns"
CHANGES_A_SETTING = "it changes a setting that it depends on"
_READ = "read"
_PYTHON_ARITHMETIC = {ops.add, ops.subtract, ops.multiply, ops.divide, ops.negative, ops.power, ops.integer_power}
_PYTHON_ARITHMETIC |= {ops.absolute, ops.remainder, ops.floor_divide}
PROXIED = (Value, View)  # such an argument is traced through a handle of its own, to tell it from one that is captured
_LIBRARIES = tuple(os.path.dirname(os.path.dirname(module.__file__ or "")) + os.sep for module in (ops, np.lib))


class Trace(Recorder):
    """After `call`, either `replay` can stand in for the function, or `obstacle` says why nothing can."""

    def __init__(self, budget: Budget, name: str) -> None:
        super().__init__(budget)
        self.name, self.obstacle = name, ""
        self.replay: Any = None
        self._start, self._has_measured = next_order(), False
        # Nodes are known by their order, since holding them would make them look wanted.
        self._stand_ins: dict[int, Any] = {}  # for arrays and floats: the type that the plain function would have
        self._sources: dict[int, list[weakref.ref[Value]]] = {}  # the handles through which an old node was read
        self._handles: dict[int, weakref.ref[Value]] = {}  # the same, by their ids
        self._written: dict[int, tuple[weakref.ref[Value], int]] = {}
        self._modules: dict[int, Any] = {}  # that were called
        self._observed: dict[tuple[int, str], tuple[Any, str, Any]] = {}

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, structure = flatten((args, kwargs))
        stand_ins: dict[int, Value] = {}
        traced = [
            stand_ins.setdefault(id(leaf), self._stand_in(leaf)) if isinstance(leaf, Value) else self._stand_in(leaf)
            for leaf in leaves
        ]
        orders = {at: value.node.order for at, value in enumerate(traced) if value is not leaves[at]}
        try:
            with interpreting(self):
                args, kwargs = unflatten(structure, traced)
                outputs, structure = flatten(function(*args, **kwargs))
                self._check_results(outputs, traced)
                plain = {
                    id(output): Value.of(output.node)
                    for output in outputs
                    if type(output) is View and not self.obstacle
                }
                outputs = [plain.get(id(output), output) for output in outputs]
            wiring = self._wiring(leaves, traced, orders, outputs, structure)
            if not self.obstacle:
                self.replay = Replay(self.name, self.record, wiring, leaves)
                self._undo()
                return self.replay.run(leaves, self.budget)
        finally:
            if self.replay is None:
                self.run(is_last=True)
                self.budget.settle(self.runners)
                for at, order in orders.items():
                    if traced[at].node.order != order:
                        _write_back(leaves[at], traced[at])
        originals = {id(value): leaf for value, leaf in zip(traced, leaves, strict=True)}
        for output in outputs:
            if type(output) is View and type(original := originals.get(id(output.base))) is Value:
                output.base = original
        return unflatten(structure, [originals.get(id(output), self._for_caller(output)) for output in outputs])

    def _undo(self) -> None:
        """Point the handles that were written to at their old nodes: the first call is a replay like any other."""
        nodes = self.record.take_nodes()
        for reference, slot in self._written.values():
            if (value := reference()) is not None:
                value._rebind(nodes[slot])

    def _stand_in(self, leaf: Any) -> Any:
        if type(leaf) in PROXIED:
            return Value.of(leaf.node)
        is_array = type(leaf) is np.ndarray and leaf.dtype.kind in "fiub"
        if not (is_array or type(leaf) is float or isinstance(leaf, np.floating)):
            return leaf
        node = Node(own_array(leaf))
        self._stand_ins[node.order] = float if type(leaf) is float else np.ndarray
        return Value.of(node)

    def _check_results(self, outputs: list[Any], traced: list[Any]) -> None:
        """Set `obstacle` if a replay could not give results like these."""
        for output, count in zip(outputs, list(map(sys.getrefcount, outputs)), strict=True):
            if type(output) in PROXIED:
                is_new = output._peek().order > self._start and id(output) not in {*map(id, traced), *self._written}
                bases = [other.base for other in outputs if type(other) is View]
                if is_new and count >= UNSHARED + sum(other is output for other in [*outputs, *bases]):
                    self.obstacle = KEEPS_A_VALUE
                if (
                    type(output) is View
                    and not self.stands_for_array(output)
                    and output.base._peek().order < self._start
                ):
                    self.obstacle = "it returns a view of a Value that it did not make"
            elif not (
                isinstance(output, numbers.Number | str | np.ndarray | np.generic)
                or getattr(output, "is_parameter", False)
            ):
                self.obstacle = f"it returns a {type(output).__name__}, which may hold results that only it can find"

    def _for_caller(self, output: Any) -> Any:
        if not isinstance(output, Value) or not self.stands_for_array(output):
            return output
        array = output.node.computed()
        return for_user(array) if array.ndim or self._stand_ins[output.node.order] is float else array

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        kinds, scope = [], self.mode.scope
        while scope is not None:
            scope, owner = scope
            if not isinstance(owner, Op):
                self._modules[id(owner)] = owner
        for node, operand in zip(inputs, operands, strict=True):
            if isinstance(operand, Value):
                kinds.append(None if node.requires_grad else self._stand_ins.get(node.order))
                if node.order < self._start:
                    self._note_source(operand)
        if float in kinds and (set(kinds) != {float} or not _all_numbers(operands)):
            inputs = self._weakened(inputs, operands)
        node = super().apply(op, inputs, params, operands)
        if kinds and None not in kinds and op is not ops.detach:
            is_float = set(kinds) == {float} and op in _PYTHON_ARITHMETIC and _all_numbers(operands)
            self._stand_ins[node.order] = float if is_float else np.ndarray
        elif (op is ops.assign and inputs[1].order in self._stand_ins) or (op is ops.copy and not kinds):  # zeros_like
            self._stand_ins[node.order] = np.ndarray
        return node

    def _weakened(self, inputs: tuple[Node, ...], operands: Sequence[Any]) -> tuple[Node, ...]:
        """A traced float takes the dtype of the operands beside it, as a Python number does."""
        is_weak = [
            type(operand) in (int, float) or self._stand_ins.get(node.order) is float
            for node, operand in zip(inputs, operands, strict=True)
        ]
        dtype = as_scalar(1.0, [node.value.dtype for node, weak in zip(inputs, is_weak, strict=True) if not weak]).dtype
        return tuple(
            Recorder.apply(self, ops.astype, (node,), {"dtype": dtype}, ())
            if weak and node.value.dtype != dtype
            else node
            for node, weak in zip(inputs, is_weak, strict=True)
        )

    def _note_source(self, value: Value) -> None:
        if (known := self._handles.get(id(value))) is None or known() is not value:
            self._handles[id(value)] = reference = weakref.ref(value)
            self._sources.setdefault(value._peek().order, []).append(reference)

    def observe(self, owner: Any, attribute: str) -> None:
        if isinstance(owner, Value):
            if owner._peek().order < self._start:
                self._note_source(owner)
        else:
            self._observed.setdefault((id(owner), attribute), (owner, attribute, getattr(owner, attribute)))

    def rebinding(self, value: Value) -> None:
        if (node := value._peek()).order < self._start and not self.obstacle:
            self._note_source(value)
            self.record.add(self.record.key([_READ], [node]), list)
            self._written[id(value)] = weakref.ref(value), self.record.slots[node]

    def _read(self, values: Sequence[Value]) -> None:
        """Give these a slot each, though no op may use them."""
        for value in values:
            if value.node.order < self._start:
                self._note_source(value)
        self.record.add(self.record.key([_READ], [value.node for value in values]), list)

    def perform(self, effect: Any, *args: Any) -> Any:
        self._read([value for value in flatten(args)[0] if isinstance(value, Value)])
        self._has_measured |= effect is effects.edit_gradients
        return getattr(self, effect.__name__)(*args)

    def step(self, rule: Any, parameters: Sequence[Value], state: list[Array], settings: Sequence[Value]) -> None:
        for parameter in parameters:
            self.rebinding(parameter)
            if parameter.node.order > self._start and not isinstance(parameter.node.value, Pending):
                self.obstacle = "it steps a parameter that it has just made or set"
        super().step(rule, parameters, state, settings)

    def release(self, value: Value) -> Value:
        stand_in = value.detach()
        self._stand_ins[stand_in.node.order] = np.ndarray if value.shape else float
        return stand_in

    def stands_for_array(self, value: Value) -> bool:
        return not value.requires_grad and value._peek().order in self._stand_ins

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

    def _is_plain_data(self, node: Node) -> bool:
        return False

    def _trusts(self, op: Any) -> bool:
        return True

    def _replays(self) -> bool:
        return True

    def _wiring(
        self, leaves: list[Any], traced: list[Any], arguments: dict[int, int], outputs: list[Any], structure: Any
    ) -> Wiring:
        """Where everything came from and went. Sets `obstacle` if a replay could not do the same."""
        wiring = Wiring(
            structure=structure, observed=list(self._observed.values()), modules=list(self._modules.values())
        )
        if any(getattr(owner, attribute) != seen for owner, attribute, seen in wiring.observed):
            self.obstacle = self.obstacle or CHANGES_A_SETTING
        if self.obstacle:
            return wiring
        written = [value for reference, _ in self._written.values() if (value := reference()) is not None]
        self._read([value for value in [*outputs, *written] if isinstance(value, Value)])
        slots = {node.order: slot for node, slot in self.record.slots.items()}
        for at, order in arguments.items():
            if type(leaves[at]) is not Value and traced[at].node.order != order:
                self.obstacle = "it writes to an array, or a view, that it was given"
            elif order in slots and order > self._start:
                wiring.arrays.append((slots[order], at))
        cells = self._wire_cells(wiring, {id(traced[at]): at for at in arguments}, slots)
        for value in written:
            wiring.writes.append((slots[value.node.order], cells[id(value)]))
            if sum(other == wiring.cells[cells[id(value)]][0] for other, _ in wiring.cells) > 1:
                self.obstacle = "it writes to a Value that shares its node with another"
            if type(value) is View or (value.requires_grad and not value.node.leaf):
                self.obstacle = "it leaves a graph, or a view, in a Value that outlives it"
        first: dict[int, int] = {}
        for at, output in enumerate(outputs):
            if first.setdefault(id(output), at) != at:
                wiring.results.append(Result("again", first[id(output)]))
            elif not isinstance(output, Value):
                wiring.results.append(Result("constant", output))
            elif id(output) in cells:
                wiring.results.append(Result("cell", cells[id(output)]))
            else:
                kind = self._stand_ins[output.node.order] if self.stands_for_array(output) else Value
                wiring.results.append(Result(kind, slots[output.node.order], output.label))
                if output.requires_grad and output.node.leaf:
                    self.obstacle = "it returns a leaf that it has made"
                if output.requires_grad and self._has_measured and not self.record.states:
                    self.obstacle = "it clips gradients and returns a graph"
        if self._has_escaped(wiring):
            self.obstacle = KEEPS_A_VALUE
        return wiring

    def _wire_cells(self, wiring: Wiring, positions: dict[int, int], slots: dict[int, int]) -> dict[int, int]:
        """List the handles that hold the nodes from before the call. Gives each one's index, by its id."""
        cells: dict[int, int] = {}
        for order, slot in slots.items():
            if order < self._start:
                handles = [value for source in self._sources.get(order, ()) if (value := source()) is not None]
                if not handles:
                    self.obstacle = "it reads a Value that is gone when it returns"
                for value in handles:
                    cells[id(value)] = len(wiring.cells)
                    wiring.cells.append((slot, positions.get(id(value), value)))
        return cells

    def _has_escaped(self, wiring: Wiring) -> bool:
        """Whether something holds a Value that the call made, which a replay would neither renew nor read."""
        expected = {slot for slot, _ in [*wiring.writes, *wiring.cells, *wiring.arrays]}
        expected |= {result.source for result in wiring.results if not isinstance(result.kind, str)}
        lines = lines_of(self.record.steps)

        def is_any_held() -> bool:
            counts = [count - 1 for count in map(sys.getrefcount, list(self.record.slots))]
            return any(is_held and slot not in expected for slot, is_held in enumerate(held_outside(lines, counts)))

        if is_any_held():
            gc.collect()  # a cycle may be all that holds it
        return is_any_held()


def _write_back(argument: Any, stand_in: Value) -> None:
    if type(argument) is Value:
        argument._rebind(stand_in.node)
    else:
        argument[...] = stand_in if type(argument) is View else stand_in.node.computed()


def _all_numbers(operands: Sequence[Any]) -> bool:
    return all(isinstance(operand, Value) or type(operand) in (int, float) for operand in operands)
