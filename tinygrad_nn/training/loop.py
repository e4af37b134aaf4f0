"""`fit`: the loop over epochs. `steps` has what happens inside one."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from tqdm import tqdm

from tinygrad_nn import nn, optim
from tinygrad_nn.engine.mode import recording
from tinygrad_nn.nn.arguments import count
from tinygrad_nn.training.batches import Batches
from tinygrad_nn.training.checkpoints import PathLike
from tinygrad_nn.training.data import split
from tinygrad_nn.training.evaluation import Scorer, named_metrics, scoring_function
from tinygrad_nn.training.history import History
from tinygrad_nn.training.objective import Objective
from tinygrad_nn.training.progress import Progress
from tinygrad_nn.training.state import Learner
from tinygrad_nn.training.steps import Stepper

_BAR = "{desc}{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


@recording(True)
def fit(
    model: nn.Module,
    X: Any,
    y: Any,
    loss: Callable[..., Any] | str,
    optimizer: optim.Optimizer | None = None,
    *,
    epochs: int = 10,
    batch_size: int | Literal["auto"] | None = "auto",
    shuffle: bool = True,
    sample_weight: Any = None,
    validation: Any = None,
    metrics: Any = (),
    l2: float = 0.0,
    max_grad_norm: float | None = None,
    schedule: optim.Schedule | None = None,
    patience: int | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_every: int = 1,
    resume: bool = False,
    callback: Callable[[History], Any] | None = None,
    progress: bool = True,
) -> History:
    """Train `model` so that `loss(model(X), y)` falls, and leave it in evaluation mode.

    Args:
        model: Any module.
        X: An array, list or DataFrame with a row for each example.
        y: The target of each row.
        loss: A function of `(prediction, target)`, or the name of one in `nn`.
        optimizer: Adam with its defaults, unless given.
        epochs: How many times to go through the data.
        batch_size: The rows in a step, or None for all. "auto" is 32, or all for `LBFGS`.
        shuffle: Whether each epoch takes the rows in a new order.
        sample_weight: A weight for each row, passed on to the loss and the metrics.
        validation: `(X, y)` to score after each epoch, or the share of the rows to hold out for that.
        metrics: More functions or names to score after each epoch, as a list or a dict.
        l2: Adds `nn.l2_penalty(model, l2)` to what is minimised.
        max_grad_norm: Clips each step's gradient to this norm.
        schedule: Stepped after each epoch.
        patience: Stops after this many epochs without a lower validation loss, and goes back to the best epoch.
        checkpoint: A file to save to after every `checkpoint_every` epochs, and after the last.
        checkpoint_every: See `checkpoint`.
        resume: Goes on from `checkpoint`, if that exists, until there have been `epochs` in all.
        callback: Called with the history after each epoch. It returns True to stop.
        progress: Whether to show a progress bar.

    >>> X, y = tn.datasets.moons(seed=0)
    >>> history = tn.fit(nn.MLP(2, [16, 2]), X, y, nn.cross_entropy, epochs=5, metrics=["accuracy"], progress=False)
    >>> history.epochs, list(history)
    (5, ['loss', 'accuracy', 'lr'])
    """
    if optimizer is None and isinstance(model, nn.Module):
        optimizer = getattr(schedule, "optimizer", None) or optim.Adam(model.parameters())
    learner = Learner(model, optimizer, schedule)
    epochs, checkpoint_every = count("epochs", epochs, least=0), count("checkpoint_every", checkpoint_every)
    if patience is not None and count("patience", patience) and validation is None:
        raise ValueError("patience watches the validation loss. Pass validation=(X, y), or a share such as 0.2.")
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise TypeError(f"checkpoint is the path of a file, such as 'run.safetensors', not {checkpoint!r}.")
    if resume and checkpoint is None:
        raise ValueError("resume=True needs a file to go on from. Pass checkpoint='run.safetensors'.")
    if isinstance(schedule, optim.ReduceLROnPlateau) and schedule.mode != "min":
        raise ValueError("fit gives ReduceLROnPlateau a loss, so use mode='min', or step it in a callback instead.")
    if batch_size == "auto":
        batch_size = None if isinstance(optimizer, optim.LBFGS) else 32

    loss, metrics = scoring_function(loss), named_metrics(metrics)
    training, held_out = split(X, y, sample_weight, validation)
    batches = Batches(training, batch_size, shuffle, model)
    objective = Objective(learner, loss, l2, max_grad_norm)
    stepper = Stepper(learner, objective, training)
    scorers = {"": Scorer(model, training, None, metrics)} if metrics else {}
    scorers |= {"val_": Scorer(model, held_out, loss, metrics)} if held_out else {}
    run = Progress(learner, patience)
    if resume and checkpoint and Path(checkpoint).expanduser().exists():
        run.resume(checkpoint)
    history = run.history

    total, done = epochs * len(batches), min(history.epochs, epochs) * len(batches)
    bar = tqdm(total=total, initial=done, bar_format=_BAR, disable=not progress)
    try:
        is_stopped = run.has_stalled
        model.train()
        while history.epochs < epochs and not is_stopped:
            if not model.training:
                model.train()
            scores = {"loss": stepper.epoch(batches.draw(), history, bar.update)}
            if scorers or callback:
                model.eval()
            for prefix, scorer in scorers.items():
                scores |= {prefix + name: score for name, score in scorer.scores().items()}
            lr = objective.optimizer.param_groups[0]["lr"]
            _advance(schedule, scores)
            run.record(scores | {"lr": lr})
            if progress:
                bar.set_description(f"epoch {history.epochs}/{epochs}", refresh=False)
                bar.set_postfix(scores, refresh=False)

            if callback:
                answer = callback(history)
                is_stopped = answer is True or answer is np.True_
                stepper.look_again()
            is_stopped |= run.has_stalled
            if checkpoint and (is_stopped or history.epochs == epochs or history.epochs % checkpoint_every == 0):
                run.save(checkpoint)
    finally:  # after Ctrl-C or an error too
        run.restore_best()
        model.eval()
        bar.close()
    return history


def _advance(schedule: optim.Schedule | None, scores: dict[str, float]) -> None:
    if isinstance(schedule, optim.ReduceLROnPlateau):
        schedule.step(scores.get("val_loss", scores["loss"]))
    elif schedule:
        schedule.step()
