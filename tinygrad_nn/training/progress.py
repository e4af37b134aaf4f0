"""How far a `fit` has come: its history and its best state so far, and the checkpoint that holds both."""

from __future__ import annotations

import math

from tinygrad_nn.training import checkpoints
from tinygrad_nn.training.checkpoints import PathLike
from tinygrad_nn.training.history import History
from tinygrad_nn.training.state import Learner, State


class Progress:
    """With a `patience`, it keeps the state that had the lowest validation loss."""

    def __init__(self, learner: Learner, patience: int | None) -> None:
        self.learner, self.patience = learner, patience
        self.history = History()
        self.best: State | None = None
        self.best_epoch = 0

    def record(self, scores: dict[str, float]) -> None:
        lowest = self.history["val_loss"][self.best_epoch - 1] if self.best else math.inf
        self.history.add(scores)
        if self.patience and scores["val_loss"] < lowest:
            self.best, self.best_epoch = self.learner.state(), self.history.epochs

    @property
    def has_stalled(self) -> bool:
        return self.patience is not None and self.history.epochs - self.best_epoch >= self.patience

    def restore_best(self) -> None:
        if self.best:
            self.learner.restore(self.best)

    def save(self, path: PathLike) -> None:
        """`tn.load` finds what `fit` would leave if it ended now. The latest state, if that is another, lies aside."""
        latest = self.learner.state()
        notes = {"history": self.history, "best_epoch": self.best_epoch, "latest": latest if self.best else None}
        modules = checkpoints.module_notes(self.learner.model)
        checkpoints.write(path, {**(self.best or latest), "modules": modules, "fit": notes})

    def resume(self, path: PathLike) -> None:
        with checkpoints.loading(path):
            state = checkpoints.read(path)
            if "fit" not in state:
                raise ValueError("It has no history, for fit did not write it. Use tn.load, then fit without resume.")
            notes = state.pop("fit")
            history, best_epoch, latest = History(notes["history"]), int(notes["best_epoch"]), notes["latest"]
            state = self.learner.aligned(state)
            checkpoints.adopt(self.learner, state | (latest or {}))
        self.history = history
        self.best, self.best_epoch = (state, best_epoch) if latest and self.patience else (None, 0)
        if not self.best and self.patience:  # early stopping is new to this run, so it counts from here
            self.best_epoch = history.epochs
