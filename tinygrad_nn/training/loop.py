"""`fit`: the loop over epochs. `steps` has what happens inside one."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tinygrad_nn import nn, optim
from tinygrad_nn.compiler import jit
from tinygrad_nn.engine import no_grad
from tinygrad_nn.engine.mode import recording
from tinygrad_nn.nn.arguments import count
from tinygrad_nn.nn.module import unwrapped
from tinygrad_nn.training import modes
from tinygrad_nn.training.bar import Bar
from tinygrad_nn.training.checkpoints import PathLike, import_safetensors
from tinygrad_nn.training.history import History
from tinygrad_nn.training.objective import Objective
from tinygrad_nn.training.progress import Progress
from tinygrad_nn.training.scores import named_metrics, scoring_function
from tinygrad_nn.training.sources import Source, sources
from tinygrad_nn.training.state import Learner
from tinygrad_nn.training.steps import Stepper
from tinygrad_nn.training.tallies import Tallies


@recording(True)
def fit(
    model: nn.Module,
    X: Any,
    y: Any = None,
    loss: Callable[..., Any] | str | None = None,
    optimizer: optim.Optimizer | None = None,
    *,
    epochs: int = 10,
    batch_size: int | Literal["auto"] | None = "auto",
    accumulate: int = 1,
    shuffle: bool = True,
    sample_weight: Any = None,
    validation: Any = None,
    metrics: Any = (),
    l2: float = 0.0,
    max_grad_norm: float | None = None,
    schedule: optim.Schedule | None = None,
    schedule_every: Literal["auto", "epoch", "batch"] = "auto",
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
        X: An array, list or DataFrame with a row for each example, or a tuple or dict of several such inputs.
            Or, with no `y`, an iterable of `(x, y)` batches, or a function that returns one.
        y: The target of each row.
        loss: A function of `(prediction, target)`, or the name of one in `nn`.
        optimizer: Adam with its defaults, unless given.
        epochs: How many times to go through the data.
        batch_size: The rows in a step, or None for all. "auto" is 32, or all for `LBFGS`.
        accumulate: How many batches add up their gradients for each step.
        shuffle: Whether each epoch takes the rows in a new order.
        sample_weight: A weight for each row, passed on to the loss and the metrics.
        validation: `(X, y)` or batches to score after each epoch, or the share of the rows to hold out for that.
        metrics: More functions or names to score after each epoch, as a list or a dict.
        l2: Adds `nn.l2_penalty(model, l2)` to what is minimised.
        max_grad_norm: Clips each step's gradient to this norm.
        schedule: Sets the learning rate.
        schedule_every: When the schedule is stepped. "auto" is after each epoch, or each batch for `OneCycleLR`.
        patience: Stops after this many epochs without a lower validation loss, and goes back to the best epoch.
        checkpoint: A file to save to after every `checkpoint_every` epochs, and after the last.
        checkpoint_every: See `checkpoint`.
        resume: Goes on from `checkpoint`, if that exists, until there have been `epochs` in all.
        callback: Called with the history after each epoch. It returns True to stop.
        progress: Whether to show a progress bar, or in a log a line now and then.

    >>> X, y = tn.datasets.moons(seed=0)
    >>> history = tn.fit(nn.MLP(2, [16, 2]), X, y, nn.cross_entropy, epochs=5, metrics=["accuracy"], progress=False)
    >>> history.epochs, list(history)
    (5, ['loss', 'accuracy', 'lr'])
    """
    if loss is None or callable(y):
        raise TypeError("fit needs a loss: fit(model, X, y, nn.mse), or with batches fit(model, batches, loss=nn.mse).")
    model = unwrapped(model)
    if optimizer is None and isinstance(model, nn.Module):
        optimizer = getattr(schedule, "optimizer", None) or optim.Adam(model.parameters())
    learner = Learner(model, optimizer, schedule)
    epochs, checkpoint_every = count("epochs", epochs, least=0), count("checkpoint_every", checkpoint_every)
    if patience is not None and count("patience", patience) and validation is None:
        raise ValueError("patience watches the validation loss. Pass validation=(X, y), or a share such as 0.2.")
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise TypeError(f"checkpoint is the path of a file, such as 'run.safetensors', not {checkpoint!r}.")
    if checkpoint is not None:
        import_safetensors()  # fail now, and not after the epochs that the first checkpoint would have kept
    if resume and checkpoint is None:
        raise ValueError("resume=True needs a file to go on from. Pass checkpoint='run.safetensors'.")
    if isinstance(schedule, optim.ReduceLROnPlateau) and schedule.mode != "min":
        raise ValueError("fit gives ReduceLROnPlateau a loss, so use mode='min', or step it in a callback instead.")
    if count("accumulate", accumulate) > 1 and isinstance(optimizer, optim.LBFGS):
        raise ValueError("LBFGS searches on one batch at a time. Leave accumulate out, or use a larger batch_size.")
    if y is None and batch_size != "auto":
        raise ValueError("batch_size cuts X and y into batches, but there is no y. Leave it out, or pass y.")
    if batch_size == "auto":
        batch_size = None if isinstance(optimizer, optim.LBFGS) else 32
    is_by_batch = _is_stepped_by_batch(schedule, schedule_every)

    loss, metrics = scoring_function(loss), named_metrics(metrics)
    objective, held = Objective(learner, loss, l2, max_grad_norm), modes.held_in_evaluation(model)
    objective.keeps_output = y is None and bool(metrics)  # a second pass over the user's batches may be dear
    run = Progress(learner, patience)
    if resume and checkpoint and Path(checkpoint).expanduser().exists():
        run.resume(checkpoint)  # first, for it may bring the order of the columns
    training, held_out = sources(model, X, y, sample_weight, validation, batch_size, shuffle)
    stepper = Stepper(learner, objective, training, accumulate, schedule if is_by_batch else None)
    history, forward = run.history, jit(objective.forward)

    bar = Bar(progress, epochs, history.epochs, training.length)
    try:
        is_stopped = run.has_stalled
        modes.start_training(model, held)
        while history.epochs < epochs and not is_stopped:
            if not model.training:
                modes.start_training(model, held)
            lr = objective.optimizer.param_groups[0]["lr"]
            tallies = Tallies(loss, metrics, with_loss=False) if objective.keeps_output else None
            scores = {"loss": stepper.epoch(history, bar.tick, tallies)}
            if metrics or held_out or callback or checkpoint:
                modes.stop_training(model)
            if tallies:
                scores |= tallies.scores()
            elif metrics:
                scores |= _scores(forward, training, Tallies(loss, metrics, with_loss=False))
            if held_out:
                found = _scores(forward, held_out, Tallies(loss, metrics, with_loss=True))
                scores |= {f"val_{name}": score for name, score in found.items()}
            if not is_by_batch:
                _advance(schedule, scores)
            run.record(scores | {"lr": lr})
            bar.show(history.epochs, scores)

            if callback:
                held, answer = _call_back(callback, history, model, held)
                is_stopped = answer is True or answer is np.True_
                stepper.look_again()
            is_stopped |= run.has_stalled
            if checkpoint and (is_stopped or history.epochs == epochs or history.epochs % checkpoint_every == 0):
                run.save(checkpoint)
    finally:  # after Ctrl-C or an error too
        run.restore_best()
        modes.stop_training(model)
        bar.close()
    return history


def _is_stepped_by_batch(schedule: optim.Schedule | None, every: str) -> bool:
    if every not in ("auto", "epoch", "batch"):
        raise ValueError(f"schedule_every is 'auto', 'epoch' or 'batch', not {every!r}.")
    if every == "batch" and isinstance(schedule, optim.ReduceLROnPlateau):
        raise ValueError("ReduceLROnPlateau watches the loss of whole epochs. Leave schedule_every out.")
    return every == "batch" or (every == "auto" and isinstance(schedule, optim.OneCycleLR))


def _advance(schedule: optim.Schedule | None, scores: dict[str, float]) -> None:
    if isinstance(schedule, optim.ReduceLROnPlateau):
        schedule.step(scores.get("val_loss", scores["loss"]))
    elif schedule:
        schedule.step()


def _scores(forward: Callable[[Any], Any], source: Source, tallies: Tallies) -> dict[str, float]:
    with no_grad():
        for batch in source.for_scoring():
            if batch.weight:
                tallies.add(forward(batch.inputs()), batch)
    return tallies.scores()


def _call_back(
    callback: Callable[[History], Any], history: History, model: nn.Module, held: list[nn.Module]
) -> tuple[list[nn.Module], Any]:
    """The modules that stay in evaluation mode after the callback, which may freeze or thaw some, and its answer."""
    before = modes.held_in_evaluation(model)
    answer = callback(history)
    after = modes.held_in_evaluation(model)
    return held if list(map(id, before)) == list(map(id, after)) else after, answer
