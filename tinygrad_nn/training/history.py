"""What `fit` returns."""

from __future__ import annotations

import math
import os
from typing import Any


class History(dict[str, list[float]]):
    """A number for each epoch under "loss", "lr" and each metric's name, and with "val_" in front for validation.

    >>> history = tn.training.History(loss=[0.9, 0.5, 0.3], val_loss=[1.0, 0.6, 0.7])
    >>> history.epochs, history.best_epoch
    (3, 2)
    """

    @property
    def epochs(self) -> int:
        """How many epochs were finished."""
        return len(self.get("loss", ()))

    @property
    def best_epoch(self) -> int:
        """The epoch with the lowest validation loss, or else training loss, counted from 1. It is 0 if none has one."""
        losses = enumerate(self.get("val_loss", self.get("loss", ())), start=1)
        return min(((loss, epoch) for epoch, loss in losses if not math.isnan(loss)), default=(0, 0))[1]

    def add(self, scores: dict[str, float]) -> None:
        """Append one epoch's numbers. A name that earlier epochs lacked reads as NaN for them."""
        epochs = self.epochs
        for name in [*self, *[name for name in scores if name not in self]]:
            if name not in self:
                self[name] = [math.nan] * epochs
            self[name].append(scores.get(name, math.nan))

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """The learning curves, as a Matplotlib figure, also written to `path` if given."""
        from tinygrad_nn.plots import learning_curves

        return learning_curves(self, path)

    def __repr__(self) -> str:
        last = "".join(f", {name}={values[-1]:.4g}" for name, values in self.items() if values)
        return f"History(epochs={self.epochs}{last})"
