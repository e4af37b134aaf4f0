"""How one parameter moves: `data, state = rule(data, gradient, state, lr, numbers)`.

A rule runs on arrays in an eager step and on Values when `jit` compiles it. Its fields are the switches that decide
which ops run. Its `numbers` are data, so that changing them compiles nothing anew. Factors are worked out once, in
float64, and only then cast to the parameter's dtype. They stand on the right, where NumPy can reuse a large temporary.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tinygrad_nn.ops import Array

Update = tuple[Array, list[Array]]


@dataclass(frozen=True)
class Rule:
    numbers: ClassVar[tuple[str, ...]] = ()  # the settings in the vector `numbers`, in order
    maximize: bool = False
    weight_decay: bool = False

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the arrays in `state`. All but "step" and "started" are shaped like the parameter."""
        return ()

    def __call__(self, data: Array, gradient: Array, state: Sequence[Array], lr: Array, numbers: Array) -> Update:
        raise NotImplementedError

    def _signed(self, gradient: Array) -> Array:
        return -gradient if self.maximize else gradient

    def _with_decay(self, data: Array, gradient: Array, decay: Array) -> Array:
        """The gradient to descend, with that of the L2 penalty added."""
        gradient = self._signed(gradient)
        return data * _like(data, decay) + gradient if self.weight_decay else gradient


def _like(data: Array, number: Array) -> Array:
    """A float64 number in a form that does not widen `data`."""
    return float(number) if type(number) is np.float64 else number.astype(data.dtype)


def _averaged(average: Array, latest: Array, memory: Array) -> Array:
    return average * _like(average, memory) + latest * _like(latest, 1 - memory)


@dataclass(frozen=True)
class SGDRule(Rule):
    numbers = ("momentum", "dampening", "weight_decay")
    momentum: bool = False
    dampening: bool = False
    nesterov: bool = False

    @property
    def slots(self) -> tuple[str, ...]:
        return (("momentum_buffer", "started") if self.dampening else ("momentum_buffer",)) if self.momentum else ()

    def __call__(self, data: Array, gradient: Array, state: Sequence[Array], lr: Array, numbers: Array) -> Update:
        direction = gradient = self._with_decay(data, gradient, numbers[2])
        if self.momentum:
            (velocity, *started), momentum = state, _like(data, numbers[0])
            if self.dampening:  # the first gradient is taken whole
                gradient = gradient * _like(data, 1 - numbers[1] * started[0])
                started = [np.maximum(started[0], 1)]
            velocity = velocity * momentum + gradient
            direction, state = velocity * momentum + gradient if self.nesterov else velocity, [velocity, *started]
        return direction * _like(data, -lr) + data, list(state)


@dataclass(frozen=True)
class AdamRule(Rule):
    numbers = ("betas", "eps", "weight_decay")
    amsgrad: bool = False
    decoupled_weight_decay: bool = False

    @property
    def slots(self) -> tuple[str, ...]:
        return ("step", "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * self.amsgrad)

    def __call__(self, data: Array, gradient: Array, state: Sequence[Array], lr: Array, numbers: Array) -> Update:
        beta1, beta2, eps, decay = numbers[0], numbers[1], numbers[2], numbers[3]
        if self.weight_decay and self.decoupled_weight_decay:
            data, gradient = data * _like(data, 1 - lr * decay), self._signed(gradient)
        else:
            gradient = self._with_decay(data, gradient, decay)
        step = state[0][()] + 1
        mean, square = _averaged(state[1], gradient, beta1), _averaged(state[2], gradient * gradient, beta2)
        state = [step, mean, square, *[np.maximum(highest, square) for highest in state[3:]]]
        # Both averages start at zero. Correcting the two scalars for that, not the arrays, saves two passes.
        correction = np.sqrt(1 - beta2**step)
        rate, floor = _like(data, lr * correction / (1 - beta1**step)), _like(data, eps * correction)
        return mean / (np.sqrt(state[-1]) + floor) * -rate + data, state


@dataclass(frozen=True)
class RMSpropRule(Rule):
    numbers = ("alpha", "eps", "weight_decay", "momentum")
    momentum: bool = False
    centered: bool = False

    @property
    def slots(self) -> tuple[str, ...]:
        return ("square_avg", *["grad_avg"] * self.centered, *["momentum_buffer"] * self.momentum)

    def __call__(self, data: Array, gradient: Array, state: Sequence[Array], lr: Array, numbers: Array) -> Update:
        alpha, eps, decay, momentum = numbers[0], numbers[1], numbers[2], numbers[3]
        gradient = self._with_decay(data, gradient, decay)
        spread = _averaged(state[0], gradient * gradient, alpha)
        new_state = [spread]
        if self.centered:
            new_state.append(mean := _averaged(state[1], gradient, alpha))
            spread = np.maximum(spread - mean * mean, 0)  # rounding can take a steady gradient's variance below 0
        direction = gradient / (np.sqrt(spread) + _like(data, eps))
        if self.momentum:
            new_state.append(direction := state[-1] * _like(data, momentum) + direction)
        return direction * _like(data, -lr) + data, new_state


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of a parameter's state. In float16, `eps` and the square of a small gradient would both be 0."""
    return np.promote_types(dtype, np.float32)


@dataclass(frozen=True)
class ByDtype:
    """A rule for real numbers of 32 bits or more, extended to the other dtypes.

    float16 is stepped in float32. The two parts of a complex number are stepped as two real ones, as in PyTorch.
    """

    rule: Rule | ByGroup

    def __call__(self, data: Array, gradient: Array, state: Sequence[Array], *settings: Any) -> Update:
        if data.dtype == np.float16:
            data, state = self.rule(data.astype(np.float32), gradient.astype(np.float32), state, *settings)
            return data.astype(np.float16), state
        if data.dtype.kind != "c":
            return self.rule(data, gradient, state, *settings)
        olds, parts = [data, gradient, *state], []
        for part in (np.real, np.imag):
            data, gradient, *state = (part(old) if old.dtype.kind == "c" else old for old in olds)
            data, state = self.rule(data, gradient, state, *settings)
            parts.append([data, *state])
        triples = zip([olds[0], *olds[2:]], *parts, strict=True)
        data, *state = (real + imag * 1j if old.dtype.kind == "c" else real for old, real, imag in triples)
        return data, state


@dataclass(frozen=True)
class ByGroup:
    """One rule with each group's own settings. A parameter's state ends with the number of its group."""

    rule: Rule

    def __call__(self, data: Array, gradient: Array, state: Sequence[Array], *settings: Any) -> Update:
        *own, group = state
        data, own = self.rule(data, gradient, own, np.stack(settings[::2])[group], np.stack(settings[1::2])[group])
        return data, [*own, group]
