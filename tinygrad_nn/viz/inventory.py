"""Every node of a graph, drawn or not, and what each card holds when the reader opens it.

The page knows nodes and groups of nodes by their places in one list of *parts*, in which the nodes come first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from tinygrad_nn.engine import Node
from tinygrad_nn.ops import Array
from tinygrad_nn.viz.arithmetic import Term
from tinygrad_nn.viz.arrays import Arrays, Json
from tinygrad_nn.viz.cards import Card, Cards, leaf_card
from tinygrad_nn.viz.formulas import formula, name_cards
from tinygrad_nn.viz.graph import Call, Graph, inputs_of

MOST_LISTED = 150_000


class Inventory:
    """`drawn` and `names` are the cards of the picture and their names.

    Of a graph with more than `MOST_LISTED` nodes, only those cards are listed, and that many inputs and parameters.
    """

    def __init__(self, graph: Graph, drawn: Cards, names: dict[Node, str]) -> None:
        self.graph = graph
        self.is_whole = len(graph.nodes) <= MOST_LISTED
        own = {node: card for node, card in drawn.items() if not card.alike}
        leaves = [member.node for card in drawn.values() for member in card.alike if member.node.leaf]
        listed = graph.nodes if self.is_whole else [*own, *leaves[:MOST_LISTED]]
        self.cards = {node: self._card(node, own) for node in listed}
        self.names = name_cards(self.cards, {node: names[node] for node in own})
        self.index = {node: i for i, node in enumerate(self.cards)}
        self._on_cards = {member.node for card in drawn.values() for member in card.alike or [card]}
        self._groups: list[Json] = []

    def _card(self, node: Node, own: Cards) -> Card:
        if not inputs_of(node):
            return own.get(node) or leaf_card(self.graph, node)
        if not self.is_whole:
            return Card(node, "computed")
        return Card(node, "computed", self.graph.name(node), list(node.inputs), [node])

    def parts(
        self, arrays: Arrays, gradient: Callable[[Node], Array | None], terms: dict[tuple[Node, int], Term]
    ) -> list[object]:
        """A node is a list, to keep the page small: name, formula, kind, op, value, gradient, and its operands.

        An operand is its part and, if a gradient went back to it, the local derivative and the contribution.
        """

        def operand(node: Node, position: int, source: Node) -> list[object]:
            term = terms.get((node, position))
            return [self.index[source], *([arrays.add(term.local), arrays.add(term.contribution)] if term else [])]

        nodes = [
            [self.names[node], formula(card, self.cards, self.names), card.kind]
            + [node.op.name if card.inside and node.op else "", arrays.add(node.value), arrays.add(gradient(node))]
            + [operand(node, position, source) for position, source in enumerate(card.sources)]
            for node, card in self.cards.items()
        ]
        return [*nodes, *self._groups]

    def members(self, card: Card) -> list[int]:
        """The parts that a card opens into. There are none if it hides nothing."""
        if not self.is_whole:
            return [self.index[member.node] for member in card.alike if member.node in self.index]
        if card.alike:
            return [self._part(member) for member in card.alike]
        paths = {node: self.graph.calls[node] if card.call else () for node in card.inside}
        for node in card.inside:
            for source in (*node.inputs, *self.graph.losses.get(node, ())):  # a leaf goes with its first user
                if source not in self._on_cards and not inputs_of(source):
                    paths.setdefault(source, paths[node])
        level = paths[card.node].index(card.call) + 1 if card.call else 0
        return self._nested(paths, level) if len(paths) > 1 else []

    def _part(self, card: Card) -> int:
        members = self.members(card)
        return self._group(card, members) if members else self.index[card.node]

    def _nested(self, paths: dict[Node, tuple[Call, ...]], level: int) -> list[int]:
        """For nodes that share their first `level` calls: a group for each call within, and the other nodes."""
        within: dict[Call | Node, dict[Node, tuple[Call, ...]]] = defaultdict(dict)
        for node in sorted(paths, key=self.index.__getitem__):
            within[paths[node][level] if len(paths[node]) > level else node][node] = paths[node]
        members = []
        for key, inner in sorted(within.items(), key=lambda pair: self.index[next(reversed(pair[1]))]):
            if len(inner) == 1 or not isinstance(key, Call):
                members += [self.index[node] for node in inner]
            elif len(within) == 1:
                members += self._nested(inner, level + 1)
            else:
                members.append(self._group(self._closed(key, list(inner)), self._nested(inner, level + 1)))
        return members

    def _closed(self, call: Call, nodes: list[Node]) -> Card:
        inside = [node for node in nodes if inputs_of(node)]
        held = {node for node in nodes if call.is_module or not node.leaf}  # a composite's weights are its operands
        sources = dict.fromkeys(source for node in inside for source in node.inputs if source not in held)
        return Card(nodes[-1], "module" if call.is_module else "computed", None, list(sources), inside, (), call)

    def _group(self, card: Card, members: list[int]) -> int:
        group = {"node": self.index[card.node], "formula": formula(card, self.cards, self.names), "kind": card.kind}
        self._groups.append({**group, "module": self.graph.name_of_call(card.call), "members": members})
        return len(self.cards) + len(self._groups) - 1
