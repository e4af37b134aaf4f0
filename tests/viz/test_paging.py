"""By default, a graph of arrays fits a page."""

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.viz.graphs import transformer_loss
from tinygrad_nn import Value, nn


def fits_a_page(seen):
    return seen.width < 900 and seen.height < 1260


@pytest.mark.parametrize("blocks", [2, 12])
def test_a_transformer_shows_one_block_and_no_numbers(see, blocks):
    model, loss = transformer_loss(blocks)
    seen = see(tn.draw(loss))
    assert fits_a_page(seen) and seen.text.count("= Attention(") == 1
    assert f"the same 6 steps, {blocks - 1} more time" in seen.text and f"blocks.{blocks - 1}" in seen.text
    assert [card[0] for card in seen.cards if "value " in card] == ["loss"]


def test_a_depth_or_a_budget_brings_everything_back(see):
    model, loss = transformer_loss(2)
    for options in [{"depth": 2}, {"max_nodes": 40}]:
        seen = see(tn.draw(loss, **options))
        assert seen.text.count("= Attention(") == 2 and all("value " in card for card in seen.cards)


def unrolled(turns, spoil=None):
    w, h = Value(np.eye(3)), Value(np.ones(3))
    for turn in range(turns):
        h = np.tanh(w @ h + (np.nan if turn == spoil else 1))
    return h


def test_a_loop_is_drawn_once_and_keeps_its_numbers(see):
    h = unrolled(40)
    seen = see(tn.draw(h.sum()))
    assert fits_a_page(seen) and seen.text.count("= tanh(") == 1
    assert seen.nodes["h"] == ["= the same 3 steps, 39 more times", "value", *[f"{x:.2g}" for x in h.data]]


def test_the_turn_that_made_a_nan_is_drawn(see):
    seen = see(tn.draw(unrolled(40, spoil=20).sum()))
    assert fits_a_page(seen) and "NaN starts here" in seen.text


def test_numbers_give_way_before_any_op_does(see):
    y = Value(np.full((4, 4), 0.5))
    functions = [np.sin, np.cos, np.tanh, np.exp, np.log, np.sqrt, np.arctan, np.sinh, np.cosh, np.log1p, nn.sigmoid]
    for function in functions:
        y = function(y)
    seen = see(tn.draw(y + np.ones(4), direction="TB"))
    assert fits_a_page(seen) and len(seen.cards) == len(functions) + 3 and "value " not in seen.words


def test_a_graph_with_no_repeats_is_cut_to_fit(see):
    y = Value(np.ones(3))
    for length in range(4, 120):
        y = np.concatenate([y.tanh(), np.ones(1) * length])
    assert fits_a_page(see(tn.draw(y.sum())))
