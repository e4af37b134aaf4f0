"""What is printed on a card: a title, then its value and its gradient."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_nn.ops import Array
from tinygrad_nn.viz.cards import Card
from tinygrad_nn.viz.folding import action
from tinygrad_nn.viz.markup import ALARM, INK, MUTED, cell, counted, number, shade, shortened, span, table

MOST_NUMBERS, MOST_COLUMNS = 16, 6  # an array that is larger shows a summary
FAINT = "#1f29370d"  # nearly transparent
LONGEST_LINE = 30
Anchor = Callable[[str], dict[str, Any]]  # the attributes that let a page find the value or the gradient


def face(heading: list[str], data: Array | None, gradient: Array | None, scale: float, anchor: Anchor) -> str:
    """A card's label. `data` or `gradient` is None if there is none to show."""
    rows = [[cell(line, colspan=2)] for line in heading]
    for word, numbers, colours in [("value", data, None), ("grad", gradient, scale)]:
        if numbers is not None:
            block = cell(_numbers(numbers, colours), cellpadding=1, **anchor(word))
            rows.append([cell(span(word + " ", MUTED, 11), align="left"), block])
    return f"<{table(rows)}>"


def title(name: str, formula: str) -> list[str]:
    if not formula:
        return [span(name, size=14, bold=True)]
    if len(name) + len(formula) > LONGEST_LINE or "\n" in name:
        return [span(name, size=14, bold=True), span(f"= {formula}", size=14)]
    return [span(name, size=14, bold=True) + span(f" = {formula}", size=14)]


def brief_title(card: Card, name: str, formula: str, module_name: str) -> list[str]:
    """One line, for a card that shows no numbers."""
    text = span(name, size=14, bold=True) + (span(f" = {formula}", size=14) if formula else "")
    return [text + span("  " + "  ".join(filter(None, [module_name, str(card.node.value.shape)])), MUTED, 11)]


def stack_name(card: Card) -> str:
    word, *others = set(map(action, card.alike))
    return f"{len(card.alike):,} more steps" if others else f"{len(card.alike):,} × {shortened(word)}"


def stack_title(card: Card) -> list[str]:
    actions, names, lines = Counter(map(action, card.alike)), [member.name or "" for member in card.alike], []
    if len(actions) > 1:
        lines = [f"{n:,} × {shortened(word)}" for word, n in actions.most_common(4)] + ["…"] * (len(actions) > 4)
    elif all(names):
        lines = first_and_last(names)
    return [span(stack_name(card), size=14, bold=True), *[span(line, MUTED, 12) for line in lines]]


def first_and_last(names: list[str]) -> list[str]:
    lines = names if len(names) < 3 else [names[0], f"… {names[-1]}"]
    return [", ".join(lines)] if lines and sum(map(len, lines)) <= LONGEST_LINE else lines


def is_small(array: Array) -> bool:
    return array.size <= MOST_NUMBERS


class Summary:
    """The range of many numbers or, if they are complex, of their absolute values."""

    def __init__(self, arrays: list[Array]) -> None:
        numbers = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=None)
        is_nan = np.isnan(numbers)
        self.nans = int(is_nan.sum())
        known = numbers[~is_nan] if self.nans else numbers
        self.is_complex = np.iscomplexobj(known)
        known = abs(known) if self.is_complex else known
        self.ends = [known.min(), known.max()] if known.size else []

    def __str__(self) -> str:
        ends = "|z| " * (self.is_complex and bool(self.ends)) + " to ".join(number(end, 3) for end in self.ends)
        parts = [ends, f"{self.nans:,} NaN" if self.nans else ""]
        return ", ".join(filter(None, parts)) or "empty"


def _numbers(numbers: Array | Summary, scale: float | None) -> str:
    def one(x: Any, digits: int, size: int, is_modulus: bool = False) -> str:
        text = span(number(x, digits), INK if np.isfinite(x) else ALARM, size, bold=not np.isfinite(x))
        return cell(text, width=36, bgcolor=FAINT if scale is None else shade(complex(x) if is_modulus else x, scale))

    if isinstance(numbers, Summary) or not is_small(numbers):
        summary = numbers if isinstance(numbers, Summary) else Summary([numbers])
        ends = [one(end, 2, 13, summary.is_complex) for end in summary.ends]
        rows = [[ends[0], cell(span("to", MUTED, 11)), ends[1]]] if ends else []
        if ends and summary.ends[0] == summary.ends[1] and not summary.nans:
            rows = [[cell(span("all", MUTED, 11)), ends[0]]]
        if ends and summary.is_complex:
            rows[0].insert(0, cell(span("|z|", MUTED, 11)))
        if summary.nans or not ends:
            rows.append([cell(span(f"{summary.nans:,} NaN", ALARM, bold=True), colspan=3)])
    elif numbers.size == 0:
        rows = [[cell(span("empty", MUTED))]]
    elif numbers.size == 1:
        rows = [[one(numbers.flat[0], 4, 14)]]
    else:
        cells, width = [one(x, 2, 13) for x in numbers.flat], numbers.shape[-1]
        width = width if width <= MOST_COLUMNS - 2 * np.iscomplexobj(numbers) else 4
        rows = [cells[start : start + width] for start in range(0, len(cells), width)]
    return table(rows, cellspacing=1, cellpadding=2)


def details(card: Card, module_name: str) -> list[str]:
    """The small print under a title."""
    facts = [f"shape {card.node.value.shape}"] if card.node.value.shape else []
    if card.kind == "module":
        size = sum(parameter.size for parameter in card.call.owner.parameters())  # type: ignore[union-attr]
        facts.insert(0, ", ".join(filter(None, [module_name, counted(size, "parameter") if size else ""])))
    return [span(fact, MUTED, 11) for fact in facts if fact]
