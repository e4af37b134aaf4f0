"""What the classifier and the regressor share: checking the data, starting, and running a solver."""

from __future__ import annotations

import warnings
from contextlib import ExitStack
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from tinygrad_nn.engine import Value
from tinygrad_nn.engine.mode import recording
from tinygrad_nn.estimators import stopping
from tinygrad_nn.estimators.network import Network, initial_parameters
from tinygrad_nn.estimators.optimizers import optimizer_for
from tinygrad_nn.estimators.solvers import Descent, Samples, lbfgs
from tinygrad_nn.ops import Array

AUTO_BATCH_SIZE = 200
_ADVICE = "Raise max_iter, or scale the data."
_FORGOTTEN_BY_A_NEW_FIT = [
    "coefs_",
    "classes_",
    "_optimizer",
    "loss_curve_",
    "best_loss_",
    "validation_scores_",
    "best_validation_score_",
]


def outputs(mlp: Any, X: Any) -> Array:
    """What the fitted network's last layer gives for `X`."""
    check_is_fitted(mlp, "coefs_")
    X = validate_data(mlp, X, accept_sparse=["csr", "csc"], reset=False)
    return _network(mlp).predict(mlp.coefs_ + mlp.intercepts_, X)


@recording(True)
def fit(mlp: Any, X: Any, y: Any, sample_weight: Any) -> None:
    mlp._validate_params()
    random = check_random_state(mlp.random_state)
    with ExitStack() as on_failure:  # data that is refused must not cost the earlier fit
        on_failure.callback(setattr, mlp, "__dict__", dict(vars(mlp)))
        for name in [] if mlp.warm_start else _FORGOTTEN_BY_A_NEW_FIT:
            vars(mlp).pop(name, None)
        samples = _prepare(mlp, X, y, sample_weight, random)
        on_failure.pop_all()
    if mlp.solver == "lbfgs":
        _minimise(mlp, samples)
        return
    mlp._optimizer = optimizer_for(mlp)
    if _descend(mlp, samples, random, mlp.max_iter):
        warnings.warn(  # users filter the warning by scikit-learn's words
            f"Stochastic Optimizer: Maximum iterations ({mlp.max_iter}) reached and the optimization hasn't "
            f"converged yet. {_ADVICE}",
            ConvergenceWarning,
            stacklevel=4,
        )


@recording(True)
def partial_fit(mlp: Any, X: Any, y: Any, sample_weight: Any) -> None:
    if not hasattr(mlp, "coefs_"):
        mlp._validate_params()
    if mlp.early_stopping:
        raise ValueError("partial_fit does not support early_stopping=True: it makes one pass. Use fit.")
    random = check_random_state(mlp.random_state)
    samples = _prepare(mlp, X, y, sample_weight, random)
    if not hasattr(mlp, "_optimizer"):
        mlp._optimizer = optimizer_for(mlp)
    for parameter, array in zip(mlp._optimizer.parameters, mlp.coefs_ + mlp.intercepts_, strict=True):
        parameter.data = array  # users may have edited them
    _descend(mlp, samples, random, epochs=1)


def _network(mlp: Any) -> Network:
    alpha = Value(mlp.alpha, requires_grad=False, dtype=mlp.coefs_[0].dtype)
    return Network(mlp.activation, mlp.out_activation_, alpha)


def _prepare(mlp: Any, X: Any, y: Any, sample_weight: Any, random: np.random.RandomState) -> Samples:
    """Check the data, and give a fresh estimator its starting weights."""
    sizes, is_fresh = mlp.hidden_layer_sizes, not hasattr(mlp, "coefs_")
    hidden = list(sizes) if np.iterable(sizes) else [sizes]
    if any(width <= 0 for width in hidden):
        raise ValueError(f"hidden_layer_sizes must be > 0, got {hidden}.")
    if not is_fresh:  # users may have set the weights by hand
        given = [np.asarray(array) for array in [*mlp.coefs_, *mlp.intercepts_]]
        _store(mlp, [np.asarray(array, np.result_type(given[0], np.float32)) for array in given])
    dtype = [np.float64, np.float32] if is_fresh else mlp.coefs_[0].dtype
    is_new = is_fresh or not hasattr(mlp, "n_features_in_")
    X, y = validate_data(mlp, X, y, accept_sparse="csr", multi_output=True, dtype=dtype, reset=is_new)
    weight = _checked_weights(sample_weight, X)
    y, n_outputs, out_activation = mlp._encode(y.toarray() if hasattr(y, "toarray") else y, X.dtype)
    widths = [X.shape[1], *hidden, n_outputs]
    if is_fresh:
        _store(mlp, initial_parameters(widths, mlp.activation, X.dtype, random))
        mlp.n_iter_ = mlp.t_ = 0
    elif widths[1:] != (fitted := [len(bias) for bias in mlp.intercepts_]):
        raise ValueError(
            f"The fitted layers have the widths {fitted}, but hidden_layer_sizes and y now ask for {widths[1:]}. "
            "To start again, call fit with warm_start=False."
        )
    mlp.n_layers_, mlp.n_outputs_, mlp.out_activation_ = len(widths), n_outputs, out_activation
    mlp.n_iter_, mlp.t_ = getattr(mlp, "n_iter_", 0), getattr(mlp, "t_", 0)
    return Samples(X, y, weight)


def _checked_weights(sample_weight: Any, X: Any) -> Array:
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(X.shape[0], 1 if sample_weight is None else sample_weight)
    weight = check_array(sample_weight, ensure_2d=False, dtype=X.dtype, input_name="sample_weight")
    check_consistent_length(X, weight)
    if weight.ndim != 1 or weight.min() < 0 or not weight.any():
        raise ValueError("sample_weight needs one number for each row, with none negative and not all weights zero.")
    return weight


def _are_finite(*arrays: Array) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _store(mlp: Any, parameters: list[Array], loss: float | None = None) -> None:
    if not _are_finite(loss or 0, *parameters):
        raise ValueError(
            "Solver produced non-finite parameter weights or loss, so the last finite weights were kept. "
            "Scale the data, as StandardScaler does, or lower learning_rate_init."
        )
    mlp.coefs_, mlp.intercepts_ = parameters[: len(parameters) // 2], parameters[len(parameters) // 2 :]
    if loss is not None:
        mlp.loss_ = loss


def _minimise(mlp: Any, samples: Samples) -> None:
    options = {"maxiter": mlp.max_iter, "maxfun": mlp.max_fun, "gtol": mlp.tol}
    parameters, report = lbfgs(_network(mlp), mlp.coefs_ + mlp.intercepts_, samples, **options)
    _store(mlp, parameters, report.fun)
    mlp.n_iter_ = min(report.nit, mlp.max_iter)
    if report.status:
        message = f"lbfgs failed to converge after {mlp.n_iter_} iterations: {report.message}. {_ADVICE}"
        warnings.warn(message, ConvergenceWarning, stacklevel=5)


def _descend(mlp: Any, samples: Samples, random: np.random.RandomState, epochs: int) -> bool:
    """Run SGD or Adam. Returns whether the epochs ran out before the stopping rule was met."""
    samples, validation = _held_out(mlp, samples, random) if mlp.early_stopping else (samples, None)
    count, optimizer = len(samples.y), mlp._optimizer
    if mlp.batch_size != "auto" and mlp.batch_size > count:
        warnings.warn(f"Got `batch_size` larger than the {count} samples, so it is clipped.", stacklevel=5)
    batch_size = AUTO_BATCH_SIZE if mlp.batch_size == "auto" else int(mlp.batch_size)
    descent = Descent(_network(mlp), optimizer, samples, batch_size, expected_rows=mlp.t_ + epochs * count)
    predict = validation and descent.predictor(validation.X)
    stopping.start_curves(mlp)
    order, best, mlp.n_iter_ = np.arange(count), mlp.coefs_ + mlp.intercepts_, 0
    try:
        for _ in range(epochs):
            order = order[random.permutation(count)] if mlp.shuffle else order
            with np.errstate(all="ignore"):
                loss = descent.epoch(order)
                predicted = predict() if predict else 0
            parameters = [parameter.node.data for parameter in optimizer.parameters]
            if validation and not _are_finite(loss, predicted, *parameters):
                stopping.note_divergence(mlp, loss)
                return False
            _store(mlp, parameters, loss)
            mlp.n_iter_, mlp.t_ = mlp.n_iter_ + 1, mlp.t_ + count
            if stopping.note_progress(mlp, mlp._validation_score(predicted, validation) if predict else None):
                best = mlp.coefs_ + mlp.intercepts_
            if stopping.should_stop(mlp):
                return False
        return True
    except KeyboardInterrupt:
        warnings.warn("Training interrupted by user.", stacklevel=5)
        return False
    finally:
        optimizer.zero_grad()
        if validation:
            _store(mlp, best)


def _held_out(mlp: Any, samples: Samples, random: np.random.RandomState) -> tuple[Samples, Samples]:
    is_binary = mlp.out_activation_ == "logistic" and mlp.n_outputs_ == 1
    kept, held = train_test_split(
        np.arange(len(samples.y)),
        test_size=mlp.validation_fraction,
        random_state=random,
        stratify=samples.y[:, 0] if is_binary else None,
    )
    if len(held) < 2:
        raise ValueError("The validation set is too small to score. Raise validation_fraction, or bring more rows.")
    return samples.take(kept), samples.take(held)
