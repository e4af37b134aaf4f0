"""`draw`: the cards of a graph as DOT, with clusters for modules, slopes on the arrows and a legend."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import graphviz
import numpy as np

from tinygrad_nn.engine import Node, Value
from tinygrad_nn.ops import Array
from tinygrad_nn.viz import faces
from tinygrad_nn.viz.arithmetic import slopes
from tinygrad_nn.viz.cards import Card, cluster_key, common_place
from tinygrad_nn.viz.folding import View, fitted, holds, tangle
from tinygrad_nn.viz.formulas import formula, name_cards
from tinygrad_nn.viz.graph import Alarm, Graph
from tinygrad_nn.viz.markup import (
    ALARM,
    FONT,
    INPUT,
    INPUT_PALE,
    LINE,
    MUTED,
    OUTLINE,
    PARAMETER,
    PARAMETER_PALE,
    SLOPE,
    WHITE,
    caption,
    cell,
    largest,
    number,
    shade,
    span,
    swatch,
    table,
)
from tinygrad_nn.viz.names import caller_variables
from tinygrad_nn.viz.paging import BUDGET, PAGE_HEIGHT, PAGE_WIDTH, SLACK, views
from tinygrad_nn.viz.picture import FilePath, Picture

# Kinds differ in outline as well as in colour.
STYLES = {
    "input": {"style": "rounded,filled", "fillcolor": INPUT_PALE, "color": INPUT, "penwidth": "1.8"},
    "parameter": {"style": "filled", "fillcolor": PARAMETER_PALE, "color": PARAMETER, "penwidth": "1.8"},
    "constant": {"style": "rounded,dashed,filled", "fillcolor": WHITE, "color": LINE},
    "computed": {"style": "rounded,filled", "fillcolor": WHITE, "color": OUTLINE},
    "module": {"style": "rounded,filled", "fillcolor": "#f6f7fa", "color": OUTLINE, "peripheries": "2"},
    "folded": {"shape": "box3d", "style": "filled", "fillcolor": WHITE, "color": OUTLINE},
}
MOST_CURVED = 1200  # curving the arrows of a worse tangle would take minutes, so they go straight
CLUSTER_FILLS = ("#f7f8fb", "#eceff5")


def draw(
    value: Value,
    path: FilePath | None = None,
    *,
    depth: int | None = None,
    max_nodes: int | None = None,
    direction: str | None = None,
) -> Picture:
    """Draw the graph that led to `value`: names, values, gradients, and the local derivative on each arrow.

    `path` may end in .svg, .png, .pdf or .dot. By default, the picture is simplified until it fits a page. `depth` is
    how many levels of modules to open, and a graph of more than `max_nodes` (60) is folded: given either, the picture
    may be of any size. `direction` is "LR" or "TB"; by default, whichever suits a page.

    >>> x = Value(3.0)
    >>> y = x * x
    >>> y.backward()
    >>> tn.draw(y, "square.svg").source.count("->")
    2
    """
    graph = Graph(value, caller_variables())
    alarm = graph.first_nan(Node.gradient)
    if depth is None and max_nodes is None:
        for view in views(graph, alarm.origin):
            drawing = Drawing(graph, Node.gradient, alarm, view)
            if drawing.fits_page():
                break
    else:
        view = fitted(graph, depth, BUDGET if max_nodes is None else max_nodes, alarm.origin)
        drawing = Drawing(graph, Node.gradient, alarm, view)
    picture = drawing.picture(direction)
    if path is not None:
        picture.write(path)
    return picture


class Drawing:
    """The cards of one graph, with their names and the gradients that `gradient` gives for their nodes."""

    page_width = PAGE_WIDTH

    def __init__(self, graph: Graph, gradient: Callable[[Node], Array | None], alarm: Alarm, view: View) -> None:
        self.graph, self.gradient = graph, gradient
        self.origin, self.alarm = alarm
        self.cards, self.notes, self.is_brief = view.cards, list(view.notes), view.is_brief
        self.is_whole = not view.notes
        for node, card in self.cards.items():
            if card.kind == "constant" and (name := graph.name_of_data(node) or (node.value.shape and card.name)):
                card.name, card.kind = card.name or name, "input"
        self.names = name_cards(self.cards, {})
        self.clusters: dict[str, tuple[str, list[Card]]] = {}  # by id: the heading, and the cards within
        self.ids = {node: f"n{i}" for i, node in enumerate(self.cards)}
        self.formulas = {
            node: card.note if card.alike else formula(card, self.cards, self.names)
            for node, card in self.cards.items()
        }
        self.gradients = {node: self.gathered(card, gradient) for node, card in self.cards.items()}
        known = [g for g in self.gradients.values() if g is not None]
        self.scale = largest(g.ends if isinstance(g, faces.Summary) else g for g in known)
        if graph.root.requires_grad and not known:
            self.notes.append("No gradients yet: call backward() first.")

    def fits_page(self) -> bool:
        _, (width, height) = self._best_layout
        return max(width / self.page_width, height / PAGE_HEIGHT) <= (SLACK if self.is_whole else 1)

    def picture(self, direction: str | None) -> Picture:
        if direction not in (None, "LR", "TB"):
            raise ValueError(f'direction is "LR" (left to right), "TB" (top to bottom) or None, not {direction!r}.')
        return self._best_layout[0] if direction is None else self._picture(direction)

    @cached_property
    def _best_layout(self) -> tuple[Picture, tuple[float, float]]:
        """Left to right, unless that is too wide and top to bottom is narrower."""
        across = self._picture("LR")
        if (size := across.size())[0] <= self.page_width:
            return across, size
        down = across.copy()
        down.graph_attr["rankdir"] = "TB"
        return min((down, down.size()), (across, size), key=lambda layout: layout[1][0])

    def _picture(self, direction: str) -> Picture:
        spacing = {"nodesep": "0.22", "ranksep": "0.2" if self.is_brief else "0.3", "pad": "0.12"}
        picture = Picture(
            graph_attr={"fontname": FONT, "rankdir": direction, "newrank": "true", **spacing},
            node_attr={"fontname": FONT, "shape": "box", "margin": "0.08,0.06", "width": "0.3", "height": "0.3"},
            edge_attr={"fontname": FONT, "color": LINE, "arrowsize": "0.7", "penwidth": "1.3"},
        )
        if tangle(self.cards) > MOST_CURVED:
            picture.graph_attr.update(splines="line", nslimit="2", mclimit="0.3")
        self._add_cards(picture, list(self.cards.values()), 0)
        has_slopes = [self._add_arrows(picture, card) for card in self.cards.values()]
        picture.attr(label=caption(self._legend(any(has_slopes)), self.notes))
        return picture

    def anchor(self, node: Node, part: str) -> dict[str, Any]:
        """Extra attributes for the cell that holds a card's "value" or "grad"."""
        return {}

    def gathered(self, card: Card, read: Callable[[Node], Array | None]) -> Any:
        """What `read` gives for a card's node, or a summary of that for a stack of cards."""
        if not card.alike or card.note:
            return read(card.node)
        arrays = [array for member in card.alike if (array := read(member.node)) is not None]
        return faces.Summary(arrays) if arrays else None

    def _add_cards(self, parent: graphviz.Digraph, cards: list[Card], level: int) -> None:
        clusters = defaultdict(list)
        for card in cards:
            if len(card.place) > level:
                clusters[cluster_key(card.place[level])].append(card)
            else:
                parent.node(self.ids[card.node], self._face(card), id=self.ids[card.node], **self._style(card))
        for members in clusters.values():
            call = members[0].place[level]
            name = self.graph.name_of_call(call)
            heading = span(call.title, MUTED, bold=True) + span(f"  {name}", MUTED)
            look = {"style": "rounded,filled", "fillcolor": CLUSTER_FILLS[level % 2], "color": "#c9cfda"}
            key = f"cluster_{level}_{self.ids[members[0].node]}"
            self.clusters[key] = f"{call.title} {name}".strip(), members
            cluster = graphviz.Digraph(key)
            cluster.attr(id=key, label=f"<{heading}>", labeljust="l", labelloc="t", margin="9", **look)
            self._add_cards(cluster, members, level + 1)
            parent.subgraph(cluster)

    def _style(self, card: Card) -> dict[str, str]:
        if card.alike and not card.inside:
            return {**STYLES[card.plain_kind], "shape": "box3d", "style": "filled", "penwidth": "1"}
        return {**STYLES[card.kind], **({"color": ALARM, "penwidth": "3.5"} if holds(card, self.origin) else {})}

    def _face(self, card: Card) -> str:
        node, name = card.node, self.names[card.node]
        if card.kind == "constant" and not card.name and not node.value.shape and node is not self.origin:
            return f"<{span(name, size=14)}>"
        module = self.graph.name_of_call(card.call)
        is_bare = self.is_brief and bool(card.alike or node.value.shape)
        if card.alike and card.note:
            modules = faces.first_and_last(self._modules_in(card))
            heading = faces.title(name, card.note) + [span(line, MUTED, 12) for line in modules]
        elif card.alike:
            heading = faces.stack_title(card)
        elif is_bare:
            heading = faces.brief_title(card, name, self.formulas[node], module)
        else:
            heading = faces.title(name, self.formulas[node]) + faces.details(card, module)
        if holds(card, self.origin):
            heading.insert(0, table([[cell(span(self.alarm, WHITE, 12, bold=True), bgcolor=ALARM, cellpadding=3)]]))
        data, gradient = (None, None) if is_bare else (self.gathered(card, Node.computed), self.gradients[node])
        return faces.face(heading, data, gradient, self.scale, lambda part: self.anchor(node, part))

    def _modules_in(self, stack: Card) -> list[str]:
        """The outermost modules that it hides, of which the first is given with its type."""
        level = len(stack.place)
        calls = [call for member in stack.alike for call in self.graph.calls[member.node][level : level + 1]]
        named = {name: call.title for call in calls if (name := self.graph.name_of_call(call))}
        return [name if i else f"{title} {name}" for i, (name, title) in enumerate(named.items())]

    def _add_arrows(self, picture: Picture, card: Card) -> bool:
        """Returns whether any of them carries a slope."""
        found = [None] * len(card.sources) if self.is_brief else slopes(card, self.cards)
        for position, (source, slope) in enumerate(zip(card.sources, found, strict=True)):
            look = {} if source.requires_grad or self.cards[source].alike else {"style": "dashed", "penwidth": "1"}
            look |= self._pull(self.cards[source], card)
            if slope is not None:
                look["label"] = f"<{span(f' {number(slope)} ', SLOPE if np.isfinite(slope) else ALARM, bold=True)}>"
            picture.edge(self.ids[source], self.ids[card.node], id=f"{self.ids[card.node]}_{position}", **look)
        return any(slope is not None for slope in found)

    def _pull(self, source: Card, card: Card) -> dict[str, str]:
        """Keep a run of ops in a straight line, and leave room for a layer's parameters after the layer before."""
        others = [self.cards[other] for other in card.sources if other is not source.node]
        is_entering = len(common_place(source.place, card.place)) < len(card.place)
        meets_parameters = any(other.plain_kind == "parameter" for other in others)
        if is_entering and meets_parameters and source.plain_kind != "parameter":
            return {"weight": "8", "minlen": "2"}
        return {"weight": "8"} if source.inside and not any(other.inside for other in others) else {}

    def _legend(self, has_slopes: bool) -> list[str]:
        kinds = {card.plain_kind for card in self.cards.values()}
        legend = [
            swatch(kind, STYLES[kind]["fillcolor"], border=1, color=STYLES[kind]["color"], **outline)
            for kind, outline in [("input", {}), ("parameter", {}), ("constant", {"style": "dashed"})]
            if kind in kinds
        ]
        if self.scale and not self.is_brief:
            legend += [swatch("grad < 0", shade(-0.5, 1)), swatch("grad > 0", shade(0.5, 1))]
            if any(node.requires_grad and np.iscomplexobj(node.value) for node in self.cards):
                legend.append(swatch("complex grad", shade(0.5j, 1)))
        return legend + [cell(span(" on arrows: local derivative", SLOPE, 11, bold=True))] * has_slopes
