"""One neuron, opened up: inputs, weights, their sum with the bias, and the activation."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.engine import Node, history
from tinygrad_nn.viz.canvas import Canvas, activation_of
from tinygrad_nn.viz.markup import (
    MUTED,
    OUTLINE,
    PARAMETER,
    PARAMETER_PALE,
    WHITE,
    cell,
    largest,
    number,
    shade,
    span,
    table,
)
from tinygrad_nn.viz.probe import Probe

SUM, ACTIVATION, OUTPUT, BIAS = (330.0, 0.0), (470.0, 0.0), (610.0, 0.0), (330.0, 120.0)
ARROW = {"arrowhead": "normal", "penwidth": "2"}


def draw_neuron(probe: Probe, has_input: bool, max_inputs: int) -> Canvas:
    ((neuron, _, given, result),) = probe.stages
    weights, weight_gradients = probe.numbers(neuron.weight.node)
    inputs, input_gradients = probe.numbers(given)
    total = _weighted_sum(given, result, neuron)
    scale = largest(g for g in probe.gradients.values() if g is not None) if has_input else None
    canvas = Canvas(largest([weights]), scale, diameter=66)

    def described(text: str, gradient: Any) -> list[str]:
        chip = cell(span(f"grad {number(gradient, 3)}", size=12), bgcolor=shade(gradient, scale or 0), cellpadding=2)
        return [span(text, size=14), *[table([[chip]])] * has_input]

    def circle(point: tuple[float, float], node: Node, name: str, words: str) -> None:
        values, gradients = probe.numbers(node)
        canvas.neuron(point, values[0], gradients[0], name=name)
        canvas.beside(point, (0, -1.1), span(words, size=14, bold=True))

    circle(SUM, total, "Σ", "z = Σ w·x" + " + b" * (neuron.bias is not None))
    circle(OUTPUT, result, "y", "output y")
    activation = span(f"{activation_of(neuron) or 'identity'}(z)", size=16, bold=True)
    canvas.put(ACTIVATION, f"<{activation}>", shape="box", style="rounded,filled", fillcolor=WHITE, color=OUTLINE)
    canvas.text((ACTIVATION[0], -32), span("activation", MUTED))
    canvas.line(SUM, ACTIVATION, **ARROW)
    canvas.line(ACTIVATION, OUTPUT, **ARROW)
    if neuron.bias is not None:
        (bias,), (gradient,) = probe.numbers(neuron.bias.node)
        label = table([[cell(line)] for line in described(f"bias b = {number(bias, 3)}", gradient)])
        canvas.put(BIAS, f"<{label}>", shape="box", style="filled", fillcolor=PARAMETER_PALE, color=PARAMETER)
        canvas.line(BIAS, SUM, **ARROW)
    rows = canvas.rows(len(weights), max_inputs)
    for i, point in canvas.column(0, rows, 110 if len(rows) <= 4 else 84).items():
        canvas.neuron(point, inputs[i], input_gradients[i], is_input=True, name=f"x{i}")
        if has_input:
            canvas.beside(point, (-1.1, 0), span(f"x{i}", size=15, bold=True))
        canvas.weight(point, SUM, weights[i], widest=6)
        canvas.along(point, SUM, 0.36, *described(f"w{i} = {number(weights[i], 3)}", weight_gradients[i]))
    return canvas


def _weighted_sum(given: Node, result: Node, neuron: Any) -> Node:
    """The first node that has taken in the input, the weights and the bias."""
    needed = {given, *[parameter.node for parameter in (neuron.weight, neuron.bias) if parameter is not None]}
    return next(node for node in history([result]) if np.size(node.value) == 1 and needed <= set(history([node])))
