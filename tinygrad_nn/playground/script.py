"""A run as a Python script that repeats it, with every change of pace and edited weight in its turn."""

from __future__ import annotations

import inspect
import re
from typing import Any

from tinygrad_nn.playground import data, recipe
from tinygrad_nn.playground.run import OPTIMIZERS, Edit, Run, Stretch
from tinygrad_nn.playground.settings import PACE

_TEMPLATE = '''\
"""Repeats a run of the tinygrad_nn playground, up to epoch {epoch}."""

import numpy as np

import tinygrad_nn as tn
from tinygrad_nn import nn, optim
from tinygrad_nn.playground import data


{trainer}

columns = {columns!r}
{meaning}
{source}
X = data.features({points}, {features})
y = data.targets(answers, classes={classes})
rng = np.random.default_rng([{seed}, 1])
train_rows, test_rows = data.split(len(X), {test}, rng)

tn.seed({seed})
model = nn.MLP({inputs}, {sizes}, activation={activation!r})
loss = nn.{loss}
opt = optim.{optimizer}(model.parameters(), {options})
train = trainer(model, loss, opt, X[train_rows], y[train_rows], rng)

{log}

for name, rows in [("train", train_rows), ("test", test_rows)]:
    if len(rows):
        print(f"{{name}} loss {{loss(model(X[rows]), y[rows]).item():.6g}}")
'''


def script(run: Run) -> str:
    settings = run.settings
    optimizer, options = OPTIMIZERS[settings["optimizer"]]
    return _TEMPLATE.format(
        epoch=run.epoch,
        trainer=re.sub(r": (Any|int|float|np[\w.]+)| -> [^:]+", "", inspect.getsource(recipe.trainer)),  # no types
        columns=list(run.dataset.axes),
        meaning=f"classes = {list(run.dataset.classes)!r}  # `answers` holds places in this list"
        if run.classes
        else f"target = {run.dataset.target!r}",
        source=_source(run),
        points="data.standardised(points)" if run.is_standardised else "points",
        features=list(settings["features"]),
        classes=run.classes,
        seed=settings["seed"],
        test=settings["test"],
        inputs=run.X.shape[1],
        sizes=[layer.n_out for layer in run.model.layers],
        activation=settings["activation"],
        loss=run.loss_name,
        optimizer=optimizer.__name__,
        options=_keywords({"lr": settings["lr"], **options}),
        log="\n".join(map(_statement, run.log or [Stretch(0, {n: settings[n] for n in PACE})])),
    )


def _source(run: Run) -> str:
    """The lines that make `points` and `answers`."""
    settings = run.settings
    if (preset := data.PRESETS.get(settings["data"])) is None:
        return f"points = np.array({run.dataset.X.tolist()})\nanswers = np.array({run.dataset.y.tolist()})"
    module = "data" if preset.function.__module__ == data.__name__ else "tn.datasets"
    arguments = preset.arguments(settings["points"], settings["noise"], settings["seed"])
    return f"points, answers = {module}.{preset.function.__name__}({_keywords(arguments)})"


def _statement(entry: Stretch | Edit) -> str:
    if isinstance(entry, Stretch):
        return f"train(epochs={entry.epochs}, {_keywords(entry.pace)})"
    place = f"bias.data[{entry.unit}]" if entry.source is None else f"weight.data[{entry.unit}, {entry.source}]"
    return f"model.layers[{entry.layer}].{place} = {entry.value}"


def _keywords(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())
