"""A point and a range of targets in words, in the user's own units."""

from __future__ import annotations

import math

from tinygrad_nn.playground import data
from tinygrad_nn.playground.run import Run
from tinygrad_nn.viz.markup import number

SHORT = 9  # characters


def figure(value: float, spread: float) -> str:
    """Exact if that is short, and otherwise with four digits of `spread`, however far from zero the data lie."""
    text = f"{value:.15g}"
    if len(text) > SHORT:
        digits = 4 + math.ceil(math.log10(max(abs(value) / (spread or 1), 1)))
        text = f"{float(f'{value:.{min(digits, 15)}g}'):.15g}"  # 19590, and not 1.959e+04
    return text.replace("-", "−")


def point_title(run: Run, row: int) -> str:
    dataset, (_, scales) = run.dataset, data.centre_and_scale(run.dataset.X)
    y = dataset.y[row]
    answer = f"class {dataset.classes[y]}" if run.classes else f"{dataset.target} {figure(y, dataset.y.std())}"
    return f"Point {row} at ({', '.join(map(figure, dataset.X[row], scales))}), {answer}, epoch {run.epoch}"


def point_scaling(run: Run, row: int) -> str:
    """How the numbers in the title become the `x` and the `target` of the graph."""
    dataset, sentences = run.dataset, []
    if run.is_standardised:
        x1, x2 = map(_standardising, dataset.X[row], *data.centre_and_scale(dataset.X))
        sentences.append(f"The network sees standardised numbers: x₁ = {x1} and x₂ = {x2}.")
    sentences.append(f"Its input x is ({', '.join(data.FEATURES[name][0] for name in run.settings['features'])}).")
    if run.classes:
        target = ", ".join(map(number, run.y[row]))
        sentences.append(f"This class is the target {target if run.classes == 2 else f'({target})'}.")
    else:
        sentences.append(f"The target is {_standardising(dataset.y[row], *data.centre_and_scale(dataset.y))}.")
    return " ".join(sentences)


def _standardising(value: float, centre: float, scale: float) -> str:
    shift = f"{'+' if centre < 0 else '−'} {figure(abs(centre), scale)}"
    return f"({figure(value, scale)} {shift}) / {figure(scale, scale)} = {number((value - centre) / scale)}"
