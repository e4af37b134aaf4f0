"""A card is what a picture shows as one thing: a leaf, one op, or a whole call of a module or a composite op."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from tinygrad_nn.engine import Node, history
from tinygrad_nn.nn.dense import dense
from tinygrad_nn.ops import Op, matmul, reshape
from tinygrad_nn.viz.graph import Call, Graph, has_several, inputs_of

MOST_OPERANDS = 8  # past this, an operand that is used again gets no second arrow
HANDED_ON = {"astype", "copy", "reshape", "slice", "gather", "check_labels"}  # what is still the caller's data after


@dataclass(slots=True)
class Card:
    node: Node  # the result that it shows
    kind: str  # input, parameter, constant, computed, module or folded
    name: str | None = None
    sources: list[Node] = field(default_factory=list)  # one for each arrow, and each the key of another card
    inside: list[Node] = field(default_factory=list)  # the ops that it stands for, oldest first
    place: tuple[Call, ...] = ()  # the open calls around it, outermost first
    call: Call | None = None  # the closed call that it stands for
    alike: list[Card] = field(default_factory=list)  # the cards that were folded into it
    note: str = ""

    @property
    def plain_kind(self) -> str:
        """Its kind or, for a stack, the kind of what was stacked."""
        return self.alike[0].kind if self.alike else self.kind


Cards = dict[Node, Card]  # a card comes after its sources


def make_cards(graph: Graph, opened: dict[Node, int]) -> Cards:
    """The cards of a graph in which, for each node, `opened` counts the calls around it that stay open."""
    boxes = {node: path[opened[node]] if opened[node] < len(path) else None for node, path in graph.calls.items()}
    shown = {node for node in graph.nodes if _is_shown(graph, node, boxes)}
    cards: Cards = {}
    for node in graph.nodes:
        if node in shown and inputs_of(node):
            cards[node] = _op_card(graph, node, shown, graph.calls[node][: opened[node]], boxes[node])
        elif node in shown:
            cards[node] = leaf_card(graph, node)
    return _with_leaves_placed(graph, cards)


def opened_to(graph: Graph, depth: int, transparent: Container[Op]) -> dict[Node, int]:
    """Open `depth` levels of modules and, with any levels that are left over, of composite ops.

    The composite ops in `transparent` are no level of their own: they open with the module around them.
    """

    def count_open(path: tuple[Call, ...]) -> int:
        modules, composites = depth, depth - graph.module_depth
        for level, call in enumerate(path):
            if call.is_module:
                modules -= 1
            elif call.owner not in transparent:
                composites -= 1
            else:
                continue
            if (modules if call.is_module else composites) < 0:
                return level
        return len(path)

    levels = {path: count_open(path) for path in set(graph.calls.values())}
    return {node: levels[path] for node, path in graph.calls.items()}


def with_layers_closed(graph: Graph, opened: dict[Node, int]) -> dict[Node, int]:
    """Also close each module that has none inside it, so that its parameters take no cards."""

    def first_layer(path: tuple[Call, ...]) -> int:
        return next((i for i, call in enumerate(path) if call.is_module and not call.owner.children()), len(path))  # type: ignore[union-attr]

    levels = {path: first_layer(path) for path in set(graph.calls.values())}
    return {node: min(opened[node], levels[path]) for node, path in graph.calls.items()}


def _is_shown(graph: Graph, node: Any, boxes: dict[Node, Call | None]) -> bool:
    if node is graph.root or not inputs_of(node):
        return True
    if has_several(node):  # each of its results has a card that hides it
        return False
    users = graph.users[node]
    if (box := boxes[node]) is not None:
        return any(boxes[user] is not box for user in users)
    if node.op.name == "transpose":  # reads better as part of the product
        return bool(graph.name(node)) or any(user.op.family != "contraction" for user in users)  # type: ignore[union-attr]
    if graph.calls[node] and graph.calls[node][-1].owner is dense:  # it reshapes its input to a matrix, and back
        if node.op is reshape:
            return node.inputs[0].op is matmul and graph.calls[node.inputs[0]] == graph.calls[node]
        if node.op is matmul:
            return users[0].op is not reshape or graph.calls[users[0]] != graph.calls[node]
    return not (graph.calls[node] and node.op.name in ("astype", "copy") and not graph.name(node))


def leaf_card(graph: Graph, node: Node) -> Card:
    name = graph.name(node)
    if node.leaf is not None:
        return Card(node, "parameter" if node.leaf in graph.names.parameters else "input", name)
    return Card(node, "input" if node.requires_grad else "constant", name)


def _op_card(graph: Graph, node: Node, shown: Container[Node], place: tuple[Call, ...], call: Call | None) -> Card:
    inside, sources = [node], list(node.inputs)
    if any(source not in shown for source in sources):
        inside = history([node], lambda other: other is node or other not in shown)
        sources = [source for inner in inside for source in inner.inputs if source in shown]
    if len(inside) > 1 or len(sources) > MOST_OPERANDS:
        sources = list(dict.fromkeys(sources))
    if call is not None and node in graph.losses and not call.is_module and all(outer.is_module for outer in place):
        sources = list(dict.fromkeys(graph.losses[node]))
    elif call is not None:
        sources = [source for source in sources if not _belongs_to(graph, source, call)]
    kind = "module" if call is not None and call.is_module else "computed"
    return Card(node, kind, graph.name(node), sources, inside, tuple(c for c in place if c.owner is not dense), call)


def _belongs_to(graph: Graph, node: Node, call: Call) -> bool:
    """Whether a closed call hides this operand: its own parameters do, and so do the constants that it made."""
    if node.leaf is not None:
        return call.is_module and node.leaf in graph.names.parameters
    if node.inputs or node.requires_grad or graph.name(node):
        return False
    return node in graph.by_products or not node.value.shape or (node.op is not None and node.op.name not in HANDED_ON)


def _with_leaves_placed(graph: Graph, cards: Cards) -> Cards:
    """Drop the leaves that no card uses, and put parameters and constants beside the ops that use them."""
    places: dict[Node, tuple[Call, ...]] = {graph.root: ()}
    for card in cards.values():
        for source in card.sources:
            places[source] = common_place(places.get(source, card.place), card.place)
    for node, card in cards.items():
        if node in places and (card.kind == "parameter" or (card.kind == "constant" and not node.value.shape)):
            card.place = places[node]
    return {node: card for node, card in cards.items() if card.inside or node in places}


def common_place(a: tuple[Call, ...], b: tuple[Call, ...]) -> tuple[Call, ...]:
    """The clusters that two places share. All the calls of one module are drawn as one cluster."""
    shared = 0
    while shared < min(len(a), len(b)) and cluster_key(a[shared]) == cluster_key(b[shared]):
        shared += 1
    return a[:shared]


def cluster_key(call: Call) -> int:
    return id(call.owner if call.is_module else call)
