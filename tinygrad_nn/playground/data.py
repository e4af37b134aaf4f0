"""The data sets on offer, and how points become a network's inputs. Exported scripts import from here too.

Every data set is standardised first, so the same learning rates and features suit data of any scale.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygrad_nn import datasets
from tinygrad_nn.ops import Array

FEATURES: dict[str, tuple[str, Callable[[Array, Array], Array]]] = {  # name: (label, formula)
    "x1": ("x₁", lambda x1, x2: x1),
    "x2": ("x₂", lambda x1, x2: x2),
    "x1x1": ("x₁²", lambda x1, x2: x1 * x1),
    "x2x2": ("x₂²", lambda x1, x2: x2 * x2),
    "x1x2": ("x₁x₂", lambda x1, x2: x1 * x2),
    "sin1": ("sin πx₁", lambda x1, x2: np.sin(np.pi * x1)),
    "sin2": ("sin πx₂", lambda x1, x2: np.sin(np.pi * x2)),
}


@dataclass(frozen=True)
class Dataset:
    """Points `X` with two columns. `y` holds indices into `classes`, or numbers to predict if there are no classes."""

    X: Array
    y: Array
    classes: Sequence[str]
    axes: Sequence[str] = ("x₁", "x₂")
    target: str = "target"


@dataclass(frozen=True)
class Preset:
    """A generated data set. `most_noise` is the noise that `function` gets when the setting is at 100."""

    label: str
    function: Callable[..., tuple[Array, Array]]
    classes: int
    most_noise: float
    options: dict[str, Any] = field(default_factory=dict)

    def arguments(self, n: int, noise: int, seed: int) -> dict[str, Any]:
        return {"n": n, "noise": round(self.most_noise * noise / 100, 6), "seed": seed, **self.options}

    def generate(self, n: int, noise: int, seed: int) -> Dataset:
        return Dataset(*self.function(**self.arguments(n, noise, seed)), [str(k) for k in range(self.classes)])


def blobs(n: int, *, noise: float, seed: int) -> tuple[Array, Array]:
    """Two round clouds, which a line can part."""
    y = np.arange(n) % 2
    return np.random.default_rng(seed).normal(2 * y[:, None] - 1, 0.35 + noise, (n, 2)), y


def plane(n: int, *, noise: float, seed: int) -> tuple[Array, Array]:
    """A slope, to regress on."""
    return _heights(n, noise, seed, lambda x1, x2: (x1 + x2) / 2)


def hills(n: int, *, noise: float, seed: int) -> tuple[Array, Array]:
    """Three hills and three hollows, to regress on."""
    return _heights(n, noise, seed, lambda x1, x2: np.cos(1.5 * np.pi * x1) * np.sin(np.pi * x2))


def _heights(n: int, noise: float, seed: int, height: Callable[[Array, Array], Array]) -> tuple[Array, Array]:
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 2))
    return X, height(*X.T) + rng.normal(0, noise, n)


PRESETS = {
    "circles": Preset("Circles", datasets.circles, 2, 0.35),
    "xor": Preset("Exclusive or", datasets.xor, 2, 1.2),
    "blobs": Preset("Blobs", blobs, 2, 1.0),
    "moons": Preset("Moons", datasets.moons, 2, 0.45),
    "spiral": Preset("Spiral", datasets.spirals, 2, 0.15),
    "spiral3": Preset("Three spirals", datasets.spirals, 3, 0.1, {"classes": 3}),
    "plane": Preset("Plane", plane, 0, 0.5),
    "hills": Preset("Hills", hills, 0, 0.5),
}


def painted(points: Sequence[tuple[float, float, int]]) -> Dataset:
    table = np.reshape(np.array(points, float), (-1, 3))
    y = table[:, 2].astype(int)
    return Dataset(table[:, :2], y, [str(k) for k in range(y.max(initial=1) + 1)])


def centre_and_scale(columns: Array) -> tuple[Array, Array]:
    """Each column's mean and standard deviation. A constant column has scale 1."""
    columns = np.array(columns, float, order="C")  # the order of a sum decides its last bit
    return columns.mean(axis=0), np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), 1)


def standardised(columns: Array) -> Array:
    centre, scale = centre_and_scale(columns)
    return (columns - centre) / scale


def features(points: Array, names: Sequence[str]) -> Array:
    """A column for each of the named `FEATURES`."""
    return np.stack([FEATURES[name][1](*points.T) for name in names], axis=1).astype(np.float32)


def targets(y: Array, classes: int) -> Array:
    """A column for each output: the standardised number, 0 or 1 for two classes, and one-hot rows for more."""
    columns = np.eye(classes)[y] if classes > 2 else (y if classes else standardised(y))[:, None]
    return columns.astype(np.float32)


def split(n: int, test_percent: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows to train on, of which there is at least one, and those to test on."""
    rows, held_out = rng.permutation(n), n * test_percent // 100
    return rows[held_out:], rows[:held_out]
