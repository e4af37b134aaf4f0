"""Schedules for the learning rate, with PyTorch's names. Call `step()` after each epoch, or after each batch.

A schedule scales the rate that it finds, so two of them on one optimizer multiply: a warm-up and a decay, say.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tinygrad_nn.engine import Value
from tinygrad_nn.nn.arguments import count, within
from tinygrad_nn.optim.optimizer import Optimizer


class Schedule:
    """The base of the schedules. A subclass defines `factor(t)`: the share of the first rate left after `t` steps.

    >>> class InverseTime(optim.Schedule):
    ...     def factor(self, t):
    ...         return 1 / (1 + t)
    >>> opt = optim.SGD([nn.Parameter(1.0)], lr=1.0)
    >>> InverseTime(opt).step(); opt.lr
    0.5
    """

    eta_min = 0.0  # the rate at which a factor of 0 leaves it

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"A schedule takes the optimizer first, but it was given a {type(optimizer).__name__}.")
        self.optimizer, self.last_epoch = optimizer, 0
        self.base_lrs = self.get_last_lr()  # what to go on from after a factor of 0, which leaves nothing to scale
        self._rescale(1.0, self.factor(0))

    def factor(self, t: int) -> float:
        raise NotImplementedError

    def step(self) -> None:
        """Move on to the next rate."""
        self._rescale(self.factor(self.last_epoch), self.factor(self.last_epoch + 1))
        self.last_epoch += 1

    def _rescale(self, old: float, new: float) -> None:
        rates = self.get_last_lr()  # reading them is what stops a step from going stale in a function traced once
        if new != old:
            spans = [(lr - self.eta_min) / old for lr in rates] if old else [lr - self.eta_min for lr in self.base_lrs]
            self._set([self.eta_min + span * new for span in spans])
            if not new:  # another schedule, or the user, may have changed the rate since the start
                self.base_lrs = [self.eta_min + span for span in spans]

    def _set(self, rates: Iterable[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    def get_last_lr(self) -> list[float]:
        """The current rate of each parameter group."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """The settings, the position and the current rates, as plain data that JSON can hold."""
        own = {name: held for name, held in vars(self).items() if name != "optimizer" and not callable(held)}
        return copy.deepcopy({**own, "last_lrs": self.get_last_lr()})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`, at its rates. If it does not fit, nothing changes."""
        expected = self.state_dict()
        if state.keys() != expected.keys() or len(state["last_lrs"]) != len(expected["last_lrs"]):
            raise ValueError(
                f"The saved state has {sorted(state)}, but this {type(self).__name__} has {sorted(expected)}, with "
                f"{len(expected['last_lrs'])} rates. Build the same schedule and optimizer as when it was saved."
            )
        attributes = copy.deepcopy(dict(state))
        attributes["last_epoch"] = count("last_epoch", state["last_epoch"], least=0)
        self._set([within("lr", rate) for rate in attributes.pop("last_lrs")])
        vars(self).update(attributes)


class StepLR(Schedule):
    """Multiply the rate by `gamma` after every `step_size` steps.

    >>> opt = optim.SGD([nn.Parameter(1.0)], lr=1.0)
    >>> optim.StepLR(opt, step_size=1, gamma=0.5).step(); opt.lr
    0.5
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = count("step_size", step_size), within("gamma", gamma)
        super().__init__(optimizer)

    def factor(self, t: int) -> float:
        return self.gamma ** (t // self.step_size)


class ExponentialLR(StepLR):
    """Multiply the rate by `gamma` at every step.

    >>> opt = optim.SGD([nn.Parameter(1.0)], lr=1.0)
    >>> optim.ExponentialLR(opt, gamma=0.9).step(); opt.lr
    0.9
    """

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(Schedule):
    """Multiply the rate by `gamma` at each of the `milestones`.

    >>> opt = optim.SGD([nn.Parameter(1.0)], lr=1.0)
    >>> optim.MultiStepLR(opt, [1, 30]).step(); opt.lr
    0.1
    """

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = [count("A milestone", t, least=0) for t in milestones], within("gamma", gamma)
        super().__init__(optimizer)

    def factor(self, t: int) -> float:
        return self.gamma ** sum(t >= milestone for milestone in self.milestones)


class LinearLR(Schedule):
    """Go in a straight line from `start_factor` to `end_factor` times the rate, over `total_iters` steps: a warm-up.

    >>> opt = optim.SGD([nn.Parameter(1.0)], lr=1.0)
    >>> optim.LinearLR(opt, start_factor=0.5, total_iters=2).step(); opt.lr
    0.75
    """

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
    ) -> None:
        self.start_factor, self.end_factor = within("start_factor", start_factor), within("end_factor", end_factor)
        self.total_iters = count("total_iters", total_iters)
        super().__init__(optimizer)

    def factor(self, t: int) -> float:
        done = min(t / self.total_iters, 1)
        return (1 - done) * self.start_factor + done * self.end_factor


class CosineAnnealingLR(Schedule):
    """Follow half a cosine down to `eta_min` over `T_max` steps. After that the rate rises again.

    >>> opt = optim.SGD([nn.Parameter(1.0)], lr=1.0)
    >>> optim.CosineAnnealingLR(opt, T_max=2).step(); opt.lr
    0.5
    """

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = count("T_max", T_max), within("eta_min", eta_min)
        super().__init__(optimizer)

    def factor(self, t: int) -> float:
        return (1 + math.cos(math.pi * t / self.T_max)) / 2


class LambdaLR(Schedule):
    """Scale the first rate by `lr_lambda(t)` after `t` steps.

    >>> opt = optim.SGD([nn.Parameter(1.0)], lr=1.0)
    >>> optim.LambdaLR(opt, lambda t: 1 / (1 + 3 * t)).step(); opt.lr
    0.25
    """

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def factor(self, t: int) -> float:
        return float(self.lr_lambda(t))


class ReduceLROnPlateau(Schedule):
    """Multiply the rate by `factor` when the metric given to `step` has not improved for more than `patience` steps.

    >>> opt = optim.SGD([nn.Parameter(1.0)], lr=1.0)
    >>> schedule = optim.ReduceLROnPlateau(opt, patience=0)
    >>> schedule.step(0.7); schedule.step(0.7); opt.lr
    0.1
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(f"mode is 'min' or 'max' and threshold_mode 'rel' or 'abs', not {mode, threshold_mode}.")
        self.mode, self.threshold_mode, self.threshold = mode, threshold_mode, within("threshold", threshold)
        self.gamma, self.min_lr = within("factor", factor, 0, 1), within("min_lr", min_lr)
        self.patience, self.cooldown = count("patience", patience, least=0), count("cooldown", cooldown, least=0)
        self.best: float | None = None
        self.num_bad_epochs = self.cooldown_counter = 0
        super().__init__(optimizer)

    def factor(self, t: int) -> float:
        return 1.0

    def step(self, metrics: float | Value | None = None) -> None:
        """Take note of the latest validation loss, or score with `mode="max"`."""
        if metrics is None:
            raise TypeError("ReduceLROnPlateau watches a metric. Call schedule.step(validation_loss).")
        rates, latest = self.get_last_lr(), metrics.item() if isinstance(metrics, Value) else float(metrics)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(latest):
            self.best, self.num_bad_epochs = latest, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._set([min(rate, max(rate * self.gamma, self.min_lr)) for rate in rates])
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0

    def _improves(self, latest: float) -> bool:
        if self.best is None:
            return math.isfinite(latest)
        gain = self.best - latest if self.mode == "min" else latest - self.best
        return gain > self.threshold * (abs(self.best) if self.threshold_mode == "rel" else 1)
