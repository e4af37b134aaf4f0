"""One step of training, written as a user would write it. `steps` compiles and repeats it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_nn import nn, optim
from tinygrad_nn.engine import Value, effects
from tinygrad_nn.nn.arguments import cast, within
from tinygrad_nn.nn.losses import penalized, total_weight
from tinygrad_nn.ops import Array
from tinygrad_nn.training.evaluation import Forward
from tinygrad_nn.training.scores import bare, is_public, scored
from tinygrad_nn.training.state import Learner
from tinygrad_nn.training.stock import is_stock_model


class Objective:
    """What `fit` minimises: the loss of a batch, and perhaps a penalty on the weights.

    A batch is its inputs and targets, and perhaps their `weight` and a `scale` for the loss. With `keeps_output`, the
    model's output is returned beside each loss, and otherwise None.
    """

    keeps_output = False

    def __init__(self, learner: Learner, loss: Callable[..., Any], l2: float, max_grad_norm: float | None) -> None:
        self.model, self.forward, self.loss = learner.model, Forward(learner.model), loss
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
            is_stock_model(self.model)
            and is_public(self.loss, nn)
            and is_public(type(self.optimizer), optim)
            and "step" not in vars(self.optimizer)
        )

    def losses(self, x: Any, y: Any, weight: Any = None, scale: Any = None) -> tuple[Value, Any, Value]:
        """The plain loss, the output, and what is minimised."""
        loss = self._loss(output := self.forward(x), y, weight)
        whole = loss if scale is None else loss * cast(scale, loss.dtype)
        return loss, output if self.keeps_output else None, whole + self._penalty() if self.penalized else whole

    def backward(self, *batch: Any) -> tuple[Value, Any, Value]:
        """Give the parameters the gradient of this batch alone. Returns its `losses`."""
        self.clear()
        losses = self.losses(*batch)
        losses[2].backward()
        return losses

    def descend(self, *batch: Any) -> tuple[Value, Any]:
        """Update the parameters once. Returns the plain loss that they had, and the output."""
        loss, output, _ = self.backward(*batch)
        self._update()
        return loss, output

    def clear(self) -> None:
        effects.clear_gradients(self.parameters)

    def accumulate(self, x: Any, y: Any, weight: Any, scale: Value, rows: Value) -> tuple[Value, Any, Value]:
        """Add the gradient of the batch's summed loss. Returns its mean, the output, and what that mean divided by."""
        loss = self._loss(output := self.forward(x), y, weight)
        counted = total_weight(self.loss, output, y, weight) if is_public(bare(self.loss), nn) else rows
        (loss * cast(counted * scale, loss.dtype)).backward()
        return loss, output if self.keeps_output else None, counted

    def descend_accumulated(self, scale: Value) -> None:
        """Update the parameters once, by `scale` times the gradients that they hold."""
        effects.edit_gradients(_scaled, self.parameters, [scale])
        if self.penalized:
            self._penalty().backward()
        self._update()

    def _loss(self, output: Any, y: Any, weight: Any) -> Value:
        loss = scored(self.loss, output, y, weight)
        if not isinstance(loss, Value):
            raise TypeError(
                f"The loss gave a {type(loss).__name__}, which has no gradient. Compute it from the prediction with "
                "nn's losses or NumPy's functions, without .data or .item()."
            )
        return loss

    def _penalty(self) -> Value:
        return nn.l2_penalty(self.penalized, cast(self.l2, np.finfo(self.penalized[0].dtype).dtype))

    def _update(self) -> None:
        if self.max_grad_norm is not None:
            optim.clip_grad_norm(self.optimizer.parameters, self.max_grad_norm)
        self.optimizer.step()


def _scaled(gradients: list[Array], scale: Array) -> tuple[list[Array], Array]:
    return [gradient * scale.astype(gradient.dtype) for gradient in gradients], scale


def _setting(name: str, number: float) -> Value:
    """Not a float, which a trace would compile in, anew for each one that a search tries."""
    return Value(within(name, number), requires_grad=False)
