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
from tinygrad_nn.viz.arrays import Arrays, Json
from tinygrad_nn.viz.cards import Card
from tinygrad_nn.viz.drawing import Drawing
from tinygrad_nn.viz.faces import stack_name
from tinygrad_nn.viz.folding import fitted, holds
from tinygrad_nn.viz.graph import Graph
from tinygrad_nn.viz.inventory import MOST_LISTED, Inventory
from tinygrad_nn.viz.names import caller_variables
from tinygrad_nn.viz.picture import IMAGE_FORMATS, FilePath, save

SCRIPTS = ["model", "numbers", "panel", "camera", "inside", "layout", "search", "explore"]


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
        script="\n".join((static / f"{name}.js").read_text("utf-8") for name in SCRIPTS),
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
        gradients, self.ledger = whole_pass(graph.nodes)
        alarm = graph.first_nan(gradients.get)
        super().__init__(graph, gradients.get, alarm, fitted(graph, depth, budget, alarm.origin))
        self.inventory, self.arrays = Inventory(graph, self.cards, self.names), Arrays()
        if not self.inventory.is_whole:
            self.notes.append(
                f"A page holds up to {MOST_LISTED:,} nodes, so here only stacks of inputs and parameters open."
            )

    def anchor(self, node: Node, part: str) -> dict[str, Any]:
        return {"id": f"{self.ids[node]}_{part}", "href": "#"}  # Graphviz gives an id only to a cell that is a link

    def as_json(self) -> Json:
        ops = [card for card in self.cards.values() if card.inside]
        steps: list[Json] = [{"phase": "start"}, *[{"phase": "forward", "card": self.ids[card.node]} for card in ops]]
        if self.graph.root.requires_grad:
            steps += [{"phase": "seed", "card": self.ids[self.graph.root]}, *self._backward_steps(ops)]
        cards = {self.ids[node]: self._card(card) for node, card in self.cards.items()}
        clusters = {
            key: {"title": title, "cards": [self.ids[card.node] for card in members]}
            for key, (title, members) in self.clusters.items()
        }
        parts = self.inventory.parts(self.arrays, self.gradient, self.ledger.terms)
        alarm = self.origin and {"text": self.alarm, "part": self._part_for(self.origin)}
        lesson = {"cards": cards, "clusters": clusters, "parts": parts, "steps": steps, "alarm": alarm}
        return {**lesson, "scale": self.scale, "bytes": self.arrays.packed()}

    def _part_for(self, node: Node) -> int:
        """The node's own part or, if the graph is too large to list it, that of the card that hides it."""
        index = self.inventory.index
        return index[node if node in index else next(c.node for c in self.cards.values() if holds(c, node))]

    def _card(self, card: Card) -> Json:
        return {
            "name": stack_name(card) if card.alike else self.names[card.node],
            "formula": self.formulas[card.node],
            "kind": card.kind,
            "module": self.graph.name_of_call(card.call),
            "node": None if card.alike else self.inventory.index[card.node],
            "members": self.inventory.members(card),
            "sources": [self.ids[source] for source in card.sources],
            "isComputed": bool(card.inside),
            "value": self.arrays.add(self.gathered(card, Node.computed)),
            "grad": self.arrays.add(self.gradients[card.node]),
        }

    def _arrows_back(self, card: Card) -> Iterator[tuple[int, Node, Term | None]]:
        """The arrows into a card that a gradient goes back along. One to or from a stack has no term."""
        if self.gradients[card.node] is None:
            return
        found = terms(card, self.cards, self.gradient(card.node), self.ledger.kept.get(card.node))
        for position, (source, term) in enumerate(zip(card.sources, found, strict=True)):
            if term or ((card.alike or self.cards[source].alike) and self.gradients[source] is not None):
                yield position, source, term

    @np.errstate(all="ignore")
    def _backward_steps(self, ops: list[Card]) -> list[Json]:
        """One step for each of those arrows, youngest op first."""
        arrows = [(card, *arrow) for card in reversed(ops) for arrow in self._arrows_back(card)]
        remaining = Counter(source for _, _, source, _ in arrows)
        sums: dict[Node, Any] = {}  # None once a stack of cards has added a part that is not shown
        steps, add = [], self.arrays.add
        for card, position, source, term in arrows:
            remaining[source] -= 1
            if term is None or source not in sums:
                sums[source] = term and term.contribution
            elif sums[source] is not None:
                sums[source] = sums[source] + term.contribution
            step: Json = {"phase": "backward", "card": self.ids[card.node], "to": self.ids[source]}
            step |= {"position": position, "remaining": remaining[source], "sum": add(sums[source])}
            if term is not None:
                step |= {"local": add(term.local), "contribution": add(term.contribution)}
                step |= {"isSummed": term.is_summed, "isDropped": _is_dropped(term.local, term.contribution)}
            steps.append(step)
        return steps


def _is_dropped(local: Array | None, contribution: Array) -> bool:
    """Whether a slope that is not finite has left no trace, because a selection dropped those elements."""
    return local is not None and not np.isfinite(local).all() and bool(np.isfinite(contribution).all())
