"""Circles, lines and text at fixed points, for diagrams of neurons. Units are points, and y grows upwards."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.nn.activations import activation_name
from tinygrad_nn.viz.markup import (
    ALARM,
    FONT,
    INK,
    INPUT,
    INPUT_PALE,
    LINE,
    MUTED,
    NEGATIVE,
    OUTLINE,
    POSITIVE,
    WHITE,
    caption,
    cell,
    number,
    shade,
    shortened,
    span,
    swatch,
    table,
    tint,
)
from tinygrad_nn.viz.picture import Picture

Point = tuple[float, float]


class Canvas:
    """`gradient_scale` is None if there was no input, and the neurons then show no numbers."""

    def __init__(self, weight_scale: float, gradient_scale: float | None, diameter: float) -> None:
        self.weight_scale, self.gradient_scale, self.diameter = weight_scale, gradient_scale, diameter
        self.ids: dict[Point, str] = {}
        self.picture = Picture(
            engine="neato",
            graph_attr={"fontname": FONT, "splines": "line", "outputorder": "edgesfirst", "pad": "0.15"},
            node_attr={"fontname": FONT, "shape": "plain"},
            edge_attr={"arrowhead": "none", "color": LINE},
        )

    @staticmethod
    def rows(count: int, most: int) -> list[int | None]:
        """The neurons to show. None marks the gap where the rest would be."""
        if count <= most:
            return list(range(count))
        last = (most - 1) // 2
        return [*range(most - 1 - last), None, *range(count - last, count)]

    def column(self, x: float, rows: list[int | None], spacing: float) -> dict[int, Point]:
        """Where each of `rows` goes. Writes in the gap how many are left out."""
        points = {}
        for place, row in enumerate(rows):
            point = (x, ((len(rows) - 1) / 2 - place) * spacing)
            if row is None:
                missing = (rows[-1] or 0) + 2 - len(rows)
                self.text(point, span("· · ·", size=14, bold=True), span(f"{missing:,} more", MUTED, 12), bgcolor=WHITE)
            else:
                points[row] = point
        return points

    def put(self, point: Point, label: str, **look: str) -> str:
        """Add a node. Lines to `point` go to the first that was put there."""
        name = f"n{len(self.picture.body)}"
        self.ids.setdefault(point, name)
        self.picture.node(name, label, pos=f"{point[0] / 72:.4f},{point[1] / 72:.4f}!", **look)
        return name

    def text(self, point: Point, *lines: str, **look: Any) -> None:
        self.put(point, f"<{table([[cell(line)] for line in lines], **look)}>")

    def beside(self, centre: Point, side: Point, line: str) -> None:
        reach = self.diameter / 2
        self.text((centre[0] + side[0] * (reach + 16), centre[1] + side[1] * (reach + 11)), line)

    def along(self, start: Point, end: Point, fraction: float, *lines: str) -> None:
        x, y = np.add(start, fraction * np.subtract(end, start))
        self.text((x, y), *lines, bgcolor=WHITE, cellpadding=2)

    def neuron(self, point: Point, value: Any, gradient: Any, *, is_input: bool = False, name: str = "") -> None:
        """A circle with its activation and, in colour, its gradient. Without an input, it holds `name`."""
        lines, fill = [span(name, MUTED, self.diameter // 3)], INPUT_PALE if is_input else WHITE
        if self.gradient_scale is not None:
            size, digits = (14, 3) if self.diameter > 60 else (12, 2)
            lines = [span(number(value, digits), size=size, bold=True), span(number(gradient, 2), INK, size - 2)]
            fill = shade(gradient, self.gradient_scale)
        self.put(
            point,
            f"<{table([[cell(line)] for line in lines], cellpadding=0)}>",
            shape="circle",
            fixedsize="shape",
            width=f"{self.diameter / 72:.3f}",
            style="filled",
            fillcolor=fill,
            color=INPUT if is_input else OUTLINE,
            penwidth="1.5",
        )

    def weight(self, start: Point, end: Point, weight: Any, widest: float, **look: str) -> None:
        strength, colour = 1.0, ALARM
        if np.isfinite(weight):
            strength = abs(float(weight)) / (self.weight_scale or 1)
            colour = tint(POSITIVE if weight > 0 else NEGATIVE if weight else LINE, 0.3 + 0.7 * strength)
        self.line(start, end, color=colour, penwidth=f"{0.5 + strength * (widest - 0.5):.2f}", **look)

    def line(self, start: Point, end: Point, **look: str) -> None:
        self.picture.edge(self.ids[start], self.ids[end], **look)

    def finished(self, notes: list[str]) -> Picture:
        legend = [swatch("negative", shade(-0.7, 1)), swatch("positive", shade(0.7, 1))]
        legend.append(cell(span("  Lines are weights, thicker if larger.", MUTED, 12)))
        if self.gradient_scale is not None:
            legend.append(cell(span("In a circle: the value, over its grad.", MUTED, 12)))
        self.picture.attr(label=caption(legend, notes))
        return self.picture


def activation_of(layer: Any) -> str:
    """Empty if the layer has none."""
    name = activation_name(layer.activation)
    return "" if name == "identity" else shortened("f" if name == "<lambda>" else name)
