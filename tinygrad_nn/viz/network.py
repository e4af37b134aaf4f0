"""`draw_network`: the textbook diagram, with neurons in columns. We place everything, and Graphviz only paints."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.engine import Value
from tinygrad_nn.ops import Array
from tinygrad_nn.viz.canvas import Canvas, Point, activation_of
from tinygrad_nn.viz.markup import MUTED, counted, largest, number, span
from tinygrad_nn.viz.neuron import draw_neuron
from tinygrad_nn.viz.picture import FilePath, Picture
from tinygrad_nn.viz.probe import DENSE, Probe

MOST_LABELLED_WEIGHTS = 12  # between two columns


def draw_network(
    model: nn.Module,
    x: Any = None,
    path: FilePath | None = None,
    *,
    loss: Callable[[Value], Value] | None = None,
    max_neurons: int = 10,
) -> Picture:
    """Draw a model's neurons in layers, joined by lines whose colour and width show the weights.

    Given an example `x`, each neuron shows its activation and the gradient there of `loss(output)`, or else of the
    largest output. A layer of more than `max_neurons` shows its first and last few. A lone `Neuron` is opened up.

    >>> picture = tn.draw_network(nn.MLP(2, [3, 1]), [1.0, -2.0], "network.svg")
    >>> picture.source.count("->")
    9
    """
    if not (hasattr(max_neurons, "__index__") and 3 <= max_neurons <= 64):
        raise ValueError(f"max_neurons must be a whole number from 3 to 64, not {max_neurons!r}.")
    if x is None and loss is not None:
        raise ValueError("A loss has gradients only at an input. Give one: tn.draw_network(model, x, loss=loss).")
    probe = Probe(model, x, loss)
    canvas = (draw_neuron if isinstance(model, nn.Neuron) else _draw_layers)(probe, x is not None, max_neurons)
    hidden = sorted({type(m).__name__ for m in model.modules() if _is_left_out(m)})
    notes = [f"Each grad is the derivative of {probe.target}.", *probe.notes] if x is not None else []
    picture = canvas.finished(notes + [f"Not drawn: {', '.join(hidden)}."] * bool(hidden))
    if path is not None:
        picture.write(path)
    return picture


def _is_left_out(module: nn.Module) -> bool:
    return not isinstance(module, DENSE) and not module.children()


class Column(NamedTuple):
    heading: str
    detail: str
    values: Array
    gradients: Array


def _draw_layers(probe: Probe, has_input: bool, max_neurons: int) -> Canvas:
    first = probe.stages[0].given
    columns = [Column("input", counted(first.value.size, "feature"), *probe.numbers(first))]
    for layer, name, _, result in probe.stages:
        detail = ", ".join(filter(None, [counted(result.value.size, "neuron"), activation_of(layer)]))
        columns.append(Column(name or type(layer).__name__, detail, *probe.numbers(result)))
    weights = [np.atleast_2d(stage.layer.weight.node.computed()) for stage in probe.stages]
    rows = [Canvas.rows(len(column.values), max_neurons) for column in columns]
    tallest = max(map(len, rows))
    is_roomy = tallest <= 4 and max(matrix.size for matrix in weights) <= MOST_LABELLED_WEIGHTS
    across, down = max(150, min(290, 640 // len(weights))), 112 if is_roomy else 56 if has_input else 42
    canvas = Canvas(
        weight_scale=largest(weights),
        gradient_scale=largest(column.gradients for column in columns) if has_input else None,
        diameter=66 if is_roomy else down - 6 if has_input else 32,
    )
    points: list[dict[int, Point]] = []
    for k, column in enumerate(columns):
        points.append(canvas.column(k * across, rows[k], down))
        top = (tallest - 1) * down / 2 + canvas.diameter / 2 + 26
        canvas.text((k * across, top), span(column.heading, size=15, bold=True), span(column.detail, MUTED))
        for i, point in points[k].items():
            canvas.neuron(point, column.values[i], column.gradients[i], is_input=k == 0, name=str(i))
            if is_roomy and k and (bias := probe.stages[k - 1].layer.bias) is not None:
                canvas.beside(point, (0, -1), span(f"bias {number(bias.node.computed().flat[i], 2)}", MUTED, 12))
            if has_input and not is_roomy and k in (0, len(weights)):
                canvas.beside(point, (1 if k else -1, 0), span(str(i), MUTED, 12))
    for matrix, left, right in zip(weights, points, points[1:], strict=False):
        # The strongest lines are painted last, on top.
        for i, j in sorted(((i, j) for i in left for j in right), key=lambda pair: abs(matrix[pair[::-1]])):
            canvas.weight(left[i], right[j], matrix[j, i], widest=6 if is_roomy else 3.2)
            if is_roomy:
                canvas.along(left[i], right[j], 0.76 if len(left) <= len(right) else 0.3, span(number(matrix[j, i], 2)))
    return canvas
