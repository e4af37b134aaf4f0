"""The two estimators. They inherit scikit-learn's parameters, defaults and tags, and replace what computes."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn import metrics, neural_network
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from tinygrad_nn.estimators import fitting
from tinygrad_nn.estimators.solvers import Samples
from tinygrad_nn.ops import Array

Encoded = tuple[Array, int, str]  # the targets as the loss takes them, the number of outputs, and their activation


def _takes_steps(mlp: Any) -> bool:
    if mlp.solver == "lbfgs":
        raise AttributeError("partial_fit needs a solver that takes steps. Use solver='adam' or 'sgd'.")
    return True


def _without_lone_column(y: Array) -> Array:
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


class MLPClassifier(neural_network.MLPClassifier):
    """A multi-layer perceptron for classes, with the parameters and fitted attributes of scikit-learn's.

    >>> X, y = tn.datasets.xor(seed=0)
    >>> classifier = tn.estimators.MLPClassifier((8,), solver="lbfgs", random_state=0)
    >>> classifier.fit(X, np.where(y, "odd", "even")).predict([[1, 1], [1, -1]]).tolist()
    ['even', 'odd']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from `X`, dense or sparse. `y` has a label for each row, or a 0 or 1 for each of several labels."""
        if self.warm_start and hasattr(self, "classes_") and set(given := unique_labels(y)) != set(self.classes_):
            raise ValueError(  # in scikit-learn's words, which programs match
                "warm_start can only be used where `y` has the same classes as in the previous call to fit. "
                f"Previously got {self.classes_}, `y` has {given}. For data that lacks some classes, use partial_fit."
            )
        fitting.fit(self, X, y, sample_weight)
        return self

    @available_if(_takes_steps)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Make one pass over `X`. The first call needs `classes`, all the labels that will ever come."""
        if not hasattr(self, "classes_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit, with every label to come.")
            self._learn_classes(y if type_of_target(y).startswith("multilabel") else classes)
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as on the first call, {self.classes_!r}.")
        fitting.partial_fit(self, X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row, or with several labels a 0 or 1 for each."""
        outputs = fitting.outputs(self, X)  # first, for it checks that there has been a fit
        return self._label_binarizer.inverse_transform(outputs)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, for each row."""
        outputs = fitting.outputs(self, X)
        return np.hstack([1 - outputs, outputs]) if self.n_outputs_ == 1 else outputs

    def _learn_classes(self, y: Any) -> None:
        self._label_binarizer = LabelBinarizer().fit(y)
        self.classes_ = self._label_binarizer.classes_

    def _encode(self, y: Array, dtype: Any) -> Encoded:
        y = _without_lone_column(y)
        if not hasattr(self, "classes_"):
            self._learn_classes(y)
        if len(unknown := np.setdiff1d(unique_labels(y), self.classes_)):
            raise ValueError(
                f"y has the classes {unknown}, which are not among the {self.classes_} that training began with. "
                "Name them all in the first partial_fit, or call fit with warm_start=False."
            )
        if self._label_binarizer.y_type_ == "multiclass":
            return np.searchsorted(self.classes_, y), len(self.classes_), "softmax"
        indicators = self._label_binarizer.transform(y).astype(dtype)
        return indicators, indicators.shape[1], "logistic"

    def _validation_score(self, outputs: Array, samples: Samples) -> float:
        if self.out_activation_ == "softmax":
            is_right = outputs.argmax(axis=1) == samples.y
        else:
            is_right = ((outputs > 0.5) == samples.y).all(axis=1)
        return float(np.average(is_right, weights=samples.weight.astype(float)))


class MLPRegressor(neural_network.MLPRegressor):
    """A multi-layer perceptron for numbers, with the parameters and fitted attributes of scikit-learn's.

    >>> X = np.linspace(-1, 1, 50).reshape(-1, 1)
    >>> regressor = tn.estimators.MLPRegressor(activation="tanh", solver="lbfgs", random_state=0)
    >>> regressor.fit(X, X[:, 0] ** 2).score(X, X[:, 0] ** 2) > 0.99
    True
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from `X`, dense or sparse. `y` has one number for each row, or several."""
        fitting.fit(self, X, y, sample_weight)
        return self

    @available_if(_takes_steps)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one pass over `X`."""
        fitting.partial_fit(self, X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """A number for each row, or as many as `y` had."""
        outputs = fitting.outputs(self, X)
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def _encode(self, y: Array, dtype: Any) -> Encoded:
        y = check_array(_without_lone_column(y).reshape(len(y), -1), dtype=dtype, input_name="y")
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError(f"loss='poisson' is for counts, but y holds {y.min()}. Use loss='squared_error'.")
        return y, y.shape[1], "exp" if self.loss == "poisson" else "identity"

    def _validation_score(self, outputs: Array, samples: Samples) -> float:
        return metrics.r2_score(samples.y, outputs, sample_weight=samples.weight)
