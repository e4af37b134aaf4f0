"""scikit-learn's rule for when to stop, which keeps its counts and best scores in the estimator's attributes."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

LOWEST_ADAPTIVE_RATE = 1e-6


def start_curves(mlp: Any) -> None:
    """A warm start carries its curves on, unless it has switched early stopping on or off."""
    if not hasattr(mlp, "loss_curve_"):
        mlp.loss_curve_ = []
    elif mlp.early_stopping == (mlp.best_loss_ is None):
        return
    mlp._no_improvement_count = 0
    mlp.best_loss_, mlp.validation_scores_, mlp.best_validation_score_ = (
        (None, [], -np.inf) if mlp.early_stopping else (np.inf, None, None)
    )


def note_progress(mlp: Any, score: float | None) -> bool:
    """Book an epoch and its validation score, if any. Returns whether it is the best so far."""
    mlp.loss_curve_.append(mlp.loss_)
    _say(mlp, f"Iteration {mlp.n_iter_}, loss = {mlp.loss_:.8f}")
    if score is not None:
        mlp.validation_scores_.append(score)
        _say(mlp, f"Validation score: {score:f}")
        has_gained, is_best = score >= mlp.best_validation_score_ + mlp.tol, score > mlp.best_validation_score_
        mlp.best_validation_score_ = max(mlp.best_validation_score_, score)
    else:
        has_gained, is_best = mlp.loss_ <= mlp.best_loss_ - mlp.tol, mlp.loss_ < mlp.best_loss_
        mlp.best_loss_ = min(mlp.best_loss_, mlp.loss_)
    mlp._no_improvement_count = 0 if has_gained else mlp._no_improvement_count + 1
    return bool(is_best)


def note_divergence(mlp: Any, loss: float) -> None:
    """Book an epoch that left nothing to score. Early stopping has the best weights to go back to."""
    mlp.n_iter_, mlp.loss_ = mlp.n_iter_ + 1, loss
    mlp.loss_curve_.append(loss)
    mlp.validation_scores_.append(np.nan)
    warnings.warn(
        f"Training diverged in epoch {mlp.n_iter_}, so the best weights from before it were kept. Scale the data, as "
        "StandardScaler does, or lower learning_rate_init.",
        ConvergenceWarning,
        stacklevel=6,
    )


def should_stop(mlp: Any) -> bool:
    """Set SGD's rate for the next epoch, and say whether there should be none."""
    optimizer, policy = mlp._optimizer, mlp.learning_rate if mlp.solver == "sgd" else "constant"
    if policy == "invscaling":
        optimizer.lr = mlp.learning_rate_init / (mlp.t_ + 1) ** mlp.power_t
    if mlp._no_improvement_count <= mlp.n_iter_no_change:
        return False
    stalled = f"No gain of tol={mlp.tol:g} in more than {mlp.n_iter_no_change} epochs."
    if policy != "adaptive" or optimizer.lr <= LOWEST_ADAPTIVE_RATE:
        _say(mlp, f"{stalled} Stopping.")
        return True
    optimizer.lr, mlp._no_improvement_count = optimizer.lr / 5, 0
    _say(mlp, f"{stalled} The learning rate is now {optimizer.lr:g}.")
    return False


def _say(mlp: Any, message: str) -> None:
    if mlp.verbose:
        print(message)
