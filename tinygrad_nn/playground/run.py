"""One network learning one data set. It draws only on its own seed, and logs all that is done to it for the script."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tinygrad_nn import Value, nn, optim
from tinygrad_nn.nn.random import seed_thread
from tinygrad_nn.playground import data
from tinygrad_nn.playground.recipe import trainer
from tinygrad_nn.playground.settings import Settings

OPTIMIZERS: dict[str, tuple[Any, dict[str, float]]] = {
    "sgd": (optim.SGD, {}),
    "momentum": (optim.SGD, {"momentum": 0.9}),
    "rmsprop": (optim.RMSprop, {}),
    "adam": (optim.Adam, {}),
}


@dataclass
class Stretch:
    """Epochs in a row with the same learning rate, batch size and penalties."""

    epochs: int
    pace: Settings


@dataclass
class Edit:
    """A weight, or a bias if there is no `source`, that the user has set."""

    layer: int
    unit: int
    source: int | None
    value: float


class Run:
    def __init__(self, settings: Settings, dataset: data.Dataset) -> None:
        self.settings, self.dataset = settings, dataset
        self.classes = len(dataset.classes)
        self.is_standardised = settings["data"] != "painted"  # or each stroke would move the earlier ones
        self.points = data.standardised(dataset.X) if self.is_standardised else dataset.X
        self.X, self.y = data.features(self.points, settings["features"]), data.targets(dataset.y, self.classes)
        rng = np.random.default_rng([settings["seed"], 1])  # not the stream that placed the points
        self.train_rows, self.test_rows = data.split(len(self.X), settings["test"], rng)

        seed_thread(settings["seed"])  # the server's worker, so that no other tab or thread of the user's is touched
        self.model = nn.MLP(self.X.shape[1], [*settings["layers"], self.y.shape[1]], settings["activation"])
        is_binary = settings["loss"] == "cross_entropy" and self.classes == 2
        self.loss_name = "binary_cross_entropy_with_logits" if is_binary else settings["loss"]
        self.loss = getattr(nn, self.loss_name)
        optimizer, options = OPTIMIZERS[settings["optimizer"]]
        opt = optimizer(self.model.parameters(), lr=settings["lr"], **options)
        self._train = trainer(self.model, self.loss, opt, self.X[self.train_rows], self.y[self.train_rows], rng)
        self.epoch = 0
        self.log: list[Stretch | Edit] = []

    @np.errstate(all="ignore")  # the page reports a divergence
    def train_epoch(self, pace: Settings) -> None:
        self._train(1, **pace)
        self.epoch += 1
        if self.log and isinstance(last := self.log[-1], Stretch) and last.pace == pace:
            last.epochs += 1
        else:
            self.log.append(Stretch(1, pace))

    def edit(self, edit: Edit) -> None:
        layer = self.model.layers[edit.layer]
        if edit.source is None:
            layer.bias.data[edit.unit] = edit.value  # type: ignore[union-attr]
        else:
            layer.weight.data[edit.unit, edit.source] = edit.value
        if self.log and isinstance(last := self.log[-1], Edit) and replace(last, value=edit.value) == edit:
            self.log.pop()
        self.log.append(edit)

    def sample_loss(self, row: int) -> Value:
        """The labelled graph of one point's loss."""
        output = Value(self.X[row : row + 1], label="x", requires_grad=False)
        for number, layer in enumerate(self.model.layers, 1):
            layer.weight.label, layer.bias.label = f"W{number}", f"b{number}"  # type: ignore[union-attr]
            output = layer(output)
            output.label = "output" if layer is self.model.layers[-1] else f"h{number}"
        loss = self.loss(output, Value(self.y[row : row + 1], label="target", requires_grad=False))
        loss.label = "loss"
        return loss
