"""`draw`: the cards of a graph as DOT, with clusters for modules, slopes on the arrows and a legend."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import graphviz
import numpy as np

from tinygrad_nn.engine import Node, Value
from tinygrad_nn.ops import Array
from tinygrad_nn.viz import faces
from tinygrad_nn.viz.arithmetic import slopes
from tinygrad_nn.viz.cards import Card, cluster_key, common_place
from tinygrad_nn.viz.folding import fitted, holds, tangle
from tinygrad_nn.viz.formulas import formula, name_cards
from tinygrad_nn.viz.graph import Graph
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
    max_nodes: int = 60,
    direction: str | None = None,
) -> Picture:
    """Draw the graph that led to `value`: names, values, gradients, and the local derivative on each arrow.

    `path` may end in .svg, .png, .pdf or .dot. `depth` is how many levels of modules to open; by default, as many as
    fit. A graph of more than `max_nodes` is folded. `direction` is "LR" or "TB"; by default, whichever suits a page.

    >>> x = Value(3.0)
    >>> y = x * x
    >>> y.backward()
    >>> tn.draw(y, "square.svg").source.count("->")
    2
    """
    picture = Drawing(Graph(value, caller_variables()), Node.gradient, depth, max_nodes).picture(direction)
    if path is not None:
        picture.write(path)
    return picture


class Drawing:
    """The cards of one graph, with their names and the gradients that `gradient` gives for their nodes."""

    page_width = 880  # points: text in a picture that is wider gets too small on a page or a slide

    def __init__(self, graph: Graph, gradient: Callable[[Node], Array | None], depth: int | None, budget: int) -> None:
        self.graph, self.gradient = graph, gradient
        self.origin, self.alarm = graph.first_nan(gradient)
        self.cards, self.notes = fitted(graph, depth, budget, self.origin)
        for node, card in self.cards.items():
            if card.kind == "constant" and node.value.shape:  # the caller's own array is data, not a constant
                card.name = card.name or graph.names.of_data(node)
                card.kind = "input" if card.name else card.kind
        self.names = name_cards(self.cards)
        self.ids = {node: f"n{i}" for i, node in enumerate(self.cards)}
        self.formulas = {node: "" if c.alike else formula(c, self.cards, self.names) for node, c in self.cards.items()}
        self.gradients = {node: self.gathered(card, gradient) for node, card in self.cards.items()}
        known = [g for g in self.gradients.values() if g is not None]
        self.scale = largest(g.ends if isinstance(g, faces.Summary) else g for g in known)
        if graph.root.requires_grad and not known:
            self.notes.append("No gradients yet: call backward() first.")

    def picture(self, direction: str | None) -> Picture:
        if direction not in (None, "LR", "TB"):
            raise ValueError(f'direction is "LR" (left to right), "TB" (top to bottom) or None, not {direction!r}.')
        spacing = {"nodesep": "0.22", "ranksep": "0.3", "pad": "0.12"}
        picture = Picture(
            graph_attr={"fontname": FONT, "rankdir": direction or "LR", "newrank": "true", **spacing},
            node_attr={"fontname": FONT, "shape": "box", "margin": "0.08,0.06", "width": "0.3", "height": "0.3"},
            edge_attr={"fontname": FONT, "color": LINE, "arrowsize": "0.7", "penwidth": "1.3"},
        )
        if tangle(self.cards) > MOST_CURVED:
            picture.graph_attr.update(splines="line", nslimit="2", mclimit="0.3")
        self._add_cards(picture, list(self.cards.values()), 0)
        has_slopes = [self._add_arrows(picture, card) for card in self.cards.values()]
        picture.attr(label=caption(self._legend(any(has_slopes)), self.notes))
        if direction is None and (across := picture.width()) > self.page_width:
            picture.graph_attr["rankdir"] = "TB"
            if picture.width() > across:
                picture.graph_attr["rankdir"] = "LR"
        return picture

    def anchor(self, node: Node, part: str) -> dict[str, Any]:
        """Extra attributes for the cell that holds a card's "value" or "grad"."""
        return {}

    def gathered(self, card: Card, read: Callable[[Node], Array | None]) -> Any:
        """What `read` gives for a card's node, or a summary of that for a stack of cards."""
        if not card.alike:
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
            name = self.graph.names.of_module(call.owner) if call.is_module else ""
            heading = span(call.title, MUTED, bold=True) + span(f"  {name}", MUTED)
            look = {"style": "rounded,filled", "fillcolor": CLUSTER_FILLS[level % 2], "color": "#c9cfda"}
            cluster = graphviz.Digraph(f"cluster_{level}_{self.ids[members[0].node]}")
            cluster.attr(label=f"<{heading}>", labeljust="l", labelloc="t", margin="9", **look)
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
        if card.alike:
            heading = faces.stack_title(card)
        else:
            module = self.graph.names.of_module(card.call.owner) if card.call and card.call.is_module else ""
            heading = faces.title(name, self.formulas[node]) + faces.details(card, module)
        if holds(card, self.origin):
            heading.insert(0, table([[cell(span(self.alarm, WHITE, 12, bold=True), bgcolor=ALARM, cellpadding=3)]]))
        data, gradient = self.gathered(card, Node.computed), self.gradients[node]
        return faces.face(heading, data, gradient, self.scale, lambda part: self.anchor(node, part))

    def _add_arrows(self, picture: Picture, card: Card) -> bool:
        """Returns whether any of them carries a slope."""
        found = slopes(card, self.cards)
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
        if self.scale:
            legend += [swatch("grad < 0", shade(-0.5, 1)), swatch("grad > 0", shade(0.5, 1))]
        return legend + [cell(span(" on arrows: local derivative", SLOPE, 11, bold=True))] * has_slopes
