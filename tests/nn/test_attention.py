import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_nn as tn
from tests.nn.cases import KEYS, QUERIES, VALUES, normal
from tinygrad_nn import Value, nn

attend = nn.scaled_dot_product_attention


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("hidden", [lambda mask: mask, lambda mask: np.where(mask, -np.inf, 0)])
@pytest.mark.parametrize("need_weights", [True, False])
def test_a_sample_whose_keys_are_all_hidden_gives_zeros_and_no_gradient(hidden, need_weights, compiled):
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True), Value(KEYS)

    @compiled
    def run(padding):
        y, weights = layer(x, x, x, padding, need_weights)
        y.sum().backward()
        return y, weights

    y, weights = run(hidden(np.array([[False] * 5, [True] * 5])))
    assert_allclose(y.data[0], layer(KEYS[0], KEYS[0], KEYS[0])[0].data, atol=1e-6)
    assert not y.data[1].any() and not x.grad[1].any() and np.isfinite(layer.in_proj_weight.grad).all()
    assert not weights.data[1].any() if need_weights else weights is None


@pytest.mark.parametrize("length, keys", [(7, 7), (330, 140), (140, 300)])
def test_is_causal_is_a_lower_triangle_and_joins_another_mask(length, keys, compiled):
    arrays, mask = [normal(2, length, 3), normal(2, keys, 3, seed=1), normal(2, keys, 2)], normal(2, 1, keys)

    def plain(q, k, v, mask):
        return nn.softmax(np.where(np.tri(length, keys), q @ k.mT / 3**0.5 + mask, -np.inf)) @ v

    def outcome(function):
        leaves = list(map(Value, [*arrays, mask]))
        compiled(lambda: np.sin(function(*leaves)).sum().backward())()
        return [leaf.grad for leaf in leaves]

    for ours, theirs in zip(outcome(lambda *x: attend(*x, is_causal=True)), outcome(plain), strict=True):
        assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.parametrize("length", [6, 300])
def test_the_weights_that_are_returned_are_those_that_were_used(length, compiled):
    layer, x = nn.MultiheadAttention(2, 1, dropout=0.4, bias=False, dtype=np.float64), normal(length, 2)
    y, weights = compiled(lambda x: layer(x, x, x, is_causal=True))(x)
    assert_allclose(y.data, weights.data @ x @ layer.in_proj_weight.data[4:].T @ layer.out_proj.weight.data.T)
    assert abs((weights.data[np.tri(length, dtype=bool)] == 0).mean() - 0.4) < 2 / length
    assert_allclose(layer.eval()(x, x, x)[1].data.sum(1), 1)


def test_second_derivatives_and_vmap_go_through_a_long_context():
    x, direction = normal(140, 2), normal(140, 2, seed=1)
    f = lambda x: np.sin(attend(x, x, x, is_causal=True)).sum()
    slope = tn.grad(f)
    expected = (slope(x + 1e-6 * direction) - slope(x - 1e-6 * direction)) / 2e-6
    assert_allclose(tn.jvp(slope, (x,), (direction,))[1], expected, atol=1e-6)
    assert_allclose(tn.vmap(slope)(np.stack([x, direction]))[1], slope(direction))


def test_huge_scores_do_not_overflow():
    assert_array_equal(attend(np.float32([[1e4]]), np.float32([[1e4], [-1e4]]), [[1.0], [2.0]]).data, [[1]])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: attend(QUERIES, KEYS[..., :3], VALUES), r"\(2, 5, 3\)"),
        (lambda: attend(QUERIES, KEYS, VALUES, np.ones((2, 5), bool)), "does not broadcast"),
        (lambda: attend(QUERIES, KEYS, VALUES, np.ones((3, 5), int)), "boolean, or floats"),
        (lambda: nn.MultiheadAttention(4, 3), "must divide"),
        (lambda: nn.MultiheadAttention(4, 2)(QUERIES, KEYS, VALUES), "batch_first="),
        (lambda: nn.MultiheadAttention(4, 2)(KEYS, KEYS, KEYS, np.ones((2, 5), bool)), r"key_padding_mask.*\(5, 2\)"),
    ],
)
def test_bad_shapes_and_masks_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_long_context_never_holds_its_matrix_of_scores(is_causal):
    length, layer = 3000, nn.MultiheadAttention(4, 1, dropout=0.1)

    @tn.jit
    def step(x):
        layer(x, x, x, is_causal=is_causal)[0].sum().backward()

    step(normal(200, 4))  # so that what is measured has no imports
    tracemalloc.start()
    try:
        step(normal(length, 4))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert step.native_kernels and peak < 4 * length**2 / 4


def test_a_long_context_inside_a_scan_has_its_gradient(compiled):
    xs, f = normal(2, 140, 2), lambda x: np.sin(attend(x, x, x, is_causal=True)).sum()
    in_a_scan = tn.grad(lambda xs: tn.scan(lambda total, x: (total + f(x), None), 0.0, xs)[0])
    assert_allclose(compiled(in_a_scan)(xs), [tn.grad(f)(x) for x in xs])
