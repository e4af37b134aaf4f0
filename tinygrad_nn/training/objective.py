"""One step of training, written as a user would write it. `steps` compiles and repeats it."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from tinygrad_nn import nn, optim
from tinygrad_nn.engine import Value, effects
from tinygrad_nn.nn.arguments import cast, within
from tinygrad_nn.nn.losses import penalized
from tinygrad_nn.training.evaluation import scored
from tinygrad_nn.training.state import Learner


class Objective:
    """What `fit` minimises: the loss of a batch, and perhaps a penalty on the weights.

    A batch is the inputs, the targets and perhaps the weights of some examples.
    """

    def __init__(self, learner: Learner, loss: Callable[..., Any], l2: float, max_grad_norm: float | None) -> None:
        self.model, self.loss = learner.model, loss
        self.optimizer: Any = learner.optimizer
        if isinstance(self.optimizer, optim.LBFGS) and max_grad_norm is not None:
            raise ValueError("LBFGS's line search needs the true gradient. Leave max_grad_norm out.")
        self.l2 = _setting("l2", l2)
        self.max_grad_norm = None if max_grad_norm is None else _setting("max_grad_norm", max_grad_norm)
        self.parameters = [*self.model.parameters(), *learner.outsiders]
        self.penalized = penalized(self.model) if l2 else []

    def is_stock(self) -> bool:
        """Whether a step is all the library's own code. If so it can be traced once, and nobody could tell."""
        return (
            self.model._containers() is not None
            and _is_public(self.loss, nn)
            and _is_public(type(self.optimizer), optim)
            and "step" not in vars(self.optimizer)
        )

    def losses(self, x: Value, *answers: Value) -> tuple[Value, Value]:
        """The loss without the penalty, and with it."""
        loss = scored(self.loss, self.model(x), *answers)
        if not isinstance(loss, Value):
            raise TypeError(
                f"The loss gave a {type(loss).__name__}, which has no gradient. Compute it from the prediction with "
                "nn's losses or NumPy's functions, without .data or .item()."
            )
        if not self.penalized:
            return loss, loss
        return loss, loss + nn.l2_penalty(self.penalized, cast(self.l2, self.penalized[0].dtype))

    def backward(self, *batch: Value) -> tuple[Value, Value]:
        """Give the parameters the gradient of this batch alone. Returns its `losses`."""
        effects.clear_gradients(self.parameters)
        loss, whole = self.losses(*batch)
        whole.backward()
        return loss, whole

    def descend(self, *batch: Value) -> Value:
        """Update the parameters once. Returns the loss that they had, without the penalty."""
        loss, _ = self.backward(*batch)
        if self.max_grad_norm is not None:
            optim.clip_grad_norm(self.optimizer.parameters, self.max_grad_norm)
        self.optimizer.step()
        return loss


def _is_public(part: Any, package: ModuleType) -> bool:
    return vars(package).get(getattr(part, "__name__", "")) is part


def _setting(name: str, number: float) -> Value:
    """Not a float, which a trace would compile in, anew for each one that a search tries."""
    return Value(within(name, number), requires_grad=False)
