"""The signs of a network that cannot learn. Each threshold lies well beyond what sound networks show."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_nn.checks.reports import Finding
from tinygrad_nn.checks.wording import listed, module_name, owners, place
from tinygrad_nn.engine import Node
from tinygrad_nn.engine.backward import Gradients
from tinygrad_nn.nn import Module

ENOUGH_ROWS = 16  # with fewer, a unit may be off by chance
NEARLY_ALL = 0.9
FAR_FROM_FIRING = 5  # times the layer's largest activation
SATURATED = 0.99  # of the way to the limit
MOSTLY_SATURATED = 0.7
VANISHING, EXPLODING = 1e-4, 1e3  # the gradient at the first layer, relative to that at the last


def findings(nodes: list[Node], gradients: Gradients, model: Module | None) -> list[Finding]:
    """What is amiss in a finite graph, given its nodes, oldest first, and their gradients."""
    names = _parameter_names(nodes, model)
    units: dict[str, Finding] = {}  # one for each place, however often a loop passes it
    for node in _hidden(nodes):
        if finding := _dead_units(node) or _saturated_units(node):
            units.setdefault(place(node), finding)
    return [*units.values(), *_without_gradient(nodes, gradients, names), *_flow(nodes, gradients, names)]


def _parameter_names(nodes: list[Node], model: Module | None) -> dict[Any, str]:
    """The name of each trainable parameter's leaf, in the modules that the graph went through."""
    modules = dict.fromkeys([] if model is None else [model])
    for node in nodes:
        modules.update(dict.fromkeys([owner for owner in owners(node) if isinstance(owner, Module)][-1:]))
    names: dict[Any, str] = {}
    for module in modules:
        prefix = f"{type(module).__name__}." if len(modules) > 1 and module is not model else ""
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                names.setdefault(parameter.node.leaf, prefix + name)
    return names


def _name(node: Node, names: dict[Any, str]) -> str:
    return names.get(node.leaf) or node.label or f"a Value of shape {node.value.shape}"


def _without_gradient(nodes: list[Node], gradients: Gradients, names: dict[Any, str]) -> Iterator[Finding]:
    reached = [node for node in nodes if node.leaf and gradients[node] is not None]
    leaves = {node.leaf for node in reached}
    if missed := [name for leaf, name in names.items() if leaf not in leaves]:
        yield Finding(
            "no gradient",
            f"No gradient reaches {listed(missed)}. Look for a layer that forward() skips, or for .detach(), .data or "
            "no_grad on the way to the loss. To freeze a parameter on purpose, set requires_grad = False.",
        )
    flowing = {node.leaf for node in reached if gradients[node].any()}
    # A bias before a normalisation rightly gets nothing, and so does every parameter once the loss is zero.
    stuck = [
        node
        for node in reached
        if node.leaf not in flowing and node.value.size and (node.value.ndim > 1 or not flowing)
    ]
    if stuck and nodes[-1].value.any():
        yield Finding(
            "no gradient",
            f"The gradient of {listed([_name(node, names) for node in stuck])} is exactly zero. The usual causes are "
            "weights that start at zero, inputs that are all zero, and dead or saturated units.",
            stuck[0],
        )


def _hidden(nodes: list[Node]) -> list[Node]:
    """The batches of activations that feed a later layer. An output unit is free to be certain, or silent."""
    feeding: set[Node] = set()
    for node in reversed(nodes):
        if node in feeding or (node.op and node.op.family == "contraction"):
            feeding.update(node.inputs)
    real = [node for node in nodes if node in feeding and node.op and node.inputs and node.value.dtype.kind == "f"]
    return [node for node in real if node.value.ndim and node.value.size]


def _by_unit(node: Node) -> Any:
    """A row for each example and a column for each unit. An image's units are its channels."""
    array = np.moveaxis(node.value, 1, -1) if node.value.ndim == 4 else node.value
    return array.reshape(-1, array.shape[-1])


def _dead_units(node: Any) -> Finding | None:
    if node.op.name != "relu":
        return None
    before = _by_unit(node.inputs[0])
    (rows, units), peaks = before.shape, before.max(axis=0)
    dead = np.count_nonzero(peaks <= 0)
    if rows >= ENOUGH_ROWS:
        is_mostly_dead, scale = dead >= NEARLY_ALL * units, max(peaks.max(), before.std(axis=0).max(), 0.2)
    else:
        is_mostly_dead, scale = units >= ENOUGH_ROWS and peaks.max() < 0, max(peaks.max(), 1)
    if not is_mostly_dead and np.mean(peaks < -FAR_FROM_FIRING * scale) < 0.1:
        return None
    message = (
        f"{dead} of the {units} units of {place(node)} are dead: they give 0 for every row of this batch of {rows}, so "
        "no gradient can revive them. Lower the learning rate, standardise the inputs, or use leaky_relu."
    )
    return Finding("dead units", message, node)


def _saturated_units(node: Any) -> Finding | None:
    if node.op.name not in ("tanh", "sigmoid") or node.value.size < ENOUGH_ROWS:
        return None
    share = np.mean(abs(node.value if node.op.name == "tanh" else 2 * node.value - 1) > SATURATED)
    if share < (MOSTLY_SATURATED if len(_by_unit(node)) >= ENOUGH_ROWS else NEARLY_ALL):
        return None
    message = (
        f"The units of {place(node)} are saturated: {share:.0%} of their outputs lie where the curve is flat and "
        "passes almost no gradient. Standardise the inputs, start from smaller weights, or add a LayerNorm."
    )
    return Finding("saturated units", message, node)


def _weight_of(node: Any) -> Node | None:
    """The matrix of weights that a product multiplies by, seen through transposes and casts."""
    for source in reversed(node.inputs):
        while len(source.inputs) == 1 and (source.op.is_view or source.op.name == "astype"):
            source = source.inputs[0]
        if source.leaf and source.requires_grad:
            return source
    return None


def _flow(nodes: list[Node], gradients: Gradients, names: dict[Any, str]) -> Iterator[Finding]:
    """Compare the size of the gradient at each layer's output. Shared weights count where they get the most."""
    layers: dict[Any, tuple[float, Node, str]] = {}
    for node in nodes:
        if node.op and node.op.family == "contraction" and gradients[node] is not None and (weight := _weight_of(node)):
            size = float(np.linalg.norm(abs(gradients[node]).astype(np.float64)))
            if size > layers.get(weight.leaf, (0,))[0]:
                layers[weight.leaf] = size, node, module_name(node) or _name(weight, names)
    if len(layers) < 2:
        return
    (first, node, first_name), *_, (last, _, last_name) = layers.values()
    if VANISHING < first / last < EXPLODING:
        return
    sizes = [f"{size:.0e}" for size, _, _ in layers.values()]
    kind, verb, remedy = (
        ("vanishing gradients", "vanishes", "Use relu, larger initial weights, LayerNorm or skip connections.")
        if first < last
        else ("exploding gradients", "explodes", "Use smaller initial weights, LayerNorm or optim.clip_grad_norm.")
    )
    by_layer = ", ".join(sizes if len(sizes) <= 12 else [*sizes[:6], "...", *sizes[-6:]])
    yield Finding(
        kind,
        f"The gradient {verb} on its way back: at {first_name} it is {first / last:.0e} times its size at {last_name}. "
        f"From the first layer to the last, its norm is {by_layer}. {remedy}",
        node,
    )
