"""scikit-learn's SGD and Adam. Each differs from PyTorch's, and so from `optim`'s, in one detail."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn import nn, optim
from tinygrad_nn.ops import Array
from tinygrad_nn.optim.rules import AdamRule, SGDRule, Update


class _RateInVelocity(SGDRule):
    """The rate scales each gradient as it enters the velocity, so a new rate leaves the old velocity as it was."""

    def __call__(self, data: Array, gradient: Array, state: Sequence[Array], lr: Array, numbers: Array) -> Update:
        return super().__call__(data, lr.astype(data.dtype) * gradient, state, np.float64(1), numbers)


class _UncorrectedEpsilon(AdamRule):
    """Epsilon is added before the average of squares is corrected for its start at zero."""

    def __call__(self, data: Array, gradient: Array, state: Sequence[Array], lr: Array, numbers: Array) -> Update:
        beta1, beta2, eps, decay = (numbers[i] for i in range(4))
        eps = eps / np.sqrt(1 - beta2 ** (state[0] + 1))
        return super().__call__(data, gradient, state, lr, (beta1, beta2, eps, decay))


class SGD(optim.SGD):
    rule_type = _RateInVelocity


class Adam(optim.Adam):
    rule_type = _UncorrectedEpsilon


def optimizer_for(mlp: Any) -> optim.Optimizer:
    """A fresh optimizer with an estimator's settings, on copies of its weights."""
    parameters = [nn.Parameter(array) for array in mlp.coefs_ + mlp.intercepts_]
    if mlp.solver == "adam":
        return Adam(parameters, mlp.learning_rate_init, (mlp.beta_1, mlp.beta_2), mlp.epsilon)
    return SGD(parameters, mlp.learning_rate_init, mlp.momentum, nesterov=mlp.nesterovs_momentum and mlp.momentum > 0)
