"""How messages name numbers, elements and the places in a model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node
from tinygrad_nn.nn import Module
from tinygrad_nn.ops import Op


def number(value: Any, digits: int = 6) -> str:
    if np.iscomplexobj(value):
        imaginary = number(value.imag, digits)
        return f"{number(value.real, digits)}{'' if imaginary.startswith('-') else '+'}{imaginary}j"
    return f"{float(value) + 0.0:.{digits}g}".replace("nan", "NaN")


def apart(one: float, other: float) -> tuple[str, str]:
    """Two numbers, with enough digits to show that they differ."""
    digits = next((n for n in range(4, 15) if number(one, n) != number(other, n)), 4) + 2
    return number(one, digits), number(other, digits)


def element(name: str, index: Sequence[Any]) -> str:
    return f"{name}[{', '.join(str(int(i)) for i in index)}]" if len(index) else name


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def owners(node: Node) -> Iterator[Any]:
    """The modules and composite ops inside which a node was made, innermost first."""
    scope = node.scope
    while scope is not None:
        scope, owner = scope
        yield owner


def module_name(node: Node) -> str:
    """The innermost module that made a node, by its path in the outermost. Empty if there is none."""
    modules = [owner for owner in owners(node) if isinstance(owner, Module)]
    if not modules:
        return ""
    path = next((path for path, module in modules[-1].named_modules() if module is modules[0]), "")
    return type(modules[0]).__name__ + (f" '{path}'" if path else "")


def place(node: Node) -> str:
    """A node's op, with its label, its composite op and its module where it has them."""
    composites = [owner.name.lstrip("_") for owner in owners(node) if isinstance(owner, Op)]
    module = next((owner for owner in owners(node) if isinstance(owner, Module)), None)
    if type(module).__module__.startswith("tinygrad_nn."):  # "in dense in Layer" would say the same thing twice
        composites = []
    label = [] if node.label is None else [f"{node.op} '{node.label}'"]
    return " in ".join(filter(None, [*(label or [str(node.op)]), *composites[-1:], module_name(node)]))


def source_line(node: Node) -> str:
    """The user's line as a traceback shows it, if `debug` noted one."""
    line = getattr(node, "line", None)
    return "" if line is None else f"\n{line}"
