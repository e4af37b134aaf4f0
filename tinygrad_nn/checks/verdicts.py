"""What both kinds of check share: running the trials of a comparison, and putting how they came out into words."""

from __future__ import annotations

import numpy as np

from tinygrad_nn.checks.comparison import Comparison, Trial
from tinygrad_nn.checks.origins import forward_origin
from tinygrad_nn.checks.reals import PARTS
from tinygrad_nn.checks.reports import GradientError, Kink, Report
from tinygrad_nn.checks.subject import Call, Subject
from tinygrad_nn.checks.wording import apart, element, number


class Check:
    """One comparison at one point, and the words for how it came out."""

    claimant = "backward"
    subject: Subject
    call: Call
    comparison: Comparison
    order = 1

    def trials(self) -> list[Trial]:
        """All of them, or those up to the first that is wrong."""
        trials = []
        for trial in self.comparison.trials(self.subject.ends, self.call.sandbox.work):
            trials.append(trial)
            if trial.is_wrong and not self.is_excused():
                break
        return trials

    def is_excused(self) -> bool:
        """Whether a kink inside the function may account for a difference."""
        return False

    def note(self, trials: list[Trial], report: Report, ops: tuple[str, ...] = ()) -> None:
        if self.order == 1:
            report.elements = sum(len(trial.positions) == 1 for trial in trials)
            report.directions = len(trials) - report.elements
        for positions, claimed, verdict in trials:
            if verdict is None:
                continue
            report.unresolved += bool(verdict.is_unresolved[-1])
            for row in np.flatnonzero(verdict.is_kink | verdict.is_wrong)[:1]:
                variable, index = self.subject.locate(positions[0])
                left, right = (float(f"{side.slope[row]:.9g}") for side in (verdict.left, verdict.right))
                where = index if len(positions) == 1 else None
                report.kinks.append(Kink(variable.name, where, left, right, float(claimed[row]), self.order, ops))

    def failure(self, trial: Trial, reason: str, op: str | None = None) -> GradientError:
        positions, claimed, verdict = trial
        assert verdict is not None
        row = int(verdict.is_wrong.argmax())
        variable, index = self.subject.locate(positions[0])
        analytic, numeric = float(claimed[row]), float(verdict.best.slope[row])
        given, true = apart(analytic, numeric)
        where = self.subject.name_of(positions[0]) if len(positions) == 1 else f"a random direction in {variable.name}"
        at = f" = {number(self.comparison.point[positions[0]])}" if len(positions) == 1 else ""
        message = (
            f"The gradient of {self._result_name(row)} with respect to {where}{at} is wrong: {self.claimant} gives "
            f"{given}, but finite differences give {true} (to within {verdict.best.error[row]:.0e}).\n{reason}"
        )
        return GradientError(message.strip(), op, variable.name, index if at else None, analytic, numeric)

    def _result_name(self, row: int) -> str:
        name = "result" if self.order == 1 else f"derivative {self.order - 1}"
        picked = np.flatnonzero(weights := self.comparison.weights[row])
        if len(picked) > 1:
            return f"{'the' if np.all(weights == 1) else 'a weighted'} sum of {'the ' * (self.order == 1)}{name}"
        index, part = np.unravel_index(picked[0], self.call.shape), ""
        if [source.value.dtype.kind for source in self.call.result.node.inputs] == ["c"]:
            index, part = index[:-1], PARTS[index[-1]]
        name = element(name, index) + part
        name = "the result" if name == "result" else name
        return name if weights[picked[0]] == 1 else f"{number(weights[picked[0]])} times {name}"

    def require_a_finite_result(self) -> None:
        root = self.call.result.node
        if np.isnan(root.value).any() or (root.value.size and np.isinf(root.value).all()):
            origin = next(filter(None, map(forward_origin, root.inputs)), "")
            raise GradientError(f"The function is not finite at these inputs, so it has no gradient there. {origin}")

    def not_finite(self, reason: str, op: str | None = None) -> GradientError:
        gradients = self.comparison.gradients[-1]
        position = int(np.isfinite(gradients).argmin())
        variable, index = self.subject.locate(position)
        where = f"{self.subject.name_of(position)} = {number(self.comparison.point[position])}"
        name = "The gradient" if self.order == 1 else f"Derivative {self.order}"
        return GradientError(
            f"{name} with respect to {where} is not finite. {reason}".strip(), op, variable.name, index
        )
