"""A product adds its bias itself, as it stores each tile.

That is free there, and it leaves the loop that follows with arrays of one shape, which it can cross as one long row.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tinygrad_nn.compiler.plan.graph import Flow, Node


def absorb_biases(flow: Flow) -> Flow:
    """`flow`, in which each sum of a bias and a product that nothing else reads has become that product."""
    readers = Counter([arg for node in flow.nodes for arg in node.args] + [node for node, _ in flow.outputs])
    absorbed = set()
    for node in flow.nodes:
        if node.kind == "map" and node.detail == "add":
            product, bias = node.args if node.args[0].kind == "contract" else node.args[::-1]
            is_plain = product.kind == "contract" and len(product.args) == 2 and product.scope is node.scope
            if is_plain and readers[product] == 1 and _is_bias(bias):
                node.kind, node.args, node.detail = "contract", (*product.args, bias), None
                absorbed.add(product)
    return replace(flow, nodes=[node for node in flow.nodes if node not in absorbed])


def _is_bias(node: Node) -> bool:
    return len(node.shape) > 1 and sum(map(node.varies, range(len(node.shape)))) == 1
