"""The numbers that the page draws: a `Scene` stays the same for a whole run, and gives a frame for each moment."""

from __future__ import annotations

import base64
import math
from typing import Any

import numpy as np

from tinygrad_nn import Value, nn, no_grad
from tinygrad_nn.checks.health import MOSTLY_SATURATED, SATURATED
from tinygrad_nn.nn.activations import activation_function
from tinygrad_nn.ops import Array
from tinygrad_nn.playground import data
from tinygrad_nn.playground.run import Run
from tinygrad_nn.playground.settings import CANVAS
from tinygrad_nn.playground.wording import figure

Json = dict[str, Any]
GRID = 97  # samples along each side of the decision surface
COARSER = 3  # a neuron's heat map takes every third of them
MOST_DRAWN = 3000
DIVERGED = 1e9  # targets have a scale of 1, so a network with a loss beyond this has blown up


class Scene:
    def __init__(self, run: Run, number: int) -> None:
        self.run, self.number = run, number
        self.low, self.high = _bounds(run)
        across, down = np.linspace(self.low[0], self.high[0], GRID), np.linspace(self.high[1], self.low[1], GRID)
        self.grid = np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2)
        self.grid_inputs = Value(data.features(self.grid, run.settings["features"]), requires_grad=False)

    def as_json(self) -> Json:
        """The points, as fractions of the picture's sides, and what the axes and the legend need."""
        run, dataset = self.run, self.run.dataset
        centre, scale = data.centre_and_scale(dataset.X) if run.is_standardised else (0, 1)
        rows = np.concatenate([run.test_rows, run.train_rows])  # shuffled, so an even spread of them is a fair sample
        drawn = np.linspace(0, len(rows), min(len(rows), MOST_DRAWN), endpoint=False).astype(int)
        rows = rows[drawn]
        return {
            "number": self.number,
            "rows": rows.tolist(),
            "places": ((run.points[rows] - self.low) / (self.high - self.low)).round(4).tolist(),
            "answers": (dataset.y[rows] if run.classes else self._shade(run.y[rows, 0]).round(3)).tolist(),
            "isTest": (drawn < len(run.test_rows)).tolist(),
            "counts": {"train": len(run.train_rows), "test": len(run.test_rows)},
            "classes": list(dataset.classes),
            "range": None
            if run.classes
            else [figure(end, np.ptp(dataset.y)) for end in (dataset.y.min(), dataset.y.max())],
            "axes": list(dataset.axes),
            "bounds": np.stack([self.low * scale + centre, self.high * scale + centre], axis=1).tolist(),
            "features": _heat_maps(data.features(self.grid, list(data.FEATURES))),
        }

    @np.errstate(all="ignore")
    def frame(self) -> Json:
        """The network as it is now. Gradients are those of the loss over all training points, without penalties."""
        run = self.run
        layers = run.model.layers
        flows = self._flows()
        with no_grad():
            outputs = self._outputs(run.X[run.train_rows])
            maps = [output.data for output in self._outputs(self.grid_inputs)]
            scores = {"train": self._scores(outputs[-1], run.train_rows)}
            scores["test"] = self._scores(run.model(run.X[run.test_rows]), run.test_rows)
            surface = self._surface(maps[-1])
        loss = scores["train"]["loss"]
        is_finite = all(np.isfinite(parameter.data).all() for parameter in run.model.parameters())
        return {
            "epoch": run.epoch,
            "hasDiverged": bool(len(run.train_rows)) and not (is_finite and loss is not None and loss < DIVERGED),
            **scores,
            "weights": [_listed(layer.weight.data) for layer in layers],
            "biases": [_listed(layer.bias.data) for layer in layers],  # type: ignore[union-attr]
            "gradients": [_listed(layer.weight.grad) for layer in layers],
            "flows": [_listed(flow) for flow in flows],
            "meanFlows": _listed(np.array([flow.mean() for flow in flows])),
            "biasGradients": [_listed(layer.bias.grad) for layer in layers],  # type: ignore[union-attr]
            "health": [health(output.data, run.settings["activation"]) for output in outputs[:-1]],
            "maps": [_heat_maps(activations) for activations in maps[:-1]],
            "surface": _packed(surface),
        }

    def _flows(self) -> list[Array]:
        """Give the weights their gradients, and return for each the mean over the points of |∂(a point's loss)/∂w|.

        Once a network has settled, the points' gradients cancel in every layer. Their sizes still show how much of
        the gradient reaches each one.
        """
        run, inputs, sums = self.run, [], []
        run.model.zero_grad()
        x = Value(run.X[run.train_rows], requires_grad=False)
        for layer in run.model.layers:
            inputs.append(x.data)
            sums.append(x @ layer.weight.T + layer.bias)
            x = activation_function(layer.activation)(sums[-1])
        if len(run.train_rows):
            run.loss(x, run.y[run.train_rows]).backward()
        return [abs(total.grad).T @ abs(given) for total, given in zip(sums, inputs, strict=True)]

    def _outputs(self, x: Any) -> list[Value]:
        return [x := layer(x) for layer in self.run.model.layers]

    def _scores(self, output: Value, rows: Array) -> Json:
        run = self.run
        if not len(rows):
            return {"loss": None, "accuracy": None}
        loss, accuracy = run.loss(output, run.y[rows]).item(), None
        if run.classes:
            surface = self._surface(output.data)
            guesses = surface.argmax(axis=1) if run.classes > 2 else surface[:, 0] > 0
            accuracy = float(np.mean(guesses == run.dataset.y[rows]))
        return {"loss": loss if math.isfinite(loss) else None, "accuracy": accuracy}

    def _surface(self, output: Array) -> Array:
        """Outputs on the colour scale, where -1 is a sure no, or the lowest target, and 1 the opposite."""
        run = self.run
        if not run.classes:
            return self._shade(output)
        if run.settings["loss"] == "cross_entropy":
            return 2 * nn.softmax(output).data - 1 if run.classes > 2 else np.tanh(output / 2)
        return 2 * output - 1 if run.settings["loss"] == "mse" else output

    def _shade(self, heights: Array) -> Array:
        low, high = self.run.y.min(), self.run.y.max()
        return (2 * heights.astype(float) - low - high) / (high - low or 1)


def health(activations: Array, activation: str) -> list[str]:
    """For each unit, "dead" if no point turns it on, "saturated" if most lie on its flat ends, and otherwise ""."""
    marks = np.full(activations.shape[1], "", object)
    if len(activations) and activation == "relu":
        marks[(activations <= 0).all(axis=0)] = "dead"
    if len(activations) and activation in ("tanh", "sigmoid"):
        is_flat = abs(activations if activation == "tanh" else 2 * activations - 1) > SATURATED
        marks[is_flat.mean(axis=0) >= MOSTLY_SATURATED] = "saturated"
    return marks.tolist()


def _bounds(run: Run) -> tuple[Array, Array]:
    if not run.is_standardised:
        return np.full(2, -CANVAS), np.full(2, CANVAS)
    low, high = run.points.min(axis=0, initial=-1), run.points.max(axis=0, initial=1)
    return low - 0.06 * (high - low), high + 0.06 * (high - low)


def _heat_maps(columns: Array) -> Json:
    coarse = columns.reshape(GRID, GRID, -1)[::COARSER, ::COARSER].reshape(-1, columns.shape[1])
    return _packed(coarse / np.maximum(abs(coarse).max(axis=0), 1))


def _packed(columns: Array) -> Json:
    """Square pictures with values from -1 to 1, one for each column, as signed bytes."""
    levels = np.rint(127 * np.nan_to_num(columns.T).clip(-1, 1)).astype(np.int8)
    return {"side": math.isqrt(len(columns)), "bytes": base64.b64encode(levels.tobytes()).decode()}


def _listed(array: Array) -> Any:
    return np.ma.masked_invalid(array).tolist()  # JSON has null, but no NaN
