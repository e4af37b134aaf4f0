"""What all optimizers share: their groups and settings, their state, and the one call that steps every parameter."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tinygrad_nn.compiler import jit
from tinygrad_nn.engine import Value, effects
from tinygrad_nn.engine.mode import flush, recording, thread
from tinygrad_nn.nn.arguments import fitting
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.memory import keep_freed_memory
from tinygrad_nn.optim.groups import Group, as_groups, checked
from tinygrad_nn.optim.rules import ByDtype, ByGroup, Rule, working_dtype
from tinygrad_nn.optim.scaling import Scaling

STEPS_IN_NUMPY = 20  # a loop that goes on longer gets the update as one native pass, which rounds the same


class Setting:
    """An optimizer's attribute that stands for the same setting of each group that was not given its own."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: Any, owner: type | None = None) -> Any:
        return self if optimizer is None else (self._followers(optimizer) or optimizer.param_groups)[0][self.name]

    def __set__(self, optimizer: Optimizer, setting: Any) -> None:
        if not (groups := self._followers(optimizer)):
            raise ValueError(f"Each group has a {self.name} of its own. Set opt.param_groups[i][{self.name!r}].")
        for group in groups:
            group[self.name] = setting

    def _followers(self, optimizer: Optimizer) -> list[Group]:
        groups = zip(optimizer.param_groups, optimizer._overridden, strict=True)
        return [group for group, own in groups if self.name not in own or len(optimizer.param_groups) == 1]


class Optimizer:
    """The base of the optimizers. `params` lists parameters, or groups: `{"params": [...], "lr": 0.01}`.

    >>> w = nn.Parameter(1.0)
    >>> opt = optim.SGD([w], lr=0.1)
    >>> opt.zero_grad(); (w * w).backward(); opt.step()
    >>> w.data
    0.8
    """

    rule_type: type[Rule] = Rule
    lr = Setting()
    _eager_steps, _native_step = 0, None
    _scaling: Scaling | None = None  # what schedules have done to the rates

    def __init__(self, params: Any, defaults: dict[str, Any]) -> None:
        keep_freed_memory()
        groups = as_groups(params, defaults)
        self.param_groups = [Group(self, group.pop("params"), defaults | group) for group in groups]
        self._overridden = [set(group) for group in groups]
        self.parameters = [parameter for group in self.param_groups for parameter in group.parameters]
        self._rule: Any = None
        self._slots: tuple[str, ...] = ()
        self._state: list[Array] = []  # each parameter's slots in turn; compiled code writes into these arrays
        self._settings: list[Value] = []  # each group's rate and numbers in turn
        self._configure([group.settings for group in self.param_groups])

    def zero_grad(self) -> None:
        """Clear the gradients, so that a parameter that the next pass does not reach is not stepped."""
        effects.clear_gradients(self.parameters)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. A `closure` is called first, and its loss returned."""
        loss = None if closure is None else recording(True)(closure)()
        if (interpreter := thread.mode.interpreter) is not None:
            interpreter.observe(self, "_rule")
            self._update()
        elif self._native_step is not None:
            self._native_step()
        else:
            self._update()
            self._eager_steps += 1
            if self._eager_steps >= STEPS_IN_NUMPY:
                update = partial(effects.step, self._rule, self.parameters, self._state, self._settings)
                self._native_step = jit(update, trace_once=True)
        return loss

    def _update(self) -> None:
        effects.step(self._rule, self.parameters, self._state, self._settings)

    def _check(self, settings: Mapping[str, Any]) -> None:
        """Refuse settings that don't go together."""

    def _rule_for(self, settings: list[dict[str, Any]]) -> Rule:
        switches = {}
        for group in settings:
            self._check(group)
        for name in [field.name for field in dataclasses.fields(self.rule_type) if field.name in settings[0]]:
            chosen = {bool(group[name]) for group in settings}
            if len(chosen) > 1 and name not in self.rule_type.numbers:
                raise ValueError(f"All groups must agree on {name}. Use an optimizer for each group instead.")
            switches[name] = any(chosen)
        return self.rule_type(**switches)

    def _configure(self, settings: list[dict[str, Any]], saved: Mapping[Any, Any] | None = None) -> None:
        """Take on each group's settings, and the `saved` state if there is one. Nothing changes if any is refused."""
        rule, is_grouped = self._rule_for(settings), len(settings) > 1
        slots = (*rule.slots, *["group"] * is_grouped)
        state = self._state
        if saved is not None or slots != self._slots:
            state = self._laid_out(slots, self._state_by_name() if saved is None else saved)
        for i, (group, own) in enumerate(zip(self.param_groups, settings, strict=True)):
            numbers = np.hstack([[], *[own[name] for name in rule.numbers]])
            if len(self._settings) <= 2 * i:
                self._settings += [group.lr, Value(numbers, requires_grad=False)]
            self._settings[2 * i + 1].data, group.settings = numbers, own
        whole: Any = ByGroup(rule) if is_grouped else rule
        if any(parameter.dtype not in (np.float32, np.float64) for parameter in self.parameters):
            whole = ByDtype(whole)
        if whole != self._rule:
            self._rule, self._native_step = whole, None
        self._slots, self._state[:] = slots, state

    def _laid_out(self, slots: tuple[str, ...], known: Mapping[Any, Any]) -> list[Array]:
        """Fresh arrays for every slot of every parameter: what is `known`, and otherwise zeros."""
        groups = [number for number, group in enumerate(self.param_groups) for _ in group.parameters]
        state = []
        for i, parameter in enumerate(self.parameters):
            own, dtype = known.get(i, {}), working_dtype(parameter.dtype)
            scalars = {"step": 0.0, "started": float("momentum_buffer" in own)}
            for slot in slots:
                array = np.array(scalars[slot]) if slot in scalars else np.zeros(parameter.shape, dtype)
                if slot in own:
                    array = fitting(f"{slot} of parameter {i}", own[slot], array)
                state.append(np.array(groups[i]) if slot == "group" else array)
        return state

    def _state_by_name(self) -> dict[int, dict[str, Array]]:
        if self._rule is None:
            return {}
        arrays = iter(effects.copy_of_state(self._state))
        if not self._slots:
            return {}
        named = [{slot: next(arrays) for slot in self._slots} for _ in self.parameters]
        return {i: {slot: own[slot] for slot in own if slot != "group"} for i, own in enumerate(named)}

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, laid out as PyTorch's: arrays by parameter number, and each group's settings."""
        numbers = iter(range(len(self.parameters)))
        groups = [{**group, "params": [next(numbers) for _ in group.parameters]} for group in self.param_groups]
        return {"state": self._state_by_name(), "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`, ours or PyTorch's, settings included. If it does not fit, nothing changes."""
        kind, remedy = type(self).__name__, "Build the same optimizer, on the same model, as when it was saved."
        if not {"state", "param_groups"} <= state_dict.keys():
            raise ValueError(f"An optimizer's state has 'state' and 'param_groups', but this has {list(state_dict)}.")
        groups, saved = state_dict["param_groups"], {int(i): own for i, own in state_dict["state"].items()}
        sizes, wanted = [len(g.get("params", ())) for g in groups], [len(g.parameters) for g in self.param_groups]
        if sizes != wanted or not saved.keys() <= set(range(sum(wanted))):
            raise ValueError(f"The saved groups hold {sizes} parameters, but this {kind}'s hold {wanted}. {remedy}")
        names = list(self.param_groups[0].settings)
        if missing := [name for name in ["lr", *names] if any(name not in group for group in groups)]:
            raise ValueError(f"The saved state is not from {kind}: it has no {missing[0]!r}. {remedy}")
        rates = [checked("lr", group["lr"]) for group in groups]
        settings = [{name: checked(name, group[name]) for name in names} for group in groups]
        needed = [slot for slot in self._rule_for(settings).slots if slot != "started"]
        for i, own in saved.items():
            # PyTorch stores nothing for a parameter that it has never stepped.
            if own and (missing := [slot for slot in needed if slot not in own]):
                raise ValueError(f"The saved state of parameter {i} has no {missing[0]!r}. {remedy}")
        flush()

        def commit() -> None:
            self._configure(settings, saved)
            for group, rate in zip(self.param_groups, rates, strict=True):
                group["lr"] = rate

        effects.all_or_nothing(commit)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_native_step": None, "_state": effects.copy_of_state(self._state)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        # Unpickled arrays may be read-only or mapped from a file.
        vars(self).update(attributes, _state=[np.array(array) for array in attributes["_state"]])
        if any(array.dtype == np.float16 for array in self._state):  # as version 0.2 kept it
            self._state = [array.astype(np.float32) if array.dtype == np.float16 else array for array in self._state]
            self._rule = ByDtype(self._rule)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'; '.join(map(repr, self.param_groups))})"
