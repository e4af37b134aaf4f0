"""Ever plainer views of a graph of arrays, of which `draw` takes the first that fits a page.

Repeats give way first, then the arrays' numbers, and the structure last.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from tinygrad_nn.engine import Node
from tinygrad_nn.viz.cards import make_cards, opened_to, with_layers_closed
from tinygrad_nn.viz.folding import FEWEST_NODES, View, fits, fitted
from tinygrad_nn.viz.graph import Graph
from tinygrad_nn.viz.repeats import drawn_once

PAGE_WIDTH, PAGE_HEIGHT = 880, 1240  # points: in a larger picture, text gets too small on a page or a slide
SLACK = 1.25  # a picture that leaves nothing out may be this much larger, and is still legible once scaled down
BUDGET = 60
BRIEF = "arrays show only shapes"


def views(graph: Graph, keep: Node | None) -> Iterator[View]:
    if not any(node.value.shape for node in graph.nodes):  # scalars are drawn for their numbers
        yield fitted(graph, None, BUDGET, keep)
        return
    for level in range(graph.module_depth, 0, -1) or [0]:
        opened = opened_to(graph, level, [])
        cards = make_cards(graph, opened)
        done = [f"modules below depth {level} are closed"] * (level < graph.module_depth)
        if fits(cards, BUDGET):
            yield View(cards, _notes(done))
        once = drawn_once(cards, keep)
        done += ["repeats are drawn once"] * (once is not cards)
        if fits(once, BUDGET):
            if once is not cards:
                yield View(once, _notes(done))
            yield View(once, _notes([*done, BRIEF]), is_brief=True)
        if (closed := with_layers_closed(graph, opened)) != opened:
            once = drawn_once(make_cards(graph, closed), keep)
            if fits(once, BUDGET):
                yield View(once, _notes([*done, "layers are closed", BRIEF]), is_brief=True)
    view = fitted(graph, None, BUDGET, keep)
    yield view
    for budget in (BUDGET, BUDGET // 2, FEWEST_NODES):
        view = view if budget == BUDGET else fitted(graph, None, budget, keep)
        yield View(view.cards, view.notes + _notes([BRIEF]), is_brief=True)


def _notes(done: list[str]) -> list[str]:
    return (
        ["Made to fit a page (depth= or max_nodes= shows more):", *textwrap.wrap("; ".join(done) + ".", 90)]
        if done
        else []
    )
