"""Fit a graph into a budget of cards, hiding as little as will do, and say what was hidden.

In turn: close modules, write long sums as one card, stack the cards that do the same thing side by side, and cut the
middle out of what is still too long.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

from tinygrad_nn.engine import Node
from tinygrad_nn.nn.dense import dense
from tinygrad_nn.ops.several import result
from tinygrad_nn.viz.cards import Card, Cards, cluster_key, common_place, make_cards, opened_to
from tinygrad_nn.viz.graph import Graph
from tinygrad_nn.viz.markup import counted

FEWEST_NODES, MOST_NODES = 10, 1000  # Graphviz needs minutes for more, and nobody could read the result
ARROWS_PER_CARD, MOST_TANGLE = 3, 10_000
CHAINS = {"add": ("sum", "term"), "multiply": ("product", "factor")}


class View(NamedTuple):
    """The cards to draw, and notes on what they leave out. In a brief view, arrays show only their shapes."""

    cards: Cards
    notes: list[str]
    is_brief: bool = False


def fitted(graph: Graph, depth: int | None, max_nodes: int, keep: Node | None) -> View:
    """The card that holds `keep` is never folded."""
    _check_settings(depth, max_nodes)
    deepest = graph.module_depth
    tried: list[tuple[Cards, list[str]]] = []
    for level in range(deepest, 0, -1) if depth is None and deepest else [depth or 0]:
        cards = make_cards(graph, opened_to(graph, level, [] if depth is None else [dense]))
        notes = [f"Modules below depth {level} are folded to fit. depth={level + 1} opens them."] if tried else []
        if fits(cards, max_nodes):
            return View(cards, notes)
        tried.append((cards, notes))
    for cards, notes in tried:
        done = []
        for fold, what in [
            (_join_chains, "each long sum or product is one node"),
            (_stack_alike, "alike nodes are stacked"),
        ]:
            before, cards = len(cards), fold(cards, keep)
            if len(cards) < before:
                done.append(what)
            if fits(cards, max_nodes):
                return View(cards, notes + _summary(graph, cards, done))
    cards = _cut_middle(cards, max_nodes, keep)
    return View(cards, notes + _summary(graph, cards, [*done, "the middle is cut out"]))


def _check_settings(depth: Any, max_nodes: Any) -> None:
    if depth is not None and not (hasattr(depth, "__index__") and depth >= 0):
        raise ValueError(f"depth counts the levels of modules to open: use 0, 1, 2... or None, not {depth!r}.")
    if not (hasattr(max_nodes, "__index__") and FEWEST_NODES <= max_nodes <= MOST_NODES):
        raise ValueError(
            f"max_nodes must be a whole number from {FEWEST_NODES} to {MOST_NODES}, not {max_nodes!r}. "
            "To see part of a larger graph in full, draw an earlier Value."
        )


def _summary(graph: Graph, cards: Cards, folds: list[str]) -> list[str]:
    return [f"{len(graph.nodes):,} nodes folded into {len(cards)} (max_nodes= shows more):", "; ".join(folds) + "."]


def fits(cards: Cards, budget: int) -> bool:
    if len(cards) > budget or sum(len(card.sources) for card in cards.values()) > ARROWS_PER_CARD * budget:
        return False
    return tangle(cards) <= MOST_TANGLE


def tangle(cards: Cards) -> int:
    """How many columns the arrows cross in all. This, not the number of cards, is what makes Graphviz slow."""
    column = dict.fromkeys(cards, 0)  # counted back from the result
    for node, card in reversed(cards.items()):
        for source in card.sources:
            column[source] = max(column[source], column[node] + 1)
    return sum(column[source] - column[node] for node, card in cards.items() for source in card.sources)


def holds(card: Card, node: Node | None) -> bool:
    """Whether this is the card that shows `node`, or hides it."""
    if node is None or node in card.sources:
        return False
    return card.node is node or any(node in inner.inputs for inner in card.inside)


def _join_chains(cards: Cards, keep: Node | None) -> Cards:
    """`a + b + c + d` becomes one card with four arrows."""

    def link(card: Card) -> str | None:
        is_plain = len(card.inside) == 1 and card.call is None and card.node is not keep
        return card.node.op.name if is_plain and card.node.op and card.node.op.name in CHAINS else None

    uses = Counter(source for card in cards.values() for source in card.sources)
    absorbed = {
        source
        for card in cards.values()
        if (name := link(card))
        for source in card.sources
        if uses[source] == 1 and link(cards[source]) == name and cards[source].place == card.place
    }
    joined = {node: card for node, card in cards.items() if node not in absorbed}
    for node, card in joined.items():
        if not absorbed.isdisjoint(card.sources):
            inside = [node]
            sources: list[Node] = []
            for inner in inside:  # the list grows as we go
                for source in inner.inputs:
                    (inside if source in absorbed else sources).append(source)
            whole, part = CHAINS[card.node.op.name]  # type: ignore[union-attr]
            inside.sort(key=lambda inner: inner.order)
            note = f"{whole} of {counted(len(sources), part)}"
            joined[node] = replace(card, inside=inside, sources=list(dict.fromkeys(sources)), note=note)
    return joined


def _stack_alike(cards: Cards, keep: Node | None) -> Cards:
    """Ops are alike if they do the same to alike operands, and leaves if they go into alike ops."""
    numbers: dict[Any, int] = {}
    groups: dict[Node, Any] = {}
    for node, card in cards.items():
        operands = frozenset(groups[source] for source in card.sources)
        operands -= {None} if card.note else set()  # a long sum is the same with or without a first term of 0
        key = (action(card), operands, tuple(call.title for call in card.place), holds(card, keep))
        groups[node] = numbers.setdefault(key, len(numbers)) if card.inside else None
    return merged(cards, groups, keep)


def _cut_middle(cards: Cards, budget: int, keep: Node | None) -> Cards:
    """Keep the first and the last few ops. Each run of the others becomes one card, so no arrow leads backwards."""
    ops = [card for card in cards.values() if card.inside]
    for ends in range(max(budget // 12, 1), -1, -1):
        kept = {card.node for card in [*ops[:ends], *ops[-max(ends, 1) :]]}
        kept |= {card.node for card in ops if holds(card, keep)}
        groups: dict[Node, Any] = {}
        for run, (is_kept, nodes) in enumerate(groupby([card.node for card in ops], kept.__contains__)):
            groups.update({node: node if is_kept else run for node in nodes})
        if fits(cut := merged(cards, groups, keep), budget):
            break
    return cut


def merged(cards: Cards, groups: dict[Node, Any], keep: Node | None) -> Cards:
    """One card for each group of ops, and one for the leaves of a kind that go into the same groups.

    A leaf that has a group of its own stays apart.
    """
    users = defaultdict(set)
    for card in cards.values():
        for source in card.sources:
            users[source].add(groups[card.node])
    members: dict[Any, list[Card]] = defaultdict(list)
    for node, card in cards.items():
        if not card.inside:
            members[card.plain_kind, frozenset(users[node]), node is keep, groups.get(node)].append(card)
    for node, card in cards.items():
        if card.inside:
            members[groups[node]].append(card)
    keys = {card.node: group[-1].node for group in members.values() for card in group}
    folded: Cards = {}
    for group in members.values():
        last = group[-1]
        sources = [keys[source] for card in group for source in card.sources]
        if len(group) > 1 or len(set(sources)) < len(set(last.sources)):
            sources = [source for source in dict.fromkeys(sources) if source is not last.node]
        folded[last.node] = replace(last, sources=sources) if len(group) == 1 else _stack(group, sources)
    return folded


def _stack(group: list[Card], sources: list[Node]) -> Card:
    alike = [card for member in group for card in member.alike or [member]]
    inside = [node for card in group for node in card.inside]
    places = {tuple(map(cluster_key, card.place)): card.place for card in group}
    return Card(group[-1].node, "folded", None, sources, inside, reduce(common_place, places.values()), alike=alike)


def action(card: Card) -> str:
    """What a card does, in a word or two."""
    if card.call is not None:
        return card.call.title
    if card.node.op is None or not card.inside:
        return card.kind
    if card.node.op is result:
        return f"{card.node.inputs[0].op}[{card.node.params['index']}]"
    if card.node.op.name in CHAINS:
        return CHAINS[card.node.op.name][0]
    return card.node.op.name if "exponent" not in card.node.params else f"power {card.node.params['exponent']}"
