"""Pictures of training and of what a model has learned, drawn with Matplotlib.

Each function returns its figure, for `plt.show()` or a notebook, and writes it to `path` if given one.
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.engine import Value, no_grad
from tinygrad_nn.nn.metrics import says_yes, threshold_settings
from tinygrad_nn.nn.module import unwrapped
from tinygrad_nn.ops import Array
from tinygrad_nn.training.evaluation import predict
from tinygrad_nn.training.modes import evaluating

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.colors import ListedColormap
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("Plots need Matplotlib: pip install matplotlib") from error

__all__ = ["confusion_matrix", "decision_boundary", "learning_curves", "weights"]

PathLike = str | os.PathLike[str]
MAX_CLASSES = 2000
MAX_WRITTEN_CLASSES = 30  # beyond this, a confusion matrix has no room for its numbers
_GRID = 300
_text_as_typed: Any = plt.rc_context({"text.parse_math": False})  # a class called "$5 to $10" is no formula


@_text_as_typed
def learning_curves(history: Mapping[str, Sequence[float]], path: PathLike | None = None) -> Figure:
    """The loss and each metric of a `tn.fit` history by epoch, with the validation curve beside the training one.

    >>> figure = tn.plots.learning_curves({"loss": [0.9, 0.4, 0.2], "val_loss": [1.0, 0.6, 0.5]}, "curves.png")
    """
    names = list(dict.fromkeys(key.removeprefix("val_") for key in history if key != "lr"))
    if not names:
        raise ValueError("The history is empty. Train for at least one epoch first.")
    figure, axes = plt.subplots(1, len(names), figsize=(4.5 * len(names), 3.4), squeeze=False, layout="constrained")
    for ax, name in zip(axes.flat, names, strict=True):
        for key, label, colour in [(name, "training", "C0"), (f"val_{name}", "validation", "C1")]:
            if key in history:
                count = len(history[key])
                ax.plot(range(1, count + 1), history[key], ".-" if count < 30 else "-", color=colour, label=label)
        if name == "loss" and 0 < 20 * ax.dataLim.ymin < ax.dataLim.ymax:
            ax.set_yscale("log")
        ax.set(xlabel="epoch", ylabel=name)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.grid(alpha=0.3)
        ax.legend()
    return _finish(figure, path)


@_text_as_typed
def decision_boundary(
    model: Any, X: Any, y: Any, path: PathLike | None = None, *, threshold: float | None = None, ax: Axes | None = None
) -> Figure:
    """The points `X`, with two features each, over the regions that a module, function or estimator gives each class.

    A model with one output chooses the second class above `threshold`: by default as in `nn.accuracy`.

    >>> figure = tn.plots.decision_boundary(nn.MLP(2, [8, 2]), *tn.datasets.moons(), "moons.png")
    """
    points, y = _numbers(X).astype(float), _labels(y)
    if points.shape != (len(y), 2):
        raise ValueError(f"A decision boundary needs X of shape ({len(y)}, 2) for these labels, not {points.shape}.")
    margin = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0) / 10, 1)
    across, up = np.meshgrid(*np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, _GRID).T)
    grid = np.stack([across.ravel(), up.ravel()], axis=1)
    classes = _classes(y)
    module = unwrapped(model)
    is_module, is_estimator = isinstance(module, nn.Module), hasattr(model, "predict")
    inputs = type(X)(grid, columns=X.columns) if hasattr(X, "columns") and (is_module or is_estimator) else grid
    if is_estimator:
        chosen = model.predict(inputs)
    else:
        with evaluating(module.modules() if is_module else []), no_grad():
            settings = threshold_settings(model(Value(points[:2], requires_grad=False)), threshold)
        chosen = _chosen(predict(model, inputs), classes, settings)
    classes = np.union1d(classes, chosen)
    colours = plt.colormaps["tab10" if len(classes) <= 10 else "tab20"](np.arange(len(classes)) % 20)
    ax = ax or plt.subplots(figsize=(4.8, 4.2), layout="constrained")[1]
    ax.imshow(
        np.searchsorted(classes, chosen).reshape(across.shape),
        ListedColormap(colours),
        vmin=-0.5,
        vmax=len(classes) - 0.5,
        alpha=0.25,
        aspect="auto",
        origin="lower",
        extent=(across.min(), across.max(), up.min(), up.max()),
    )
    dots = [
        ax.scatter(points[y == label, 0], points[y == label, 1], s=20, color=colour, edgecolors="white", linewidths=0.5)
        for label, colour in zip(classes, colours, strict=True)
    ]
    ax.legend(dots, map(str, classes), title="class", fontsize="small")
    if hasattr(X, "columns"):
        ax.set(xlabel=X.columns[0], ylabel=X.columns[1])
    return _finish(ax.figure, path)


def _chosen(scores: Array, classes: Array, settings: dict[str, Any]) -> Array:
    """The class that each row of scores picks. A single score is a probability or a logit, for the second class."""
    scores = scores.reshape(len(scores), -1)
    if np.isnan(scores).any():
        raise ValueError("Some scores are NaN, and so pick no class. Train again, with a lower learning rate.")
    if scores.shape[1] == 1:
        is_second = says_yes(scores, **settings)
        scores = np.hstack([~is_second, is_second])
    numbers = np.arange(scores.shape[1])
    if len(classes) != len(numbers) and not set(classes.tolist()) <= set(numbers.tolist()):
        raise ValueError(
            f"The scores are for {len(numbers)} classes, but the labels are {classes}, so they can't be matched. "
            "Number the labels from 0 in the scores' order."
        )
    return (classes if len(classes) == len(numbers) else numbers)[scores.argmax(axis=1)]


def _predicted_labels(prediction: Any, classes: Array, threshold: float | None) -> Array:
    prediction, settings = _numbers(prediction), threshold_settings(prediction, threshold)
    is_text = _is_text(classes)
    has_rows = prediction.ndim == 2 and prediction.shape[1] > 1
    are_labels = prediction.dtype.kind != "f" or (not is_text and not (prediction % 1).any())
    if has_rows or (len(classes) == 2 and not are_labels):
        return _chosen(prediction, classes, settings)
    if _is_text(prediction) != is_text:
        raise ValueError("Either the predictions or the targets are text, but not both. Use the same labels in each.")
    return _labels(prediction)


def _is_text(labels: Array) -> bool:
    return any(isinstance(label, str | bytes) for label in labels.flat[:1])


@_text_as_typed
def confusion_matrix(
    prediction: Any,
    target: Any,
    path: PathLike | None = None,
    *,
    names: Any = None,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """How often each true class (a row) was taken for each class (a column). `names[k]` is what to call class k.

    Either argument holds a label for each example, or a row with a score for each class, in the labels' sorted order.
    With two classes, the prediction may also be one score for each example, read by `threshold` as in `nn.accuracy`.

    >>> figure = tn.plots.confusion_matrix([0, 1, 1], [0, 1, 0], "confusion.png", names=["cat", "dog"])
    """
    target = _labels(target)
    prediction = _predicted_labels(prediction, _classes(target), threshold)
    if prediction.shape != target.shape:
        raise ValueError(f"There are {len(prediction)} predictions for {len(target)} targets. Pass one for each.")
    classes = _classes(np.concatenate([prediction, target]))
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (np.searchsorted(classes, target), np.searchsorted(classes, prediction)), 1)
    side = min(3 + 0.22 * len(classes), 10)
    ax = ax or plt.subplots(figsize=(side, side), layout="constrained")[1]
    ax.imshow(np.sqrt(counts), "Blues", vmin=0)  # the root keeps a few mistakes visible beside many successes
    ax.set(xlabel="predicted", ylabel="true", title=f"{np.trace(counts) / counts.sum():.1%} right")
    if len(classes) <= MAX_WRITTEN_CLASSES:
        labels = _named(classes.tolist(), names)
        ax.set_xticks(range(len(classes)), labels, rotation=90 if max(map(len, labels)) > 4 else 0)
        ax.set_yticks(range(len(classes)), labels)
        for row, column in np.argwhere(counts):
            colour = "white" if counts[row, column] > counts.max() / 3 else "black"
            ax.text(column, row, counts[row, column], color=colour, ha="center", va="center", fontsize="small")
    return _finish(ax.figure, path)


def _named(classes: list[Any], names: Any) -> list[str]:
    try:
        return [str(label if names is None else names[label]) for label in classes]
    except (LookupError, TypeError) as error:
        raise ValueError(f"names must have an entry for each of the classes {classes}. A dict can.") from error


def weights(
    layer: Any, path: PathLike | None = None, *, shape: tuple[int, int] | None = None, ax: Axes | None = None
) -> Figure:
    """The weights of each unit of a layer, or each row of an array, as an image: red is positive and blue negative.

    A dense layer's images are square unless given a `shape`. A convolution has an image for each pair of channels.

    >>> figure = tn.plots.weights(nn.Layer(64, 10), "weights.png")
    """
    if isinstance(layer, nn.Module) and not hasattr(layer, "weight"):
        raise TypeError(f"This {type(layer).__name__} has no weight of its own. Pass a layer: model.layers[0].")
    images = np.atleast_2d(_numbers(getattr(layer, "weight", layer))).astype(float)
    if images.ndim == 2:
        width = images.shape[1]
        shape = shape or (math.isqrt(width), math.isqrt(width))
        if math.prod(shape) != width:
            raise ValueError(f"{width} weights don't fill an image of shape {shape}. Pass shape=(rows, columns).")
        images = images.reshape(-1, *shape)
    images = images.reshape(-1, *images.shape[-2:])
    columns = math.ceil(math.sqrt(len(images)))
    rows = math.ceil(len(images) / columns)
    tiles = np.pad(images, [(0, rows * columns - len(images)), (0, 1), (0, 1)], constant_values=np.nan)
    mosaic = tiles.reshape(rows, columns, *tiles.shape[1:]).swapaxes(1, 2).reshape(rows * tiles.shape[1], -1)
    limit = np.abs(images[np.isfinite(images)]).max(initial=0) or 1
    ax = ax or plt.subplots(figsize=(5.2, 4.4), layout="constrained")[1]
    image = ax.imshow(mosaic[:-1, :-1], "RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    ax.set_axis_off()
    return _finish(ax.figure, path)


@no_grad
def _numbers(data: Any) -> Array:
    return np.asarray(data)


def _labels(data: Any) -> Array:
    """A label for each example, from labels, a column of them, or rows of scores."""
    array = _numbers(data)
    labels = array.argmax(axis=1) if array.ndim == 2 and array.shape[1] > 1 else array.ravel()
    if labels.dtype.kind != "f":
        return labels
    if (labels != labels.round()).any():
        raise ValueError("Classes can't be fractions. For one score per example, pass `logit > 0` or `p > 0.5`.")
    return labels.astype(int)


def _classes(labels: Array) -> Array:
    classes = np.unique(labels)
    if not 0 < len(classes) <= MAX_CLASSES:
        raise ValueError(f"A picture shows 1 to {MAX_CLASSES} classes, but these labels have {len(classes)}.")
    return classes


def _finish(figure: Any, path: PathLike | None) -> Figure:
    figure = figure.figure  # the whole, if the caller's axes are in a subfigure
    if path is not None:
        path = Path(path).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
        plt.close(figure)  # or pyplot would keep every figure of a long run
    return figure
