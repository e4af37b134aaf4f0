"""Everything that decides how training goes on, as one tree of arrays and plain data."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tinygrad_nn.engine import Value, effects
from tinygrad_nn.nn import Module, random
from tinygrad_nn.nn.arguments import fitting
from tinygrad_nn.nn.module import unwrapped
from tinygrad_nn.optim import Optimizer, Schedule
from tinygrad_nn.training import positions

State = dict[str, Any]


@dataclass
class Learner:
    """A model and what trains it. With an optimizer, the state includes the library's random numbers."""

    model: Module
    optimizer: Optimizer | None = None
    schedule: Schedule | None = None

    def __post_init__(self) -> None:
        self.model = unwrapped(self.model)
        self._seen: list[Value] = []
        self.seen(0)
        for name, kind in [("model", Module), ("optimizer", Optimizer | None), ("schedule", Schedule | None)]:
            if not isinstance(given := getattr(self, name), kind):
                raise TypeError(
                    f"The {name} can't be a {type(given).__name__}. A model is an nn.Module, and an optimizer or a "
                    "schedule comes from optim, as optim.Adam(model.parameters()) and optim.StepLR(opt, 10) do."
                )
        if self.optimizer and len(self.outsiders) == len(self.optimizer.parameters):
            raise ValueError(
                "The optimizer holds none of this model's parameters. Build a new one from model.parameters()."
            )
        if self.schedule and self.schedule.optimizer is not self.optimizer:
            raise ValueError("The schedule was built for another optimizer. Pass the optimizer that it was given.")

    @cached_property
    def paths(self) -> list[str | None]:
        return positions.paths(self.model, self.optimizer) if self.optimizer else []

    @cached_property
    def outsiders(self) -> list[Value]:
        """What the optimizer steps besides the model's own parameters, such as those of a loss."""
        stepped = self.optimizer.parameters if self.optimizer else []
        return [parameter for parameter, path in zip(stepped, self.paths, strict=True) if path is None]

    def seen(self, term: int) -> Value:
        """The total weight and the rows so far, of the whole loss for 0 and of its terms from 1 on. See `objective`."""
        while len(self._seen) <= term:
            self._seen.append(Value(np.zeros(2), requires_grad=False))
        return self._seen[term]

    def state(self) -> State:
        """A copy of the present state."""
        with effects.between_steps():
            state = self._surroundings()
            if self.optimizer:
                state["optimizer"] = _labelled(self.optimizer) | {"parameters": self.paths}
        return state

    def restore(self, state: State) -> None:
        """Go back to a state that is known to fit, even if Ctrl-C arrives meanwhile."""
        effects.all_or_nothing(self._take, state)

    def aligned(self, state: State) -> State:
        """A state from elsewhere, with the optimizer's part in the order of this optimizer's parameters."""
        for name, part in [("optimizer", self.optimizer), ("schedule", self.schedule)]:
            if part and name not in state:
                raise ValueError(f"It was saved with no {name}. Load it without one, or pass the {name} to tn.save.")
            if part and (kind := state[name]["kind"]) != type(part).__name__:
                raise ValueError(f"Its {name} is {kind}, not {type(part).__name__}. Build the same one, or pass none.")
        if not self.optimizer:
            return state
        return state | {"optimizer": positions.in_present_order(state["optimizer"], self.model, self.optimizer)}

    def adopt(self, state: State, strict: bool = True) -> Any:
        """Take on a state from elsewhere, and return the keys that did not match. If it is refused, nothing changes."""
        if not (self.optimizer or self.schedule):  # a model refuses a state whole, so there is no need for a copy
            return self._take_model(state, strict)
        state, before, unmatched = self.aligned(state), self._surroundings(), []

        def attempt() -> None:
            with ExitStack() as on_failure:
                on_failure.callback(self._take_surroundings, before)
                unmatched.append(self._take(state, strict))
                on_failure.pop_all()

        effects.all_or_nothing(attempt)
        return unmatched[0]

    def _surroundings(self) -> State:
        """All but the optimizer's own state, which is the largest part."""
        state: State = {"model": self.model.state_dict(), "outsiders": [np.array(p._array()) for p in self.outsiders]}
        if self.optimizer:
            state["random"], state["seen"] = (
                random.get_state(),
                [x for pair in self._seen for x in pair._array().tolist()],
            )
        if self.schedule:
            state["schedule"] = _labelled(self.schedule)
        return state

    def _take(self, state: State, strict: bool = True) -> Any:
        unmatched = self._take_surroundings(state, strict)
        if self.optimizer:  # last, so that it needs no copy to go back to: if it refuses a state, it has not changed
            self.optimizer.load_state_dict(state["optimizer"]["state"])
        return unmatched

    def _take_model(self, state: State, strict: bool) -> Any:
        """A user's own `load_state_dict` need not take `strict`."""
        return self.model.load_state_dict(state["model"], **({} if strict else {"strict": False}))

    def _take_surroundings(self, state: State, strict: bool = True) -> Any:
        unmatched = self._take_model(state, strict)
        if self.schedule:
            self.schedule.load_state_dict(state["schedule"]["state"])
        if self.optimizer:
            for parameter, array in zip(self.outsiders, state["outsiders"], strict=True):
                parameter.data = fitting("parameter outside the model", array, parameter)
            random.set_state(state["random"])
            seen = state.get("seen", [])
            for term in range(max(len(seen) // 2, len(self._seen))):
                self.seen(term).data = seen[2 * term : 2 * term + 2] or [0, 0]
        return unmatched


def _labelled(part: Optimizer | Schedule) -> State:
    return {"kind": type(part).__name__, "state": part.state_dict()}
