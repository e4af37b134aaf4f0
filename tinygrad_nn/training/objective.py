"""One step of training, written as a user would write it. `steps` compiles and repeats it.

A loss divides by the weights of its own batch, which would make a batch of light rows pull as hard as one of heavy
rows. So it is scaled by the batch's *heaviness*: its mean weight over that of all the data. For class weights, ignored
labels and batches that the user makes, the mean of all is not known beforehand, and the mean so far stands in for it.
In a loss that adds up several terms, each term with such labels is scaled by itself.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tinygrad_nn import nn, optim
from tinygrad_nn.engine import Value, effects
from tinygrad_nn.nn.arguments import as_value, cast, within
from tinygrad_nn.nn.losses import IGNORED, label_weights, penalized, total_weight
from tinygrad_nn.ops import Array, composite
from tinygrad_nn.training.data import members
from tinygrad_nn.training.evaluation import Forward
from tinygrad_nn.training.scores import bare, is_public, options, scored
from tinygrad_nn.training.state import Learner
from tinygrad_nn.training.stock import is_stock_model
from tinygrad_nn.training.strays import refuse_strays
from tinygrad_nn.training.terms import with_scaled_terms

# A batch's loss, the model's output if it is kept, and the mean weight of its labels if the loss weights them.
Losses = tuple[Value, Any, Value | None]


class Objective:
    """What `fit` minimises: the loss of a batch, and perhaps a penalty on the weights.

    A batch is its inputs and targets, and perhaps weights whose mean is 1 and the batch's `heaviness`.
    """

    keeps_output = False
    may_occur: Callable[[int], bool]  # whether a label may be among the targets
    knows_mean_weight = True  # if not, a heaviness that is passed in is the batch's mean weight itself

    def __init__(self, learner: Learner, loss: Callable[..., Any], l2: float, max_grad_norm: float | None) -> None:
        self.model, self.forward, self.loss = learner.model, Forward(learner.model), loss
        self.optimizer: Any = learner.optimizer
        self.seen, self.is_sum = learner.seen, options(loss).get("reduction") == "sum"
        if isinstance(self.optimizer, optim.LBFGS) and max_grad_norm is not None:
            raise ValueError("LBFGS's line search needs the true gradient. Leave max_grad_norm out.")
        self.l2 = _setting("l2", l2)
        self.max_grad_norm = None if max_grad_norm is None else _setting("max_grad_norm", max_grad_norm)
        self.parameters = [*self.model.parameters(), *learner.outsiders]
        refuse_strays(self.model, self.parameters)
        self.penalized = penalized(self.model) if l2 else []

    def expect(self, targets: Any) -> None:
        """Take note of all the targets. Those of the user's batches are not known, and are given as None."""
        self.knows_mean_weight = targets is not None
        self.may_occur = cache(lambda label: not isinstance(targets, np.ndarray) or bool((targets == label).any()))

    def is_stock(self) -> bool:
        """Whether a step is all the library's own code. If so it can be traced once, and nobody could tell."""
        return (
            is_stock_model(self.model)
            and is_public(self.loss, nn)
            and is_public(type(self.optimizer), optim)
            and "step" not in vars(self.optimizer)
        )

    def takes_bare_targets(self) -> bool:
        """Whether the loss may be given arrays. If a label may be ignored, each batch must record its weights."""
        if bare(self.loss) in (nn.cross_entropy, nn.nll_loss):
            return not self.may_occur(options(self.loss).get("ignore_index", IGNORED))
        return is_public(bare(self.loss), nn)

    def losses(self, x: Any, y: Any, weight: Any = None, heaviness: Any = None) -> tuple[Losses, Value]:
        """The batch's results, and what is minimised."""
        losses, whole, _ = self._losses(self.forward(x), y, weight, heaviness)
        if (label_weight := losses[2]) is not None or (heaviness is not None and not self.knows_mean_weight):
            heaviness = self._over_mean_so_far(0, _rows(y), _or_one(heaviness), _or_one(label_weight))
        if heaviness is not None:
            whole = whole * cast(heaviness, whole.dtype)
        return losses, whole + self._penalty() if self.penalized else whole

    def backward(self, *batch: Any) -> tuple[Losses, Value]:
        """Give the parameters the gradient of this batch alone. Returns its `losses`."""
        self.clear()
        losses, whole = self.losses(*batch)
        whole.backward()
        return losses, whole

    def descend(self, *batch: Any) -> Losses:
        """Update the parameters once. Returns the results that they gave before."""
        losses, _ = self.backward(*batch)
        self._update()
        return losses

    def clear(self) -> None:
        effects.clear_gradients(self.parameters)

    def accumulate(self, x: Any, y: Any, weight: Any, heaviness: Value, scale: Value) -> tuple[Losses, Value]:
        """Add the gradient of the batch's summed loss. Returns its results, and what its mean divided by."""
        losses, whole, weights = self._losses(output := self.forward(x), y, weight, heaviness)
        if weights is not None:
            counted = weights.sum()
        elif is_public(bare(self.loss), nn):
            counted = total_weight(self.loss, output, y, weight)
        else:
            counted = as_value(np.float64(_rows(y)))
        (whole * cast(counted * scale, whole.dtype)).backward()
        return losses, counted

    def descend_accumulated(self, scale: Value, rows: Value, heaviness: Value, label_weight: Value) -> None:
        """Update the parameters once. `scale` times their gradients is that of the mean loss of all the `rows`."""
        scale = scale * self._over_mean_so_far(0, rows, heaviness, label_weight)
        effects.edit_gradients(_scaled, self.parameters, [scale])
        if self.penalized:
            self._penalty().backward()
        self._update()

    def _over_mean_so_far(self, term: int, rows: Any, heaviness: Any, label_weight: Any) -> Value:
        """The product of the two weights, over the mean so far of whatever in it is not yet relative to a mean.

        For a `term` from 1 on it is only the labels' weight, since the whole loss gets the heaviness.
        """
        is_relative = self.knows_mean_weight or term > 0
        seen = _counted_in(self.seen(term), rows, heaviness, label_weight, is_relative=is_relative)
        if not isinstance(self.optimizer, optim.LBFGS):  # whose search must find the same loss each time
            self.seen(term).data = seen
        return _over_mean(seen, 1.0 if term else heaviness, label_weight)

    def _losses(self, output: Any, y: Any, weight: Any, heaviness: Any) -> tuple[Losses, Value, Value | None]:
        """With the loss to differentiate, and the weight of each label if the loss as a whole has such."""
        loss = scored(self.loss, output, y, weight)
        if not isinstance(loss, Value):
            raise TypeError(
                f"The loss gave a {type(loss).__name__}, which has no gradient. Compute it from the prediction with "
                "nn's losses or NumPy's functions, without .data or .item()."
            )
        kept = output if self.keeps_output else None
        if (weights := label_weights(loss._peek(), self.may_occur)) is not None:
            return (loss, kept, weights.mean()), loss, weights

        def scale(term: int, weights: Value) -> Value:
            return self._over_mean_so_far(1 + term, _rows(y), _or_one(heaviness), weights.mean())

        return (loss, kept, None), with_scaled_terms(loss, self.may_occur, scale), None

    def _penalty(self) -> Value:
        return nn.l2_penalty(self.penalized, cast(self.l2, np.finfo(self.penalized[0].dtype).dtype))

    def _update(self) -> None:
        if self.max_grad_norm is not None:
            optim.clip_grad_norm(self.optimizer.parameters, self.max_grad_norm)
        self.optimizer.step()


@composite
def _counted_in(seen: Array, rows: Array, heaviness: Array, label_weight: Array, is_relative: bool) -> Array:
    return seen + rows * np.where([True, False], heaviness * label_weight, heaviness if is_relative else 1)


@composite
def _over_mean(seen: Array, heaviness: Array, label_weight: Array) -> Array:
    return heaviness * label_weight * seen[1] / np.where(seen[0] == 0, 1, seen[0])


def _or_one(number: Value | None) -> Any:
    return 1.0 if number is None else number


def _rows(y: Any) -> int:
    return len(members(y)[0])


def _scaled(gradients: list[Array], scale: Array) -> tuple[list[Array], Array]:
    return [gradient * scale.astype(gradient.dtype) for gradient in gradients], scale


def _setting(name: str, number: float) -> Value:
    """Not a float, which a trace would compile in, anew for each one that a search tries."""
    return Value(within(name, number), requires_grad=False)
