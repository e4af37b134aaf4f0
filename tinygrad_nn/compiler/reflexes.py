"""What reflexes check about Values and nodes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.views import View

if TYPE_CHECKING:
    from tinygrad_nn.compiler.native.reflex import Place, Reflex


def forgotten(*args: Any) -> None:
    """Stands where there is no reflex yet."""


def new_reflex(arguments: int = 0) -> Reflex:
    from tinygrad_nn.compiler.native.reflex import Reflex

    return Reflex(arguments)


def note_node(reflex: Reflex, value: Value, node: Node) -> None:
    """`value` still points to `node`, and not to another that has come to have its address."""
    reflex.note_slot(value, "_node", node)
    reflex.place(node.order)
    reflex.note_slot(node, "order", node.order)


def note_array(reflex: Reflex, owner: Any, name: str) -> None:
    """`owner` still has this array, nobody else has, and it can be overwritten."""
    reflex.note_slot(owner, name, array := getattr(owner, name))
    reflex.note_references(array, 1)
    reflex.note_flags(array)


def node_of(reflex: Reflex, value: Place, sample: Value) -> Place:
    """The node of a Value of the type of `sample`. It is None if the Value has a draft."""
    reflex.is_a(value, type(sample))
    if type(sample) is not View:
        return value.slot(Value, "_node")
    reflex.same(value.slot(View, "base").slot(Value, "_node"), value.slot(View, "_seen"))
    return value.slot(View, "_latest")


def check_node_like(reflex: Reflex, node: Place, sample: Node) -> None:
    """Go on only if it has numbers, of the shape and dtype of those of `sample`, and needs a gradient as that does."""
    reflex.differs(node, None)
    reflex.same(node.slot(Node, "requires_grad"), sample.requires_grad)
    reflex.is_like(node.slot(Node, "value"), sample.value)
