"""Putting a graph that has already run on a tape, so that a backward pass through it can be compiled."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tinygrad_nn import ops
from tinygrad_nn.compiler.frontend.lines import Line, line_of
from tinygrad_nn.compiler.frontend.tape import Tape
from tinygrad_nn.engine import Node, Pending, history
from tinygrad_nn.ops.several import Results


def old_graph(root: Node) -> list[Node] | None:
    """The ops that a pass from `root` needs, oldest first. None if one is a user's, or has lost its history."""
    nodes: list[Any] = history(
        [root], lambda node: not node.leaf and node.inputs and (node.requires_grad or isinstance(node.value, Pending))
    )
    return nodes if all(node.op.is_built_in and node.op.family != "discarded" for node in nodes) else None


def inputs_from_outside(nodes: list[Node]) -> list[Node]:
    inside = set(nodes)
    return [source for node in nodes for source in node.inputs if source not in inside]


def tape_of(nodes: list[Node]) -> Tape | None:
    """None if an op has a setting that can't be hashed."""
    try:
        return [each for node in _with_results(nodes) for each in (_line(node), node)]
    except TypeError:
        return None


def _with_results(nodes: list[Node]) -> Iterator[Node]:
    """The rule of an op with several results may read any. With a node for each, the op need not run again."""
    for node in nodes:
        yield node
        if type(node.value) is Results:
            for index, part in enumerate(node.value):
                yield Node(part, False, ops.result, (node,), {"index": index})


def _line(node: Any) -> Line:
    is_known = not isinstance(node.value, Pending) and not node.op.has_several
    return line_of(node.op, node.params, node, node.inputs, is_known)
