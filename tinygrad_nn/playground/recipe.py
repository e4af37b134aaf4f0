"""The training loop. An exported script holds a copy of this very source, so the two cannot drift apart."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tinygrad_nn as tn


def trainer(model: Any, loss: Any, opt: Any, X: Any, y: Any, rng: np.random.Generator) -> Callable[..., None]:
    """A function that trains `model` for some more epochs."""
    weights = [layer.weight for layer in model.layers]
    compiled = {}  # one for each batch size

    def step(x: Any, target: Any, l1: float, l2: float) -> None:
        opt.zero_grad()
        penalty = sum(l1 * abs(w).sum() + l2 * (w * w).sum() for w in weights)
        (loss(model(x), target) + penalty).backward()
        opt.step()

    def train(epochs: int, lr: float, batch_size: int, l1: float, l2: float) -> None:
        opt.lr = lr
        if batch_size not in compiled:
            compiled[batch_size] = tn.jit(step, trace_once=True)
        for _ in range(epochs):
            for rows in np.split(rng.permutation(len(X)), range(batch_size, len(X), batch_size)):
                compiled[batch_size](X[rows], y[rows], l1, l2)

    return train
