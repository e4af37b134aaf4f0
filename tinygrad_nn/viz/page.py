"""`explore`: a drawing, and the arithmetic of every step through it, as one HTML file.

All numbers are worked out here, by the engine. The page's script only shows them in turn.
"""

from __future__ import annotations

import html
import json
import re
from collections import Counter
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node, Value
from tinygrad_nn.ops import Array
from tinygrad_nn.viz.arithmetic import Term, terms, whole_pass
from tinygrad_nn.viz.cards import Card
from tinygrad_nn.viz.drawing import Drawing
from tinygrad_nn.viz.faces import Summary, stack_name
from tinygrad_nn.viz.graph import Graph
from tinygrad_nn.viz.markup import number, shade
from tinygrad_nn.viz.names import caller_variables
from tinygrad_nn.viz.picture import IMAGE_FORMATS, FilePath, save

Json = dict[str, Any]
MOST_ROWS, MOST_COLUMNS = 8, 6  # of an array in the side panel


class Page(str):
    """The text of an HTML page. It shows itself in a notebook."""

    def _repr_html_(self) -> str:
        style = "width:100%;height:620px;border:1px solid #d0d5dd;border-radius:8px"
        return f'<div><iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self)}"></iframe></div>'

    def __repr__(self) -> str:
        return f"<HTML page of {len(self):,} characters>"


def explore(
    value: Value,
    path: FilePath | None = None,
    *,
    depth: int | None = None,
    max_nodes: int = 200,
    direction: str | None = None,
) -> Page:
    """A page that steps through the forward and the backward pass of `value`. It loads nothing from the network.

    The result is the page's HTML, as a string that shows itself in a notebook. The options are those of `draw`.

    >>> x = Value(3.0)
    >>> tn.explore(x * x + x, "steps.html").startswith("<!doctype html>")
    True
    """
    if path is not None and Path(path).suffix[1:].lower() in IMAGE_FORMATS:
        raise ValueError(f"explore writes a web page, not {str(path)!r}. End the name in .html, or use tn.draw.")
    lesson = Lesson(Graph(value, caller_variables()), depth, max_nodes)
    svg = lesson.picture(direction).pipe(format="svg", encoding="utf-8")
    static = files(__package__) / "static"
    page = Template((static / "explore.html").read_text("utf-8")).substitute(
        style=(static / "explore.css").read_text("utf-8"),
        script=(static / "explore.js").read_text("utf-8"),
        svg=re.sub(r"<title>.*?</title>|<a [^>]*>|</a>", "", svg[svg.index("<svg") :]),  # tooltips of Graphviz's ids
        lesson=json.dumps(lesson.as_json(), separators=(",", ":")).replace("<", "\\u003c"),
    )
    if path is not None:
        save(path, page.encode())
    return Page(page)


class Lesson(Drawing):
    """A drawing with the gradients of one fresh backward pass, and the steps that lead to them."""

    page_width = 1500

    def __init__(self, graph: Graph, depth: int | None, budget: int) -> None:
        gradients, self.kept = whole_pass(graph.nodes)
        super().__init__(graph, gradients.get, depth, budget)

    def anchor(self, node: Node, part: str) -> dict[str, Any]:
        return {"id": f"{self.ids[node]}_{part}", "href": "#"}  # Graphviz gives an id only to a cell that is a link

    def as_json(self) -> Json:
        ops = [card for card in self.cards.values() if card.inside]
        steps: list[Json] = [{"phase": "start"}, *[{"phase": "forward", "card": self.ids[card.node]} for card in ops]]
        if self.graph.root.requires_grad:
            steps += [{"phase": "seed", "card": self.ids[self.graph.root]}, *self._backward_steps(ops)]
        return {"cards": {self.ids[node]: self._card(card) for node, card in self.cards.items()}, "steps": steps}

    def _card(self, card: Card) -> Json:
        return {
            "name": stack_name(card) if card.alike else self.names[card.node],
            "formula": self.formulas[card.node],
            "kind": card.kind,
            "keywords": " ".join(sorted({node.op.name for node in card.inside if node.op} | _member_names(card))),
            "sources": [self.ids[source] for source in card.sources],
            "isComputed": bool(card.inside),
            "value": _shown(self.gathered(card, Node.computed)),
            "grad": _shown(self.gradients[card.node], self.scale),
        }

    def _arrows_back(self, card: Card) -> Iterator[tuple[int, Node, Term | None]]:
        """The arrows into a card that a gradient goes back along. One to or from a stack has no term."""
        if self.gradients[card.node] is None:
            return
        found = terms(card, self.cards, self.gradient(card.node), self.kept.get(card.node))
        for position, (source, term) in enumerate(zip(card.sources, found, strict=True)):
            if term or ((card.alike or self.cards[source].alike) and self.gradients[source] is not None):
                yield position, source, term

    @np.errstate(all="ignore")
    def _backward_steps(self, ops: list[Card]) -> list[Json]:
        """One step for each of those arrows, youngest op first."""
        arrows = [(card, *arrow) for card in reversed(ops) for arrow in self._arrows_back(card)]
        remaining = Counter(source for _, _, source, _ in arrows)
        sums: dict[Node, Any] = {}  # None once a stack of cards has added a part that is not shown
        steps = []
        for card, position, source, term in arrows:
            remaining[source] -= 1
            so_far = sums.get(source, 0)
            sums[source] = None if term is None or so_far is None else so_far + term.contribution
            step: Json = {"phase": "backward", "card": self.ids[card.node], "to": self.ids[source]}
            step |= {"position": position, "remaining": remaining[source], "sum": _shown(sums[source], self.scale)}
            if term is not None:
                step |= {"local": _shown(term.local), "contribution": _shown(term.contribution, self.scale)}
                step |= {"isSummed": term.is_summed, "isDropped": _is_dropped(term.local, term.contribution)}
            steps.append(step)
        return steps


def _member_names(card: Card) -> set[str]:
    return {member.name for member in card.alike[:1000] if member.name}


def _is_dropped(local: Array | None, contribution: Array) -> bool:
    """Whether a slope that is not finite has left no trace, because a selection dropped those elements."""
    return local is not None and not np.isfinite(local).all() and bool(np.isfinite(contribution).all())


def _shown(numbers: Array | Summary | None, scale: float | None = None) -> Json | None:
    """Numbers as the page prints them: `rows` of cells if they are few, and otherwise a `summary`."""
    if numbers is None:
        return None
    if isinstance(numbers, Summary):
        return {"summary": str(numbers)}
    width = numbers.shape[-1] if numbers.ndim else 1
    if not 0 < numbers.size <= MOST_ROWS * min(width, MOST_COLUMNS) or (numbers.ndim > 1 and width > MOST_COLUMNS):
        return {"summary": f"shape {numbers.shape}: {Summary([numbers])}"}
    cells = [
        {"text": number(x, 4 if numbers.size == 1 else 3), "exact": str(x), "colour": scale and shade(x, scale)}
        for x in numbers.flat
    ]
    width = min(width, MOST_COLUMNS)
    return {"rows": [cells[start : start + width] for start in range(0, len(cells), width)]}
