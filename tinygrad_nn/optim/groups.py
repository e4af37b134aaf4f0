"""The parameters that an optimizer is given, in groups that share their settings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_nn.engine import Value
from tinygrad_nn.nn.arguments import within

if TYPE_CHECKING:
    from tinygrad_nn.optim.optimizer import Optimizer

_FRACTIONS = ("alpha", "dampening")


class Group(Mapping[str, Any]):
    """One of `optimizer.param_groups`: its "params" and its settings, which can be assigned as in a dict.

    The rate lives in a Value, so that compiled code reads it afresh on every call.
    """

    def __init__(self, optimizer: Optimizer, parameters: list[Value], settings: dict[str, Any]) -> None:
        self.optimizer, self.parameters = optimizer, parameters
        self.settings = {name: checked(name, setting) for name, setting in settings.items()}
        self.lr = Value(self.settings.pop("lr"), requires_grad=False, label="lr")

    def __getitem__(self, name: str) -> Any:
        return self.parameters if name == "params" else self.lr.item() if name == "lr" else self.settings[name]

    def __setitem__(self, name: str, setting: Any) -> None:
        if name == "lr":
            self.lr.data = setting if isinstance(setting, Value) else checked(name, setting)
        elif name in self.settings:
            changed = {**self.settings, name: checked(name, setting)}
            self.optimizer._configure([changed if g is self else g.settings for g in self.optimizer.param_groups])
        else:
            raise KeyError(f"{name!r} can't be set. The settings are {['lr', *self.settings]}.")

    def __iter__(self) -> Iterator[str]:
        return iter(["params", "lr", *self.settings])

    def __len__(self) -> int:
        return len(self.settings) + 2

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={self[name]!r}" for name in self if name != "params")
        return f"{len(self.parameters)} parameters, {settings}"


def checked(name: str, setting: Any) -> Any:
    """A setting as plain Python data, if it is in range."""
    if isinstance(setting, bool) or (name == "max_eval" and setting is None):
        return setting
    if name == "betas":
        if np.shape(setting) != (2,) or not all(0 <= beta < 1 for beta in setting):
            raise ValueError(f"betas must be two numbers, each at least 0 and below 1, but it is {setting!r}.")
        return tuple(map(float, setting))
    return within(name, setting, 0, 1 if name in _FRACTIONS else np.inf)


def as_groups(params: Any, defaults: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A dict for each group, with its distinct "params" and the settings that it overrides."""
    if isinstance(params, Value | set) or not isinstance(params, Iterable) or hasattr(params, "parameters"):
        raise TypeError(
            f"An optimizer takes a list, such as model.parameters() or [a, b], not a {type(params).__name__}."
        )
    given = list(params)
    groups = [dict(group) for group in given] if given and isinstance(given[0], Mapping) else [{"params": given}]
    for group in groups:
        if unknown := [name for name in group if name not in defaults and name != "params"]:
            raise ValueError(f"A parameter group has the unknown setting {unknown[0]!r}. Choose from {list(defaults)}.")
        group["params"] = distinct_leaves(group.get("params", []))
    everything = [id(parameter) for group in groups for parameter in group["params"]]
    if not everything:
        raise ValueError(
            "The optimizer was given no parameters. Pass model.parameters(), and check that the model keeps its layers "
            "in attributes, lists or dicts."
        )
    if len(set(everything)) < len(everything):
        raise ValueError("A parameter is in two groups, so its settings are ambiguous. Put it in only one.")
    return groups


def distinct_leaves(parameters: Value | Iterable[Value]) -> list[Value]:
    """Each parameter once."""
    distinct = {id(p): p for p in ([parameters] if isinstance(parameters, Value) else parameters)}
    for parameter in distinct.values():
        if not isinstance(parameter, Value):
            raise TypeError(f"Parameters are Values, but one is a {type(parameter).__name__}. Use nn.Parameter(data).")
        if parameter._peek().leaf is None:
            raise ValueError(
                f"A parameter of shape {parameter.shape} is the result of an op ({parameter._peek().op}), so it keeps "
                "no gradient. Do the arithmetic first, and wrap the result: nn.Parameter(0.1 * data)."
            )
    return list(distinct.values())
