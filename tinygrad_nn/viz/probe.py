"""Run one example through a copy of a model, and note what each of its layers did. The model itself is untouched."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.mode import Setting, flush, interpreting, recording
from tinygrad_nn.engine.value import as_nodes
from tinygrad_nn.ops import Array
from tinygrad_nn.viz.arithmetic import whole_pass
from tinygrad_nn.viz.graph import Call, Graph

DENSE = (nn.Layer, nn.Neuron)
USE_DRAW = "To draw any model's graph, use tn.draw(model(x))."


class Stage(NamedTuple):
    """One call of a Layer or a Neuron."""

    layer: Any
    name: str
    given: Node
    result: Node


class Probe:
    """`stages` are the layers in the order of the calls. `gradients` are those of what `target` describes."""

    def __init__(self, model: nn.Module, x: Any, loss: Callable[[Value], Value] | None) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"draw_network takes an nn.Module, not a {type(model).__name__}. For a Value, use tn.draw.")
        layers = [module for module in model.modules() if isinstance(module, DENSE)]
        if not layers:
            raise ValueError(f"This {type(model).__name__} has no Layer or Neuron to draw. {USE_DRAW}")
        flush()
        with interpreting(None), recording(True), Setting("scope", None):
            # In eval mode it neither drops units nor needs a batch, and a frozen layer would leave no graph.
            self.model = copy.deepcopy(model).eval().requires_grad_()
            self.notes: list[str] = []
            try:
                output = self.model(self._example(np.zeros(layers[0].weight.shape[-1]) if x is None else x))
            except (ValueError, TypeError) as error:
                if x is None:
                    error.add_note("draw_network tried a row of zeros. Give it an input: tn.draw_network(model, x).")
                raise
            self.stages = _stages(Graph(output, {}))
            end, self.target = _target(output, loss)
            self.gradients, _ = whole_pass(history([end.node]))

    def _example(self, x: Any) -> Value:
        array = as_nodes([x])[0].computed()
        if array.ndim > 1 and len(array) > 1:
            self.notes.append(f"The numbers are those of the first of {len(array):,} examples.")
        takes_indices = any(isinstance(module, nn.Embedding) for module in self.model.modules())
        return Value(array[:1] if array.ndim > 1 else array.reshape(1, -1), requires_grad=not takes_indices)

    def numbers(self, node: Node) -> tuple[Array, Array]:
        """The values of a column of neurons, and their gradients."""
        gradient = self.gradients.get(node)
        return node.value.reshape(-1), np.zeros(node.value.size) if gradient is None else gradient.reshape(-1)


def _target(output: Value, loss: Callable[[Value], Value] | None) -> tuple[Value, str]:
    if loss is not None:
        return loss(output).sum(), "the loss"
    if output.size == 1:
        return output, "the output"
    best = int(output.node.value.argmax())
    return output.reshape(-1)[best], f"the largest output, number {best}"


def _stages(graph: Graph) -> list[Stage]:
    calls: dict[Call, list[Node]] = {}
    for node in graph.nodes:
        if call := next((call for call in graph.calls[node] if isinstance(call.owner, DENSE)), None):
            calls.setdefault(call, []).append(node)
    results = {nodes[-1] for nodes in calls.values()}
    stages: list[Stage] = []
    for call, nodes in calls.items():
        layer: Any = call.owner
        own = {parameter.node for parameter in layer.parameters()} | set(nodes)
        given = next(source for node in nodes for source in node.inputs if source not in own)
        _check_follows(given, stages, results, graph)
        if given.value.size != layer.weight.shape[-1] or (stages and given.value.size != stages[-1].result.value.size):
            raise ValueError(f"This model reshapes what goes into a layer, so it has no diagram of neurons. {USE_DRAW}")
        stages.append(Stage(layer, graph.names.of_module(layer), given, nodes[-1]))
    if not stages:
        raise ValueError(f"This model's output does not come from a Layer or a Neuron. {USE_DRAW}")
    _check_follows(graph.root, stages, results, graph)
    return stages


def _check_follows(node: Node, stages: list[Stage], results: set[Node], graph: Graph) -> None:
    """A diagram of one layer after another would be false for a model with branches or skip connections."""
    between = history([node], lambda other: other not in results)
    feeders = {node, *[source for other in between for source in other.inputs]} & results
    uses_input = any(
        other.leaf and other.requires_grad and other.leaf not in graph.names.parameters for other in between
    )
    if stages and (feeders != {stages[-1].result} or uses_input):
        raise ValueError(f"The layers of this model branch or skip, but draw_network draws them in a row. {USE_DRAW}")
