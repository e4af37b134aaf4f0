"""A graph that `jit` recorded, in the form that running it eagerly would have given."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.engine import Node, history
from tinygrad_nn.engine.mode import Setting, interpreting, recording
from tinygrad_nn.engine.value import expand


def opened_graph(root: Node) -> tuple[Node, dict[Any, Node]]:
    """The graph with every array at hand and `jit`'s composite nodes opened up, and the node that each came from."""
    nodes = history([root])
    for node in nodes:
        node.computed()
    opened: dict[Node, Node] = {}
    recorded: dict[Any, Node] = {}
    for node in nodes:
        if node.op is None or not node.inputs or node.leaf:
            continue
        inputs = tuple(opened.get(source, source) for source in node.inputs)
        if node.op.family == "composite":
            with interpreting(None), recording(True), Setting("scope", node.scope), np.errstate(all="ignore"):
                opened[node] = expand(node.op, inputs, node.params)
            youngest = max(nodes[-1].order, *[source.order for source in inputs])
            inside = history([opened[node]], lambda inner, youngest=youngest: inner.order > youngest)  # type: ignore[misc]
            recorded.update(dict.fromkeys(inside, node))
        elif inputs != node.inputs:
            opened[node] = Node(node.value, node.requires_grad, node.op, inputs, node.params, node.scope)
            opened[node].name, recorded[opened[node]] = node.name, node
    return opened.get(root, root), recorded
