"""Draw a repeated block once: the blocks of a transformer, or the turns of a loop."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node
from tinygrad_nn.viz.cards import Card, Cards
from tinygrad_nn.viz.folding import action, holds, merged
from tinygrad_nn.viz.markup import counted

LONGEST_BLOCK, FEWEST_SAVED = 120, 4  # in cards
MOST_RUNS = 12  # a graph with more separate runs would not fit a page anyway


def drawn_once(cards: Cards, keep: Node | None) -> Cards:
    """Where a run of ops is repeated, each time on what the last one gave, the later runs become one card."""
    for _ in range(MOST_RUNS):
        ops = [card for card in cards.values() if card.inside]
        if (found := _longest_repeat(ops, keep)) is None:
            break
        start, length, times = found
        later = ops[start + length : start + length * times]
        last = later[-1].node
        used = {source for card in later for source in card.sources if not cards[source].inside}
        apart = {node: node for node in cards if node not in used}
        cards = merged(cards, apart | {card.node: last for card in later}, keep)
        block = "step" if length == 1 else f"{length} steps"
        cards[last] = replace(
            cards[last], name=later[-1].name, note=f"the same {block}, {counted(times - 1, 'more time')}"
        )
    return cards


def _longest_repeat(ops: list[Card], keep: Node | None) -> tuple[int, int, int] | None:
    """The start, the length and the count of the block whose repeats take the most cards."""
    numbers: dict[Any, int] = {}
    kinds = np.array([numbers.setdefault(_kind(card, keep), len(numbers)) for card in ops])
    best, most_saved = None, FEWEST_SAVED - 1
    for length in range(1, min(len(ops) // 2, LONGEST_BLOCK) + 1):
        recurs = np.concatenate([[False], kinds[length:] == kinds[:-length], [False]])
        runs = np.flatnonzero(np.diff(recurs)).reshape(-1, 2)
        for start, stop in runs[runs[:, 1] - runs[:, 0] > max(most_saved, length - 1)].tolist():
            saved = (stop - start) // length * length
            if saved > most_saved and _feeds(ops[start : start + length], ops[start + length : start + 2 * length]):
                best, most_saved = (start, length, saved // length + 1), saved
    return best


def _kind(card: Card, keep: Node | None) -> Any:
    if card.alike or holds(card, keep):
        return card.node  # like no other
    return action(card), card.node.value.shape, tuple(call.title for call in card.place)


def _feeds(first: list[Card], second: list[Card]) -> bool:
    """Branches that lie side by side, such as a query, a key and a value, are no repeat."""
    results = {card.node for card in first}
    return any(source in results for card in second for source in card.sources)
