import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_nn as tn
from tinygrad_nn import Value, nn

X = np.random.default_rng(0).normal(size=(4, 3))
W = np.array([0.5, -1.0, 2.0])


def test_the_function_runs_once_and_sees_one_example():
    shapes = []
    result = tn.vmap(lambda x: shapes.append(x.shape) or x @ W)(X)
    assert shapes == [(3,)] and type(result) is np.ndarray
    assert_allclose(result, X @ W)


def test_axes_may_be_given_for_each_part_of_a_tree(mode):
    def function(p, k, shift):
        return p["x"] * p["w"] + shift, {"k": 2 * k, "w": p["w"]}

    mapped = tn.vmap(function, ({"w": None, "x": -1}, None), (1, {"k": None, "w": 0}))
    first, rest = mode(mapped)({"x": X.T, "w": W}, 5.0, shift=np.arange(4))
    assert_allclose(first, (X * W).T + np.arange(4))
    assert rest["k"] == 10
    assert_array_equal(rest["w"], [W] * 4)


def test_nested_maps_keep_their_axes_apart(mode):
    distances = tn.vmap(lambda a, others: tn.vmap(lambda b: np.sum((a - b) ** 2))(others), (0, None))
    assert_allclose(mode(distances)(X, X[:2]), np.sum((X[:, None] - X[:2]) ** 2, axis=-1))


def test_vmap_of_grad_gives_per_sample_gradients(mode):
    per_sample = mode(tn.vmap(tn.value_and_grad(lambda w, x, y: (x @ w - y) ** 2), (None, 0, 0)))
    for y in np.arange(4), np.ones(4, int):
        losses, gradients = per_sample(W, X, y)
        assert type(losses) is type(gradients) is np.ndarray
        assert_allclose(losses, (X @ W - y) ** 2)
        assert_allclose(gradients, 2 * (X @ W - y)[:, None] * X)


def test_gradients_flow_through_vmap(mode):
    assert_allclose(mode(tn.grad(lambda w: tn.vmap(lambda x: np.sin(x @ w))(X).sum()))(W), np.cos(X @ W) @ X)
    w = Value(W)
    mode(tn.vmap(tn.grad(lambda x: np.sum(w * x**2))))(X).sum().backward()
    assert_allclose(w.grad, 2 * X.sum(0))


def test_modules_and_losses_can_be_mapped(mode):
    tn.seed(0)
    model, labels = nn.MLP(3, [5, 2], activation="tanh", dtype=np.float64), np.array([0, 1, 1, 0])
    loss = lambda x, label: nn.cross_entropy(model(x[None]), label[None])
    x = Value(X)
    nn.cross_entropy(model(x), labels, reduction="sum").backward()
    assert_allclose(mode(tn.vmap(tn.grad(loss)))(X, labels).data, x.grad)


def test_an_example_can_index_a_shared_array_and_fill_a_new_one(mode):
    def pick(table, i):
        row = np.zeros_like(table[0])
        row[i] = table[i, i]
        return row

    assert_array_equal(mode(tn.vmap(pick, (None, 0)))(X, np.arange(3)), np.diag(np.diag(X)))
    with pytest.raises(IndexError):
        mode(tn.vmap(pick, (None, 0)))(X, np.array([0, 7]))


@pytest.mark.parametrize("size", [0, 1, 4])
def test_an_op_without_a_batching_rule_is_looped(size):
    dot = tn.Op("dot", np.dot, lambda g, y, a, b: (g * b, g * a))
    values, gradients = tn.vmap(tn.value_and_grad(dot), (None, 0))(W, X[:size])
    assert_allclose(values, X[:size] @ W, strict=True)
    assert_allclose(gradients, X[:size], strict=True)


def test_axis_size_repeats_a_function_of_nothing():
    assert_array_equal(tn.vmap(lambda: W, axis_size=2)(), [W, W])


def test_a_shared_value_is_never_left_holding_an_example():
    total = Value(np.zeros(3), requires_grad=False)

    def accumulate(x):
        total[...] += x
        return x

    with pytest.raises(RuntimeError, match="all examples share"):
        tn.vmap(accumulate)(X)
    assert_array_equal(total.data, [0, 0, 0])


def test_batch_norm_in_training_is_refused_and_keeps_its_statistics():
    layer = nn.BatchNorm(3)
    before = layer.state_dict()
    with pytest.raises(RuntimeError, match=r"model.eval\(\)"):
        tn.vmap(layer)(X.reshape(2, 2, 3))
    np.testing.assert_equal(layer.state_dict(), before)


def test_an_example_that_escapes_says_so():
    kept = []
    tn.vmap(lambda x: kept.append(2 * x))(X)
    with pytest.raises(RuntimeError, match="one example inside tn.vmap"):
        kept[0] + 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tn.vmap(lambda x: x if x[0] > 0 else -x)(X), "np.where"),
        (lambda: tn.vmap(lambda x: x[x > 0])(X), "boolean index"),
        (lambda: tn.vmap(lambda i: W[i])(np.arange(2)), "in_axes=None"),
        (lambda: tn.vmap(lambda x: (Value(W) @ x).backward())(X), r"vmap\(grad\(f\)\)"),
        (lambda: tn.vmap(np.add)(X, W), r"lengths \[4, 3\]"),
        (lambda: tn.vmap(np.add)(X, 1.0), "in_axes=None"),
        (lambda: tn.vmap(np.add, (0,))(X, X), "in_axes must be nested"),
        (lambda: tn.vmap(np.sin, None)(X), "nothing to map"),
        (lambda: tn.vmap(np.sin, 2)(X), r"axis 2 of an argument of shape \(4, 3\)"),
        (lambda: tn.vmap(np.sin, 0, None)(X), "differs between examples"),
        (lambda: tn.vmap(np.sin, 0, 2)(X), "out_axes=2"),
    ],
)
def test_mistakes_are_named_and_leave_the_engine_working(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call()
    assert tn.grad(lambda x: x * x)(3.0) == 6


def test_a_view_that_was_written_to_may_be_returned():
    def f(x):
        row = (x * np.ones((2, 3)))[1]
        row[0] = 1
        return row

    assert tn.vmap(f)(np.array([2.0, 3.0])).tolist() == [[1, 2, 2], [1, 3, 3]]
