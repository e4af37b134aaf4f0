"""`diagnose`: read a recorded graph, and say what is wrong with its numbers or with the network that made it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.checks import health
from tinygrad_nn.checks.opening import opened_graph
from tinygrad_nn.checks.origins import Origin, backward_origin, forward_origin
from tinygrad_nn.checks.reports import Finding, Findings
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.backward import array_gradients, needs_gradient
from tinygrad_nn.engine.mode import flush, interpreting
from tinygrad_nn.nn import Module


def diagnose(loss: Value, model: Module | None = None) -> Findings:
    """What is wrong with the graph that ends in `loss`: a list of findings, which is empty if all is well.

    It finds the origin of a NaN or infinity, parameters that get no gradient, dead or saturated units, and gradients
    that vanish or explode. No `.grad` changes. Pass `model` if the loss may have missed it altogether.

    >>> p = Value([0.0, 0.0])
    >>> (finding,) = tn.diagnose(np.sqrt(np.sum(p**2)))
    >>> finding.kind, finding.op
    ('non-finite gradient', 'sqrt')
    """
    if not isinstance(loss, Value):
        raise TypeError(
            f"diagnose reads the graph of a Value, but it was given a {type(loss).__name__}. "
            "Pass the loss itself, not its .data or .item()."
        )
    flush(loss.node)
    root, recorded = opened_graph(loss.node)
    with interpreting(None), np.errstate(all="ignore"):
        findings = _examine(root, model)
    return Findings(finding._replace(node=recorded.get(finding.node, finding.node)) for finding in findings)


def nan_origin(value: Value) -> Node | None:
    """The node of `value`'s graph at which a NaN or infinity in it, or else in its gradients, was first made."""
    root, recorded = opened_graph(value.node)
    with interpreting(None):
        origin = _origin(root)
    return None if origin is None else recorded.get(origin.node, origin.node)


def _origin(root: Node) -> Origin | None:
    return forward_origin(root) or backward_origin(root, _ones(root))


def _ones(root: Node) -> Any:
    return np.ones(root.value.shape, root.value.dtype)[()]


def _examine(root: Node, model: Module | None) -> list[Finding]:
    if origin := _origin(root):
        kind = "non-finite gradient" if np.isfinite(root.value).all() else "non-finite value"
        return [Finding(kind, origin.message, origin.node, origin.index)]
    if not root.requires_grad:
        message = (
            "The loss depends on nothing that needs a gradient. It was made under no_grad, from detached or frozen "
            "Values, or by a step-like op such as a comparison, argmax or round."
        )
        return [Finding("no gradient", message, root)]
    nodes = history([root], needs_gradient)
    gradients = array_gradients(nodes, {root: _ones(root)}, [node for node in nodes if node.leaf])
    return health.findings(nodes, gradients, model)
