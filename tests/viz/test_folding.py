import random

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, nn


def test_a_scalar_network_over_100_samples_folds_into_its_layers(see):
    rng = np.random.default_rng(0)
    layers = [
        [[Value(w) for w in rng.normal(size=n_in + 1)] for _ in range(n_out)]
        for n_in, n_out in [(2, 16), (16, 16), (16, 1)]
    ]
    loss = 0
    for x in rng.normal(size=(100, 2)).tolist():
        for layer in layers:
            x = [sum((w * xi for w, xi in zip(weights, x, strict=True)), bias).tanh() for bias, *weights in layer]
        loss = loss + x[0] ** 2
    loss.backward()
    seen = see(tn.draw(loss))
    assert len(seen.cards) < 30 and seen.width < 900
    assert {"25,600 × product", "1,600 × tanh", "256 × input"} <= set(seen.nodes)
    assert "67,838 nodes folded" in seen.text and "alike nodes are stacked" in seen.text


def test_a_chain_of_100_000_ops_keeps_its_ends(see):
    y = Value(0.5, label="x")
    for _ in range(100_000):
        y = np.sin(y)
    y.backward()
    seen = see(tn.draw(y))
    assert {"x", "y", "99,990 × sin"} <= set(seen.nodes)
    assert "the middle is cut out" in seen.text


def test_a_long_sum_is_one_node_with_the_right_slope(see):
    y = x = Value(1.0)
    for _ in range(99):
        y = y + x
    seen = see(tn.draw(y))
    assert seen.nodes["y"][0] == "= sum of 100 terms"
    assert seen.arrows == [("x", "y", "100")]


@np.errstate(all="ignore")
def test_the_origin_of_a_nan_is_never_folded_away(see):
    y = Value(0.5)
    for i in range(400):
        y = np.log(-y) if i == 200 else y.tanh()
    assert see(tn.draw(y)).nodes["NaN starts here"][1].startswith("= log(")


def test_modules_close_before_anything_else_is_folded(see):
    model = nn.MLP(2, [2] * 25)
    seen = see(tn.draw(model(np.ones((1, 2))).sum(), max_nodes=60))
    assert "layers.24, 6 parameters" in seen.text and "depth=2 opens them" in seen.text


def test_a_larger_budget_shows_everything(see):
    y = Value(0.5)
    for _ in range(80):
        y = y.tanh()
    assert len(see(tn.draw(y, max_nodes=81)).cards) == 81


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("budget", [10, 40])
def test_a_graph_with_no_pattern_fits_its_budget(see, seed, budget):
    rng = random.Random(seed)
    pool = [Value(rng.random()) for _ in range(30)] + [nn.Parameter(0.5)]
    for _ in range(400):
        a, b = rng.choice(pool[-8:]), rng.choice(pool)
        pool.append(rng.choice([a * b, a - b, a + 1, a + b]).tanh())
    seen = see(tn.draw(sum(pool[-20:]), max_nodes=budget))
    assert len(seen.cards) <= budget and len(seen.arrows) <= 3 * budget
    assert "<svg" in tn.explore(sum(pool[-20:]), max_nodes=budget)


def test_a_tangle_of_long_arrows_is_folded_whatever_the_budget(see):
    y = w = Value(0.5)
    for _ in range(900):
        y = w - y
    assert "the middle is cut out" in see(tn.draw(y, max_nodes=1000)).text
