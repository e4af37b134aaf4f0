"""The check of a gradient that the user derived, in place of the engine's."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.checks.comparison import Comparison, rounding_of, weights_for
from tinygrad_nn.checks.differences import EPSILON
from tinygrad_nn.checks.reals import as_reals, wide_dtype
from tinygrad_nn.checks.reports import GradientError, Report
from tinygrad_nn.checks.subject import Subject, parts_of
from tinygrad_nn.checks.verdicts import Check
from tinygrad_nn.engine import Value
from tinygrad_nn.ops import Array


class HandCheck(Check):
    claimant = "yours"

    def __init__(self, subject: Subject, gradient: Any) -> None:
        self.subject, self.call = subject, subject.call_on_arrays(subject.start)
        self.require_a_finite_result()
        result = self.call.result.node.value
        given = self._per_variable(subject.ask(gradient) if callable(gradient) else gradient)
        shapes = [variable.start.shape for variable in subject.variables]
        pairs = zip(given, subject.variables, strict=False)
        reals = [as_reals(part + 0j if variable.start.dtype.kind == "c" else part.real) for part, variable in pairs]
        if [part.shape for part in given] == shapes:
            weights = np.ones((1, result.size))
            gradients = np.concatenate([part.reshape(1, -1) for part in reals], axis=1)
        elif [part.shape for part in given] == [self.call.shape + shape for shape in shapes]:  # Jacobians
            weights = weights_for(result, subject.start.size + 1)
            gradients = weights @ np.concatenate([part.reshape(result.size, -1) for part in reals], axis=1)
        else:
            wanted = ", ".join(f"{variable.name} {variable.start.shape}" for variable in subject.variables)
            raise GradientError(
                f"Your gradient has the shapes {', '.join(str(part.shape) for part in given)}, but it needs one array "
                f"for each input, in that input's shape: {wanted}. To hold an input fixed, capture it in a lambda."
            )
        noise = rounding_of(result, weights) + EPSILON * np.nansum(abs(gradients * subject.start), axis=1)
        self.comparison = Comparison(
            lambda moved: subject.call_on_arrays(moved).result.node.value,
            subject.start,
            result,
            weights,
            gradients,
            noise,
        )

    def _per_variable(self, given: Any) -> list[Array]:
        count = len(self.subject.variables)
        parts = list(parts_of(given))
        if len(parts) != count and isinstance(given, list | tuple):  # some arrays are written as lists
            parts = list(given) if len(given) == count else [given]
        if len(parts) == 1 < count == np.size(parts[0]):  # one array for several scalars
            parts = list(parts[0])
        arrays = [Value(part, requires_grad=False).node.computed() for part in parts]
        return [array.astype(wide_dtype(array.dtype)) for array in arrays]

    def run(self, report: Report) -> None:
        if not np.isfinite(self.comparison.gradients).all():
            raise self.not_finite("")
        trials = self.trials()
        if trials and trials[-1].is_wrong:
            raise self.failure(self.comparison.narrowed(trials[-1]), "")
        self.note(trials, report)
