"""The check of the engine's own gradient, and the reason if it differs from finite differences.

A difference has one of three causes. An op's rule is wrong, which shows when each op is checked alone. Or the point
is a kink, and the difference is gone at a point nearby. Or else the graph was cut somewhere.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.checks import rules
from tinygrad_nn.checks.comparison import Comparison, Trial, backward_passes, weights_for
from tinygrad_nn.checks.differences import magnitudes
from tinygrad_nn.checks.origins import backward_origin
from tinygrad_nn.checks.reports import GradientError, Report
from tinygrad_nn.checks.subject import Call, Subject, joined
from tinygrad_nn.checks.verdicts import Check
from tinygrad_nn.checks.wording import place
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.backward import needs_gradient
from tinygrad_nn.engine.mode import interpreting, recording
from tinygrad_nn.engine.value import value_gradients
from tinygrad_nn.ops import Array

CUTS = "Look for .detach(), .data, .item(), no_grad or a new Value(...) on the way"


class EngineCheck(Check):
    def __init__(self, subject: Subject, order: int, point: Array) -> None:
        self.subject, self.order = subject, order
        self.call = _derivative(subject, order, point)
        root = self.call.result.node
        weights = weights_for(root.value, self.call.sandbox.work + point.size)
        gradients, noise, self.reached = backward_passes(root, self.call.leaves, weights)
        self.comparison = Comparison(
            lambda moved: _derivative(subject, order, moved).result.node.value,
            point,
            root.value,
            weights,
            gradients,
            noise,
        )
        if order == 1 and not self.call.sandbox.has_own_ops:  # a user's kernel might mix the rows of a batch
            self.comparison.on_batch = subject.results_at
        self._audit: rules.Audit | None = None

    @property
    def audit(self) -> rules.Audit:
        if self._audit is None:
            reached = dict(self.reached)
            for root in self.call.lower_orders:  # a tie shapes a derivative through a mask, which no pass follows
                lower = backward_passes(root, self.call.leaves, weights_for(root.value, np.inf)).reached
                reached |= {node: matters | reached.get(node, False) for node, matters in lower.items()}
            self._audit = rules.audit(reached)
        return self._audit

    def is_excused(self) -> bool:
        return self.audit.culprit is None and bool(self.audit.kinked)

    def run(self, report: Report) -> None:
        self.require_a_finite_result()
        if not np.isfinite(self.comparison.gradients).all():
            if self.audit.culprit:
                raise self.not_finite(*self._blame())
            origin = backward_origin(self.call.result.node, abs(np.sign(self.comparison.weights[-1])))
            if origin is None or origin.node.op is not ops.off_the_tip:
                raise self.not_finite(str(origin or ""), origin and str(origin.node.op))  # type: ignore[arg-type]
            self.comparison.gradients = np.nan_to_num(self.comparison.gradients)  # the tip of a cone is a kink
        trials = self.trials()
        verdicts = [trial.verdict for trial in trials if trial.verdict is not None]
        if any((verdict.is_wrong | verdict.is_kink).any() for verdict in verdicts):
            self._explain(trials)
            self._check_nearby()
        elif any(verdict.is_unresolved.any() for verdict in verdicts):
            self._explain(trials)
        self.note(trials, report, tuple(map(str, self._audit.kinked)) if self._audit else ())

    def _explain(self, trials: list[Trial]) -> None:
        """Raise unless all that was amiss comes from kinks or rounding."""
        wrong = next((trial for trial in trials if trial.is_wrong), None)
        if wrong is not None and not self.is_excused():
            wrong = self.comparison.narrowed(wrong)
            raise self.failure(wrong, *(self._blame() if self.audit.culprit else [self._cut(wrong)]))
        if self.audit.culprit:
            raise GradientError(*self._blame())

    def _check_nearby(self) -> None:
        """A kink could hide a fault, so look again from a point that is on none."""
        point = self.comparison.point
        nudge = magnitudes(point) * np.random.default_rng(0).uniform(1e-3, 1e-2, point.size)
        for nudged in (point + nudge, point - nudge):
            try:
                nearby = _NearbyCheck(self.subject, self.order, nudged)
            except (ValueError, ArithmeticError, IndexError):  # outside the function's domain
                continue
            if not np.isnan(nearby.comparison.result).any() and np.isfinite(nearby.comparison.gradients).all():
                return nearby._explain(nearby.trials())

    def _blame(self) -> tuple[str, str]:
        node: Any = self.audit.culprit
        return f"The rule of {place(node)} is wrong: {self.audit.evidence}.", node.op.name

    def _cut(self, trial: Trial) -> str:
        variable, _ = self.subject.locate(trial.positions[0])
        if self.order > 1:
            return (
                "First derivatives are right, so a rule uses numbers that are cut off from the graph. Write rules "
                "with NumPy functions of their arguments, and without .data, .item() or .detach()."
            )
        if self.call.leaves[self.subject.variables.index(variable)] not in self.reached:
            return f"The result depends on {variable.name}, but no gradient arrives there. {CUTS}."
        return (
            f"Every op's own rule is right, so no gradient arrives along one of the paths from {variable.name} to the "
            f"result. {CUTS}, or a branch that treats this very point as a special case."
        )


class _NearbyCheck(EngineCheck):
    def is_excused(self) -> bool:
        return False  # a tie that survives a nudge, as between two dead units, does not bend the function


def _derivative(subject: Subject, order: int, point: Array) -> Call:
    """The function, or for a higher order the recorded gradient of the order below."""
    call = subject.call(point)
    for _ in range(order - 1):
        with interpreting(call.sandbox), recording(True):
            call.lower_orders.append(call.result.node)
            call.result = _recorded_gradient(call.result, call.leaves)
            call.shape = call.result.shape
    return call


def _recorded_gradient(result: Any, leaves: list[Node]) -> Value:
    """The gradient of a weighted sum of the results, as a flat Value that can be differentiated again."""
    seed: Any = Value(np.ones(result.size), requires_grad=False)
    if result.size > 1:
        # Weights that depend on the results also try how each rule treats a gradient that is itself a variable.
        finite: Any = np.where(np.isfinite(result), result, 0)
        seed = weights_for(np.ones(result.size), np.inf)[-1] * (2 + finite / np.sqrt(1 + finite * finite))
    nodes = history([result.node], needs_gradient)
    gradients = value_gradients(nodes, {result.node: seed}) if nodes else {}
    parts = [np.zeros_like(leaf.value) if (g := gradients.get(leaf)) is None else g for leaf in leaves]
    return joined(Value(np.empty(0), requires_grad=False), *parts)
