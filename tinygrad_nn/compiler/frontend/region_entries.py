"""The cache entry of a pure region, written while watching one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_nn.compiler.frontend.buffers import aligned_copy, is_worth_aligning_once
from tinygrad_nn.compiler.frontend.capture import Capture, Obstacle
from tinygrad_nn.compiler.frontend.guards import (
    guard_like,
    guard_mode,
    guard_module,
    is_module,
    is_setting,
    pure_modules,
    same,
)
from tinygrad_nn.compiler.frontend.lines import Line
from tinygrad_nn.compiler.frontend.recorder import Recorder
from tinygrad_nn.compiler.frontend.source import Source, as_tuple
from tinygrad_nn.compiler.frontend.tape import recorded
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import Scope
from tinygrad_nn.engine.refcounts import UNSHARED, references
from tinygrad_nn.engine.views import View
from tinygrad_nn.ops import Array, Op, Params

MOST_LINES = 2000


def _can_defer(recorder: Recorder, line: Line, inputs: Sequence[Node]) -> bool:
    try:
        return recorder.obstacle_to(line, inputs) is None
    except (IndexError, ValueError):
        return False  # the Python will raise it, at the right moment


class RegionCapture(Capture):
    """Writes `entry(recorder, args, kwargs)`: first the guards, before the call, and then what the call did."""

    def __init__(self, recorder: Recorder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__(recorder)
        self.tape, self.length, self.is_regular = recorder.tape, len(recorder.tape), True
        self.tests: list[tuple[Array, Any, bool]] = []
        self._origins: dict[float, int] = {}  # by the order of a constant, the id of what it was copied from
        self._operands: dict[int, Any] = {}  # those, by id
        self._arrays: list[tuple[str, Array]] = []  # the arguments that are arrays
        self._objects: dict[int, str] = {}  # by id: the arguments that are modules or Values, and the scopes
        self._nodes: dict[float, str] = {}  # by order
        self._modules: set[int] = set()
        self._has_view_argument = False
        self.source = source = Source("run_region", "recorder, args, kwargs")
        source.guard(f"len(args) == {len(args)}", f"list(kwargs) == {list(kwargs)}" if kwargs else "not kwargs")
        source.add("mode = recorder.mode")
        guard_mode(source, "mode", recorder.mode)
        self._scope = recorder.mode.scope
        self._objects[id(self._scope)] = "mode.scope"
        with source.guards():
            for at, argument in enumerate(args):
                self._guard_argument(f"args[{at}]", argument)
            for name, argument in kwargs.items():
                self._guard_argument(f"kwargs[{name!r}]", argument)

    def _guard_argument(self, expression: str, argument: Any) -> None:
        source = self.source
        if is_setting(argument):
            return source.guard(same(source, expression, argument))
        name = source.local("argument", expression)
        source.guard(f"type({name}) is {source.constant(type(argument))}")
        if type(argument) is np.ndarray and argument.ndim and not any(argument is other for _, other in self._arrays):
            self._arrays.append((name, argument))
            return guard_like(source, name, argument)
        if isinstance(argument, Value):
            return self._guard_value(name, argument)
        if type(argument) is tuple:
            source.guard(f"len({name}) == {len(argument)}")
            for at, item in enumerate(argument):
                self._guard_argument(f"{name}[{at}]", item)
            return None
        if is_module(argument) and (modules := pure_modules(argument)) is not None:
            self._objects[id(argument)] = name
            self._modules.update(map(id, modules))
            source.guard(f"{name}.__dict__ is {source.constant(vars(argument), 'attributes')}")
            for module in modules:
                guard_module(source, module)
            return None
        raise Obstacle

    def _guard_value(self, name: str, value: Any) -> None:
        """A loss looks at what made its argument, to find the logits behind probabilities, so that is guarded too."""
        source, self._objects[id(value)] = self.source, name
        if (view := value._view) is not None:
            self._has_view_argument = True
            if type(view.base) is not Value:
                raise Obstacle
            source.guard(
                f"type({name}._node) is {source.constant(View)}", f"type({name}._node.base) is {source.constant(Value)}"
            )
            source.guard(f"{name}._node.base._peek().op is {source.constant(view.base._peek().op, 'op')}")
        else:
            source.guard(f"{name}._view is None" if not value._node else f"{name}._node")
        node = self._bind(name, value.node)
        guard_like(source, f"{node}.value", value.node.value)
        source.guard(f"{node}.op is {source.constant(value.node.op, 'op')}")
        for slot in _extra_slots(value):
            if isinstance(held := getattr(value, slot), Node):
                source.guard(f"({name}.{slot} is {node}) is {held is value.node}")
            else:
                self._guard_argument(f"{name}.{slot}", held)

    def _bind(self, handle: str, sample: Node) -> str:
        """A variable for the node of a handle."""
        source, found = self.source, f"{handle}._node or {handle}.node"
        if sample.order in self._nodes:
            source.guard(f"({found}) is {self._nodes[sample.order]}")
            return self._nodes[sample.order]
        node = self._nodes[sample.order] = source.local("node", found)
        source.guard(f"{node}.requires_grad is {sample.requires_grad}")
        if sample.leaf:
            is_plain = f"{node}.maker is None and {node}.leaf and {node}.leaf.lent is None"
        else:
            is_plain = f"{node}.maker is recorder and {node}.order > recorder.start"
        source.add(f"if not ({is_plain}): recorder.admitted([{node}])")
        return node

    def _expression_of(self, thing: Any) -> str:
        return self._objects.get(id(thing)) or self.source.constant(thing)

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        for operand, node in zip(operands, inputs, strict=True):
            if not isinstance(operand, Value):
                self._origins[node.order], self._operands[id(operand)] = id(operand), operand
        node = super().apply(op, inputs, params, operands)
        self.is_regular &= node.maker is self.recorder
        return node

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        self.is_regular = False
        return super().perform(effect, *args)

    def flush(self, needed: Node | None = None) -> None:
        self.is_regular = False
        super().flush(needed)

    def entry(self, result: Any) -> Any:
        source, made = self.source, self.tape[self.length + 1 :: 2]
        if (
            not self.is_regular
            or self.recorder.tape is not self.tape
            or len(made) > MOST_LINES
            or self.has_changed_a_setting()
        ):
            raise Obstacle
        self.guard_observed(source, self._expression_of, self._modules)
        earlier = {node.order: node for item in made for node in item.inputs}
        for value, order in self.read():
            if id(value) not in self._objects and order in earlier:
                self._bind(source.constant(value), earlier[order])
        for array, test, outcome in self.tests:
            source.guard(f"{'' if outcome else 'not '}{source.call(test, self._from_argument(array, is_copied=False))}")
        for node in made:
            inputs = source.local("inputs", as_tuple(map(self._node, node.inputs)))
            line = source.constant(node.value, "line")
            if node.value.is_special:
                source.guard(source.call(_can_defer, "recorder", line, inputs))
            scope = self._scope_of(node.scope)
            self._nodes[node.order] = source.local(node.op.name, source.call(recorded, line, inputs, scope, "recorder"))
        returned = source.local("result", self._remade(result))
        source.add(
            f"recorder.tape += {as_tuple(f'{source.constant(node.value)}, {self._node(node)}' for node in made)}"
        )
        for value in self.written().values():
            self._write(value)
        source.add(f"return {returned}")
        return source.function()

    def _node(self, node: Node) -> str:
        """A node that is no result of the region, and was found in no handle, must be a constant that it made."""
        if node.order not in self._nodes:
            if node.order not in self._origins:
                raise Obstacle
            # Counted before a variable names it. If only `_operands` holds it, the region made it during this call.
            was_made_in_call = references(self._operands[self._origins[node.order]]) == UNSHARED
            operand, array = self._operands[self._origins[node.order]], node.value
            outlives_call = not was_made_in_call and type(operand) is np.ndarray and operand.base is None
            if type(operand) is np.ndarray and any(np.may_share_memory(operand, given) for _, given in self._arrays):
                if operand.dtype != array.dtype:
                    raise Obstacle
                made = self._from_argument(operand, is_copied=True)
            elif self._arrays and not outlives_call and array.ndim and (array.dtype.kind != "f" or array.any()):
                raise Obstacle  # it may have been computed from an argument, and so be different next time
            else:
                made = self.source.constant(array, "array")
            self._nodes[node.order] = self.source.local("constant", self.source.call(Node, made))
        return self._nodes[node.order]

    def _from_argument(self, array: Array, is_copied: bool) -> str:
        """An expression for an array that is an argument, or a reshape of one."""
        found = [(name, given) for name, given in self._arrays if np.may_share_memory(array, given)]
        if len(found) != 1 or not _is_reshape(array, found[0][1]):
            raise Obstacle
        name, given = found[0]
        if is_copied:
            name = self.source.call(aligned_copy, name) if is_worth_aligning_once(given) else f"{name}.copy()"
        return name if array.shape == given.shape else f"{name}.reshape({array.shape})"

    def _scope_of(self, scope: Scope) -> str:
        if id(scope) not in self._objects:
            if scope is None:
                raise Obstacle
            self._objects[id(scope)] = self.source.local(
                "scope", f"({self._scope_of(scope[0])}, {self._expression_of(scope[1])})"
            )
        return self._objects[id(scope)]

    def _remade(self, thing: Any) -> str:
        """An expression for another like `thing`."""
        source = self.source
        if isinstance(thing, Node):
            return self._node(thing)
        if is_setting(thing):
            return source.constant(thing)
        if type(thing) is tuple:
            return as_tuple(map(self._remade, thing))
        if not isinstance(thing, Value) or (id(thing) not in self._objects and thing._peek().leaf):
            raise Obstacle
        if id(thing) not in self._objects:
            name = self._objects[id(thing)] = source.local(
                "value", source.call(object.__new__, source.constant(type(thing)))
            )
            if (view := thing._view) is not None:
                if view.seen is not view.base._peek() or self._has_view_argument:
                    raise Obstacle
                recipe = self._node(view.node), self._remade(view.base), source.constant(view.steps, "steps")
                source.add(f"{name}._node = {source.call(View, *recipe, str(view.was_recording))}")
            else:
                source.add(f"{name}._node = {self._remade(thing._node)}")
            source.add(*[f"{name}.{slot} = {self._remade(getattr(thing, slot))}" for slot in _extra_slots(thing)])
        return self._objects[id(thing)]

    def _write(self, value: Value) -> None:
        """Point a buffer at its new node, which takes over its leaf as in `edited`."""
        if not value._node or value._node.order not in self._nodes:
            raise Obstacle
        name, new = self._expression_of(value), self._nodes[value._node.order]
        self.source.add(f"{new}.leaf, {new}.name = {name}._peek().leaf, {name}._peek().name", f"{name}._rebind({new})")


def _extra_slots(value: Value) -> list[str]:
    return [
        slot
        for kind in type(value).__mro__[: type(value).__mro__.index(Value)]
        for slot in vars(kind).get("__slots__", ())
    ]


def _is_reshape(array: Array, source: Array) -> bool:
    if array is source:
        return True
    if (squeezed := array.squeeze()).__array_interface__ == source.squeeze().__array_interface__:
        return len(set(squeezed.strides)) == squeezed.ndim  # a sliding window may look just like its transpose
    return (
        array.flags.c_contiguous
        and source.flags.c_contiguous
        and (array.size, array.dtype) == (source.size, source.dtype)
    )
