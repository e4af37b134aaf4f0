"""What the checks hand back: `gradcheck`'s report or error, and `diagnose`'s findings."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tinygrad_nn.checks.wording import element, listed, number
from tinygrad_nn.engine import Node


class GradientError(AssertionError):
    """A gradient is wrong, or can't be checked. The attributes are None where they don't apply.

    `op` names the op whose rule is wrong, `input` and `index` the element, and `analytic` and `numeric` its slope
    by the backward pass and by finite differences.

    >>> try:
    ...     tn.gradcheck(lambda x: x**2, 3.0, gradient=lambda x: x)
    ... except tn.GradientError as error:
    ...     print(error.input, error.analytic, round(error.numeric, 6))
    x 3.0 6.0
    """

    def __init__(
        self,
        message: str,
        op: str | None = None,
        input: str | None = None,
        index: tuple[int, ...] | None = None,
        analytic: float | None = None,
        numeric: float | None = None,
    ) -> None:
        super().__init__(message)
        self.op, self.input, self.index, self.analytic, self.numeric = op, input, index, analytic, numeric


@dataclass(frozen=True)
class Kink:
    """A point with no one slope. `index` is None if it was met along a random direction, and `ops` are at a kink."""

    input: str
    index: tuple[int, ...] | None
    left: float
    right: float
    analytic: float
    order: int = 1
    ops: tuple[str, ...] = ()

    def __str__(self) -> str:
        where = f"along a direction in {self.input}" if self.index is None else f"at {element(self.input, self.index)}"
        cause = f" (from {listed(self.ops)})" if self.ops else ""
        slope = "the slope" if self.order == 1 else f"derivative {self.order}"
        sides = f"{slope} is {number(self.left)} on the left and {number(self.right)} on the right"
        if abs(self.left) == float("inf") or abs(self.right) == float("inf"):
            sides = "the function jumps" if self.order == 1 else f"derivative {self.order - 1} jumps"
        return f"A kink {where}{cause}: {sides}, and the gradient takes {number(self.analytic)}."


@dataclass
class Report:
    """A check that passed. `unresolved` counts slopes that were too small to measure against the result's rounding."""

    inputs: list[str]
    order: int
    elements: int = 0
    directions: int = 0
    unresolved: int = 0
    kinks: list[Kink] = field(default_factory=list)

    def __repr__(self) -> str:
        counts = {"element": self.elements, "random direction": self.directions}
        tried = " and ".join(f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items() if n) or "no elements"
        subject = "The gradient agrees" if self.order == 1 else f"Derivatives up to order {self.order} agree"
        aside = ", away from kinks" if self.kinks else ""
        lines = [f"{subject} with finite differences{aside}: {tried} of {listed(self.inputs)}."]
        lines += map(str, self.kinks[:5])
        if len(self.kinks) > 5:
            lines.append(f"There are {len(self.kinks) - 5} more kinks.")
        if self.unresolved:
            lines.append(
                f"In {self.unresolved} of these, a slope is too small to measure against the result's rounding."
            )
        return "\n".join(lines)


class Finding(NamedTuple):
    """One thing that is wrong: its `kind`, a `message` with the remedy, and the `node` and element where it shows."""

    kind: str
    message: str
    node: Node | None = None
    element: tuple[int, ...] | None = None

    @property
    def op(self) -> str | None:
        """The name of the node's op."""
        return None if self.node is None or self.node.op is None else self.node.op.name

    def __repr__(self) -> str:
        return self.message


class Findings(list[Finding]):
    """A list that prints as its messages."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "No findings."
