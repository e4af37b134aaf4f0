"""A program: the pure dataflow graph that recording hands to planning.

It holds primitive ops only. Composites, backward passes and optimizer updates are already expanded.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygrad_nn.ops import Op


@dataclass(eq=False, slots=True)
class Term:
    """One array of a program: an op's result, a constant (`value` is set), or an input (neither is).

    An op with several results is one term of no particular shape, and each result is a term that picks from it.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    op: Op | None = None
    args: tuple[Term, ...] = ()
    params: dict[str, Any] = field(default_factory=dict)
    value: Any = None

    @property
    def has_several(self) -> bool:
        return self.op is not None and self.op.has_several

    @property
    def is_result(self) -> bool:
        """Whether it is the result number `params["index"]` of its argument."""
        return len(self.args) == 1 and self.args[0].has_several


@dataclass(eq=False)
class Program:
    """Terms to compute from inputs.

    `overwrites` maps an output's position to the position of the input whose buffer it replaces.
    `checks` are terms that can raise, and so must run even when no output needs them.
    """

    inputs: list[Term]
    outputs: list[Term]
    overwrites: dict[int, int] = field(default_factory=dict)
    checks: list[Term] = field(default_factory=list)
    derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # such as its evaluators

    @property
    def buffers(self) -> list[Term]:
        """What a run is given arrays for: the inputs, then each output that overwrites none."""
        return self.inputs + [term for at, term in enumerate(self.outputs) if at not in self.overwrites]


def in_order(roots: Iterable[Term]) -> list[Term]:
    """Every term that `roots` need, each after its arguments."""
    ordered: dict[Term, None] = {}
    waiting = list(roots)[::-1]
    while waiting:
        term = waiting[-1]
        height = len(waiting)
        if term not in ordered:
            for arg in term.args[::-1]:
                if arg not in ordered:
                    waiting.append(arg)
        if len(waiting) == height:
            ordered[waiting.pop()] = None
    return list(ordered)
