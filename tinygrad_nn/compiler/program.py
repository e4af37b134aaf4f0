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
    """One array of a program: an op's result, a constant (`value` is set), or an input (neither is)."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    op: Op | None = None
    args: tuple[Term, ...] = ()
    params: dict[str, Any] = field(default_factory=dict)
    value: Any = None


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


def in_order(roots: Iterable[Term]) -> list[Term]:
    """Every term that `roots` need, each after its arguments."""
    ordered: dict[Term, None] = {}
    for root in roots:
        stack = [(root, iter(root.args))]
        while stack:
            term, args = stack[-1]
            needed = next((arg for arg in args if arg not in ordered), None)
            if needed is None:
                ordered[term] = None
                stack.pop()
            else:
                stack.append((needed, iter(needed.args)))
    return list(ordered)
