"""The chain rule at one card, as the engine works it. No derivative is written down here: we only watch."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn.engine import Node
from tinygrad_nn.engine.backward import Gradients, needs_gradient, pull_back
from tinygrad_nn.engine.marks import Marks
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.op import as_tuple, forced
from tinygrad_nn.ops.reductions import unbroadcast
from tinygrad_nn.viz.cards import Card, Cards
from tinygrad_nn.viz.graph import has_several


class Term(NamedTuple):
    """What goes back along one arrow. `local` is None where the derivative is no simple factor, as in `@`.

    The contribution is the upstream gradient times the conjugate of `local`, and for a real operand its real part.
    """

    local: Array | None
    contribution: Array
    is_summed: bool = False  # over the axes along which the operand was broadcast


class Ledger(Marks):
    """Writes down each use of the chain rule."""

    def __init__(self, kept: Gradients) -> None:
        super().__init__(Node.computed, kept)
        self.terms: dict[tuple[Node, int], Term] = {}

    def contribution(self, node: Any, position: int, upstream: Array, entry: Any, gradients: Gradients) -> Array:
        contribution = super().contribution(node, position, upstream, entry, gradients)
        source = node.inputs[position]
        if has_several(source):
            self.terms[node, position] = Term(None, contribution)
            return contribution
        sent = unbroadcast(contribution, source.value.shape)
        if np.iscomplexobj(sent) and not np.iscomplexobj(source.value):
            sent = sent.real
        slope = _elementwise_slope(node, position) if upstream is None else entry
        local = None if slope is None else np.asarray(slope, np.result_type(slope, contribution.real.dtype))
        self.terms[node, position] = Term(local, sent, contribution.shape != source.value.shape)
        return contribution


def _elementwise_slope(node: Any, position: int) -> Any:
    """An op such as division applies the chain rule itself, to avoid an overflow. Its rule still gives the slope."""
    if node.op.family != "elementwise":
        return None
    operands = [source.computed() for source in node.inputs]
    return forced(as_tuple(node.op.rule(node.computed(), *operands, **node.params))[position])


@np.errstate(all="ignore")
def whole_pass(nodes: list[Node]) -> tuple[Gradients, Ledger]:
    """The gradients of one pass from the last node, and how they came about."""
    root, ledger = nodes[-1], Ledger({})
    seeds = {root: _ones(root)} if root.requires_grad else {}
    return pull_back(list(filter(needs_gradient, nodes)), seeds, Node.computed, ledger), ledger


@np.errstate(all="ignore")
def terms(card: Card, cards: Cards, upstream: Array, kept: Array | None = None) -> list[Term | None]:
    """A term for each of a card's arrows, or None where nothing goes back or either end is a stack of cards."""
    wanted = {source: None for source in card.sources if source.requires_grad and not cards[source].alike}
    if card.alike or not wanted or upstream is None:
        return [None] * len(card.sources)
    ledger = Ledger({card.node: kept})
    gradients = pull_back(card.inside, {**wanted, card.node: upstream}, Node.computed, ledger)
    if len(card.inside) == 1 and card.sources == list(card.node.inputs):
        found = [ledger.terms.get((card.node, position)) for position in range(len(card.sources))]
    else:
        found = [None if gradients.get(s) is None else Term(None, gradients[s]) for s in card.sources]
    is_real_number = card.node.value.size == 1 and not np.iscomplexobj(card.node.value)
    if not is_real_number or all(term is None or term.local is not None for term in found):
        return found
    # The local derivative of a single real number is what a gradient of 1 would send back.
    slopes = pull_back(card.inside, {**wanted, card.node: _ones(card.node)}, Node.computed, Marks(Node.computed))
    is_once = {source: card.sources.count(source) == 1 for source in wanted}
    return [
        term._replace(local=np.conjugate(slopes[source])) if term and is_once[source] else term
        for term, source in zip(found, card.sources, strict=True)
    ]


def slopes(card: Card, cards: Cards) -> list[Array | None]:
    """The local derivative on each of a card's arrows, where it is one number."""
    try:
        found = [term and term.local for term in terms(card, cards, _ones(card.node))]
    except (ValueError, RuntimeError):  # the op has no derivative here, as at a singular matrix, but can still be drawn
        return [None] * len(card.sources)
    return [local.flat[0] if local is not None and _is_one_number(local) else None for local in found]


def _is_one_number(local: Array) -> bool:
    return local.size == 1 or (local.size > 1 and bool((local == local.flat[0]).all()))


def _ones(node: Node) -> Array:
    return np.ones(node.value.shape, node.value.dtype)[()]
