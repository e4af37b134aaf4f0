"""Every setting, with its default and its limits. The page builds its controls from this table.

Settings arrive as text, from a URL and from the controls alike, so one parser guards both.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tinygrad_nn.playground.data import FEATURES, PRESETS

Settings = dict[str, Any]


class Refusal(ValueError):
    """A request that can't be met. Its message is for the page to show."""


def quoted(text: Any) -> str:
    return f"“{str(text)[:40]}”"


@dataclass(frozen=True)
class Number:
    label: str
    default: float
    low: float
    high: float
    is_whole: bool = False

    def parse(self, text: str) -> Any:
        number = math.nan
        with contextlib.suppress(ValueError):
            number = float(text)
        if not self.low <= number <= self.high or (self.is_whole and number % 1):
            kind = "whole number" if self.is_whole else "number"
            raise Refusal(f"{self.label} must be a {kind} from {self.low:,} to {self.high:,}, not {quoted(text)}.")
        return int(number) if self.is_whole else number


@dataclass(frozen=True)
class Choice:
    label: str
    default: str
    options: Mapping[str, str]  # name: label

    def parse(self, text: str) -> str:
        if text not in self.options:
            raise Refusal(f"{self.label} must be one of {', '.join(self.options)}, not {quoted(text)}.")
        return text


@dataclass(frozen=True)
class Several:
    """Items with commas between them."""

    label: str
    default: tuple[Any, ...]
    item: Number | Choice | Point
    least: int
    most: int

    def parse(self, text: str) -> tuple[Any, ...]:
        items = text.split(",") if text else []
        if not self.least <= len(items) <= self.most:
            raise Refusal(f"There must be from {self.least} to {self.most:,} {self.label}, not {len(items):,}.")
        return tuple(map(self.item.parse, items))


@dataclass(frozen=True)
class Point:
    """A painted point, written as x_y_colour."""

    coordinate: Number
    colour: Number

    def parse(self, text: str) -> tuple[float, float, int]:
        if len(parts := text.split("_")) != 3:
            raise Refusal(f"A painted point is written as x_y_colour, not {quoted(text)}.")
        return self.coordinate.parse(parts[0]), self.coordinate.parse(parts[1]), self.colour.parse(parts[2])


CANVAS = 2.5  # painted points lie within this distance of the origin, along each axis
LOSSES = {
    "cross_entropy": "Cross-entropy",
    "hinge": "Hinge",
    "mse": "Squared",
    "mae": "Absolute",
    "huber": "Huber",
}
LOSSES_OF_TASK = {"classification": ["cross_entropy", "hinge", "mse"], "regression": ["mse", "mae", "huber"]}
_DATA = {name: preset.label for name, preset in PRESETS.items()} | {"painted": "Painted", "own": "Your data"}
_ACTIVATIONS = {
    "tanh": "Tanh",
    "relu": "ReLU",
    "sigmoid": "Sigmoid",
    "leaky_relu": "Leaky ReLU",
    "gelu": "GELU",
    "identity": "Linear",
}
_OPTIMIZERS = {"sgd": "SGD", "momentum": "Momentum", "rmsprop": "RMSprop", "adam": "Adam"}
_FEATURE = Choice("A feature", "x1", {name: label for name, (label, _) in FEATURES.items()})
_POINT = Point(Number("A painted coordinate", 0, -CANVAS, CANVAS), Number("A colour", 0, 0, 2, is_whole=True))
_SWITCH = {"0": "off", "1": "on"}

TABLE: dict[str, Number | Choice | Several] = {
    "data": Choice("The data set", "spiral", _DATA),
    "points": Number("The number of points", 500, 20, 2000, is_whole=True),
    "noise": Number("The noise", 20, 0, 100, is_whole=True),
    "test": Number("The test share", 30, 0, 90, is_whole=True),
    "seed": Number("The seed", 0, 0, 2**32 - 1, is_whole=True),
    "features": Several("features", ("x1", "x2"), _FEATURE, 1, len(FEATURES)),
    "layers": Several("hidden layers", (8, 8, 6), Number("A layer's size", 4, 1, 12, is_whole=True), 0, 6),
    "activation": Choice("The activation", "tanh", _ACTIVATIONS),
    "loss": Choice("The loss", "cross_entropy", LOSSES),
    "optimizer": Choice("The optimizer", "adam", _OPTIMIZERS),
    "lr": Number("The learning rate", 0.003, 0, 100),
    "batch_size": Number("The batch size", 16, 1, 10_000, is_whole=True),
    "l1": Number("The L1 rate", 0.0, 0, 10),
    "l2": Number("The L2 rate", 0.0, 0, 10),
    "speed": Number("The speed", 1, 1, 100, is_whole=True),
    "edges": Choice("What the edges show", "weights", {"weights": "Weights", "gradients": "Gradients"}),
    "show_test": Choice("show_test", "1", _SWITCH),
    "discrete": Choice("discrete", "0", _SWITCH),
    "painted": Several("painted points", (), _POINT, 0, 2000),
}
DEFAULTS: Settings = {name: setting.default for name, setting in TABLE.items()}
PACE = ["lr", "batch_size", "l1", "l2"]  # these take effect from the next epoch on
VIEW = ["speed", "edges", "show_test", "discrete"]  # these leave the run alone; any other setting starts it over
WEIGHT = Number("A weight", 0, -1000, 1000)


def parse(name: str, text: Any) -> Any:
    if name not in TABLE:
        raise Refusal(f"There is no setting named {quoted(name)}. The settings are {', '.join(TABLE)}.")
    value = TABLE[name].parse(str(text))
    return tuple(feature for feature in FEATURES if feature in value) if name == "features" else value


def as_text(value: Any, separator: str = ",") -> str:
    """What `parse` reads back as the same value."""
    return separator.join(as_text(item, "_") for item in value) if isinstance(value, tuple) else str(value)
