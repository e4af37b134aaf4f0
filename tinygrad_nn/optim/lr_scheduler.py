"""Schedules for the learning rate, with PyTorch's names. Call `step()` after each epoch, or after each batch.

A schedule scales the rate that it finds, so two of them on one optimizer multiply: a warm-up and a decay, say.
`scaling` keeps the account of that.
"""

from __future__ import annotations

import bisect
import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from tinygrad_nn.engine import Value
from tinygrad_nn.nn.arguments import count, within
from tinygrad_nn.optim.optimizer import Optimizer
from tinygrad_nn.optim.scaling import Scaling, Share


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
    _can_be_rebuilt = True
    _share: Share | None = None

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.last_epoch = _checked(optimizer), 0
        self._share = share = self._new_share()
        self._scaling.add(share)
        self.base_lrs = self.get_last_lr()  # what to go on from after a factor of 0, which leaves nothing to scale
        self._move_to(0)

    def factor(self, t: int) -> float:
        raise NotImplementedError

    def step(self) -> None:
        """Move on to the next rate."""
        self._move_to(self.last_epoch + 1)

    def get_last_lr(self) -> list[float]:
        """The current rate of each parameter group."""
        return self._scaling.rates()

    def state_dict(self) -> dict[str, Any]:
        """The settings, the position and the current rates, as plain data that JSON can hold."""
        state = self._settings() | {"last_epoch": self.last_epoch, "base_lrs": self.base_lrs}
        if self._share and not self._share.factor:
            state["base_lrs"] = self._scaling.unzeroed
        return copy.deepcopy({**state, "last_lrs": self.get_last_lr()})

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
        rates = [within("lr", rate) for rate in attributes.pop("last_lrs")]
        self._take(attributes)
        self._scaling.write(rates)
        self._resume()

    def _settings(self) -> dict[str, Any]:
        others = ("optimizer", "last_epoch", "base_lrs", "_share")
        return {name: held for name, held in vars(self).items() if name not in others and not callable(held)}

    def _take(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)

    @property
    def _scaling(self) -> Scaling:
        if self.optimizer._scaling is None:
            self.optimizer._scaling = Scaling(self.optimizer.param_groups)
        return self.optimizer._scaling

    def _floor(self, t: int) -> float:
        return self.eta_min

    def _new_share(self) -> Share:
        return Share(type(self).__name__, repr(self._settings()), self.factor(0) < 1, self._can_be_rebuilt)

    def _resume(self) -> Share:
        """Take up the rates as they are, which hold the factor of the present position."""
        self._share = share = self._share or self._new_share()
        t = self.last_epoch
        share.factor, share.floor, share.has_stepped = self.factor(t), self._floor(t), t > 0
        self._scaling.resume(share, self.get_last_lr(), self.base_lrs)
        return share

    def _move_to(self, t: int) -> None:
        share = self._share or self._resume()  # a pickle of version 0.2 has none
        self._scaling.move(share, within("A schedule's factor", self.factor(t)), self._floor(t))
        self.last_epoch, share.has_stepped = t, t > 0


def _checked(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"A schedule takes the optimizer first, but it was given a {type(optimizer).__name__}.")
    return optimizer


class StepLR(Schedule):
    """Multiply the rate by `gamma` after every `step_size` steps.

    >>> opt = optim.SGD([nn.Parameter(1.0)], lr=1.0)
    >>> optim.StepLR(opt, step_size=1, gamma=0.5).step(); opt.lr
    0.5
    """

    _can_be_rebuilt = False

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

    _can_be_rebuilt = False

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
        if not callable(lr_lambda):
            raise TypeError(
                f"LambdaLR takes one function for all parameter groups, not a {type(lr_lambda).__name__}. For a "
                "schedule of its own, assign to a group's rate: opt.param_groups[i]['lr'] = ..."
            )
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def factor(self, t: int) -> float:
        return float(self.lr_lambda(t))


class OneCycleLR(Schedule):
    """Rise from `max_lr / div_factor` to `max_lr`, and fall to far below the start. Step it after each batch.

    Meanwhile the momentum, or Adam's first beta, falls from `max_momentum` to `base_momentum` and rises again.

    >>> opt = optim.SGD([nn.Parameter(1.0)])
    >>> schedule = optim.OneCycleLR(opt, max_lr=1.0, total_steps=10)
    >>> schedule.step(); schedule.step(); round(opt.lr, 6), opt.momentum
    (1.0, 0.85)
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
    ) -> None:
        groups = _checked(optimizer).param_groups
        if total_steps is None and (epochs is None or steps_per_epoch is None):
            raise ValueError("OneCycleLR needs the length of the cycle: total_steps, or epochs and steps_per_epoch.")
        if total_steps is None:
            total_steps = count("epochs", epochs) * count("steps_per_epoch", steps_per_epoch)
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy is 'cos' or 'linear', not {anneal_strategy!r}.")
        if cycle_momentum and not ("betas" in groups[0] or "momentum" in groups[0]):
            raise ValueError(f"{type(optimizer).__name__} has no momentum to cycle. Pass cycle_momentum=False.")
        if not (within("div_factor", div_factor) and within("final_div_factor", final_div_factor)):
            raise ValueError("div_factor and final_div_factor divide the rate, so they must be above 0.")
        self.total_steps, self.anneal_strategy = count("total_steps", total_steps), anneal_strategy
        rise, first = within("pct_start", pct_start, 0, 1 / (1 + three_phase)) * self.total_steps - 1, 1 / div_factor
        # Each corner is a step, the factor there, and how far the momentum is from its base towards its maximum.
        back = [[2 * rise, first, 1]] if three_phase else []
        self.corners = [[0, first, 1], [rise, 1, 0], *back, [self.total_steps - 1, first / final_div_factor, 1]]
        lows, highs = _each("base_momentum", base_momentum, groups), _each("max_momentum", max_momentum, groups)
        self.momenta = [list(pair) for pair in zip(lows, highs, strict=True)] if cycle_momentum else []
        for group, rate in zip(groups, _each("max_lr", max_lr, groups), strict=True):
            group["lr"] = rate
        optimizer._scaling = None  # whatever other schedules did to the rates is gone
        super().__init__(optimizer)

    def factor(self, t: int) -> float:
        return max(self._between_corners(t)[0], 0)

    def _between_corners(self, t: int) -> list[float]:
        if t > self.total_steps:
            raise ValueError(
                f"OneCycleLR was stepped {t} times, but its cycle has {self.total_steps} steps. Set total_steps to "
                "the number of epochs times the optimizer's steps in each."
            )
        phases = list(pairwise(self.corners))
        (start, *olds), (end, *news) = next((phase for phase in phases if t <= phase[1][0]), phases[-1])
        done = (t - start) / (end - start) if end != start else 1
        left = (1 + math.cos(math.pi * done)) / 2 if self.anneal_strategy == "cos" else 1 - done
        return [new + (old - new) * left for old, new in zip(olds, news, strict=True)]

    def _move_to(self, t: int) -> None:
        super()._move_to(t)
        for group, (low, high) in zip(self.optimizer.param_groups, self.momenta, strict=False):
            momentum = low + (high - low) * min(self._between_corners(t)[1], 1)
            if "betas" in group:
                group["betas"] = (momentum, group["betas"][1])
            else:
                group["momentum"] = momentum


def _each(name: str, setting: Any, groups: Sequence[Any]) -> list[float]:
    """A number for each parameter group."""
    numbers = setting if isinstance(setting, list | tuple) else [setting] * len(groups)
    if len(numbers) != len(groups):
        raise ValueError(f"{name} has {len(numbers)} numbers for {len(groups)} parameter groups. Give one for each.")
    return [within(name, number) for number in numbers]


class SequentialLR(Schedule):
    """Follow each of `schedulers` in turn, changing to the next at each of the `milestones`. Step only this one.

    >>> opt = optim.SGD([nn.Parameter(1.0)], lr=1.0)
    >>> parts = [optim.LinearLR(opt, 0.1, total_iters=2), optim.ExponentialLR(opt, 0.5)]
    >>> schedule = optim.SequentialLR(opt, parts, milestones=[2])
    >>> [schedule.step() or round(opt.lr, 6) for _ in range(3)]
    [0.55, 1.0, 0.5]
    """

    def __init__(self, optimizer: Optimizer, schedulers: Iterable[Schedule], milestones: Iterable[int]) -> None:
        self.schedulers, self.milestones = list(schedulers), [count("A milestone", t, least=0) for t in milestones]
        if len(self.milestones) != len(self.schedulers) - 1 or self.milestones != sorted(self.milestones):
            raise ValueError(
                f"SequentialLR needs rising milestones, one fewer than its {len(self.schedulers)} schedules, but it "
                f"was given {self.milestones}."
            )
        for part in self.schedulers:
            if isinstance(part, ReduceLROnPlateau | OneCycleLR):
                raise ValueError(f"{type(part).__name__} can't be part of a SequentialLR. Step it yourself.")
            if getattr(part, "optimizer", None) is not _checked(optimizer):
                raise ValueError("SequentialLR takes schedules that were built on the optimizer that it is given.")
        for part in reversed(self.schedulers):
            part._scaling.withdraw(part._share or part._resume())
        super().__init__(optimizer)

    def factor(self, t: int) -> float:
        part, t = self._part(t)
        return part.factor(t)

    def _floor(self, t: int) -> float:
        part, t = self._part(t)
        return part._floor(t)

    def _part(self, t: int) -> tuple[Schedule, int]:
        """The schedule that is in charge after `t` steps, and how many of them were its own."""
        number = bisect.bisect_right(self.milestones, t)
        return self.schedulers[number], t - [0, *self.milestones][number]

    def _settings(self) -> dict[str, Any]:
        parts = [{"kind": type(part).__name__, "settings": part._settings()} for part in self.schedulers]
        return {"schedulers": parts, "milestones": self.milestones}

    def _take(self, attributes: dict[str, Any]) -> None:
        saved = attributes.pop("schedulers")
        if (kinds := [part["kind"] for part in saved]) != [type(part).__name__ for part in self.schedulers]:
            raise ValueError(
                f"The saved SequentialLR is made of {kinds}. Build the same schedules as when it was saved."
            )
        for part, own in zip(self.schedulers, saved, strict=True):
            part._take(own["settings"])
        super()._take(attributes)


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
            for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
                group["lr"] = min(rate, max(rate * self.gamma, self.min_lr))
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0

    def _improves(self, latest: float) -> bool:
        if self.best is None:
            return math.isfinite(latest)
        gain = self.best - latest if self.mode == "min" else latest - self.best
        return gain > self.threshold * (abs(self.best) if self.threshold_mode == "rel" else 1)
