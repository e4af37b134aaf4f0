"""What a call has recorded. A tape is a flat list of pairs: a line and its node, or an effect's class and the effect.

An effect is a change to gradients or parameters that has been put off. Like a node, it has `inputs`.
"""

from __future__ import annotations

from typing import Any

from tinygrad_nn.compiler.frontend.lines import Line
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.drafts import Draft
from tinygrad_nn.engine.mode import Scope
from tinygrad_nn.engine.node import now
from tinygrad_nn.engine.value import Folded

Tape = list[Any]
_new = object.__new__


def recorded(line: Line, inputs: tuple[Node, ...], scope: Scope, maker: Any, kind: type[Node] = Folded) -> Any:
    """A node whose numbers are computed later, and only if something outside the tape still holds it by then."""
    node = _new(kind)  # twice as quick as calling the class
    node.value, node.requires_grad = line, line.requires_grad
    node.op, node.inputs, node.params = line.op, inputs, line.params
    node.scope, node.order, node.maker = scope, now(), maker
    node.leaf = node.adjoint = node.name = None
    node.operands = ()
    return node


class Backward:
    """Its inputs are the root, and the seed if there is one."""

    __slots__ = ("inputs",)
    inputs: tuple[Node, ...]
    rule = None
    description = "backward()"


class Clear:
    __slots__ = ("inputs",)
    inputs: tuple[Node, ...]
    rule = None
    description = "zero_grad()"


class Edit:
    """Its inputs are parameters and then settings. `rule` is the edit, with the number of parameters."""

    __slots__ = ("inputs", "rule")
    inputs: tuple[Node, ...]
    rule: tuple[Any, int]
    description = "clipping"


class Update(Draft):
    """An optimizer's step, with inputs and a `rule` like those of an edit.

    It is also the draft of its parameters. Most calls end before anyone asks for them, and then they keep their nodes,
    whose arrays are overwritten. If somebody does ask, the update is *opened*: each gets a new node on the tape.
    """

    __slots__ = ("inputs", "maker", "parameters", "places", "rule", "state")
    inputs: tuple[Node, ...]
    rule: tuple[Any, int]
    parameters: tuple[Value, ...]
    state: list[Any]
    maker: Any
    places: dict[int, int] | None
    description = "an optimizer's step"

    def peek(self, value: Value) -> Node:
        if self.places is None:
            self.places = {id(parameter): at for at, parameter in enumerate(self.parameters)}
        return self.inputs[self.places[id(value)]]

    def resolve(self, value: Value) -> Node:
        return self.maker.node_after(self, value)

    def track_copy(self, value: Value, array: Any) -> bool:
        return self.maker.track_copy(value, array)
