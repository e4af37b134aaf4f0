"""What a selection dropped contributes zero, even if it is NaN or infinite. A computed zero follows IEEE."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_nn as tn
from tinygrad_nn import Value, nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DROPPING = {
    "where": (lambda x: np.where(x > 0, np.sqrt(x), x), [-9, 4], [1, 0.25]),
    "slice": (lambda x: np.sqrt(x)[1:], [-9, 4], [0, 0.25]),
    "integer": (lambda x: np.sqrt(x)[1], [-9, 4], [0, 0.25]),
    "mask": (lambda x: np.sqrt(x)[x > 0], [-9, 4], [0, 0.25]),
    "index array": (lambda x: np.sqrt(x)[[1, 1]], [-9, 4], [0, 0.5]),
    "max": (lambda x: np.log(x).max(), [0, 4], [0, 0.25]),
    "maximum": (lambda x: np.maximum(np.log(x), -5), [0, 4], [0, 0.25]),
    "clip": (lambda x: np.clip(1 / x, -1, 1), [0, 4], [0, -1 / 16]),
    "relu": (lambda x: np.log(x).relu(), [0, 4], [0, 0.25]),
    "through elementwise ops": (lambda x: (np.exp(np.log(x)) * x)[1], [-9, 4], [0, 8]),
    "through reshaping": (lambda x: np.stack([np.sqrt(x), x]).T.reshape(-1)[1:], [-9, 4], [1, 1.25]),
    "through a reduction": (lambda x: np.sqrt(x[:, None] * np.ones(3)).sum(axis=1)[1], [-9, 4], [0, 0.75]),
    "through a composite": (lambda x: nn.softplus(np.log(x))[1], [-9, 4], [0, 0.2]),
    "two selections": (lambda x: (root := np.sqrt(x))[1] + root[2], [-9, 4, 1], [0, 0.25, 0.5]),
    "a broadcast operand": (lambda x: (x[1] * np.array([np.inf, 2]))[1], [-9, 4], [0, 2]),
}


@pytest.mark.parametrize("name", DROPPING)
def test_what_was_dropped_contributes_zero(name, run):
    function, data, expected = DROPPING[name]
    x = Value(data)
    run(lambda: function(x).sum().backward())
    assert_allclose(x.grad, expected)


def test_what_was_overwritten_contributes_zero(run):
    x = Value([-9.0, 4.0])

    @run
    def _():
        root = np.sqrt(x)
        root[0] = 1
        root.sum().backward()

    assert x.grad.tolist() == [0, 0.25]


def test_a_nan_that_was_kept_anywhere_arrives(run):
    x = Value([-9.0, 4.0])
    run(lambda: ((root := np.sqrt(x))[1] + root.sum()).backward())
    assert_allclose(x.grad, [np.nan, 0.5])


@pytest.mark.parametrize(("function", "slope"), [(lambda x: np.cbrt(x) ** 3, 1), (lambda x: np.cos(np.sqrt(x)), -0.5)])
def test_a_computed_zero_hides_nothing(function, slope, run):
    x = Value(0.0)
    run(lambda: function(x).backward())
    assert np.isnan(x.grad) or x.grad == slope


def test_marks_hold_in_the_second_derivative(run):
    hessian = tn.hessian(lambda x: np.where(x > 0, np.sqrt(x), x * x).sum())
    assert_allclose(run(lambda: hessian(np.array([-9.0, 4.0]))), [[2, 0], [0, -1 / 32]])


ROWS = np.random.default_rng(0).normal(size=(6, 3))
GOOD = np.array([True, False, True, True, False, True])
BEFORE = np.arange(6) < 4


def with_holes(good, hole):
    return np.where(good[:, None] | (np.arange(3) == 1), ROWS, hole)


def network(X, w):
    return (np.maximum(np.tanh(X @ np.outer(w, w)) @ np.diag(w), 0) @ w) ** 2


MISSING_ROWS = {
    "an index": (GOOD, lambda X, w: ((X @ w)[GOOD] ** 3).sum()),
    "where": (GOOD, lambda X, w: np.where(GOOD, np.sin(X @ w), 0).sum()),
    "nanmean": (GOOD, lambda X, w: np.nanmean(np.sin(X @ np.outer(w, w)) + np.where(GOOD, 0, np.nan)[:, None])),
    "columns": (GOOD, lambda X, w: (np.outer(w, w) @ X.T)[:, GOOD].sum()),
    "a stack": (GOOD, lambda X, w: (X.reshape(2, 3, 3) @ np.outer(w, w))[GOOD.reshape(2, 3)].sum()),
    "einsum": (GOOD, lambda X, w: np.einsum("abk,kj->jba", X.reshape(2, 3, 3), np.outer(w, w)).T[0, 0].sum()),
    "several layers": (GOOD, lambda X, w: network(X, w)[GOOD].sum()),
    "both operands": (GOOD, lambda X, w: ((X * w) @ (X * w).T)[GOOD][:, GOOD].sum()),
    "two selections": (GOOD, lambda X, w: (y := X @ w)[0] * y[GOOD].sum()),
    "cumsum": (BEFORE, lambda X, w: (np.cumsum(X * w, 0)[:4] ** 2).sum()),
    "cumprod": (BEFORE, lambda X, w: np.cumprod(X @ w)[1:4].sum()),
    "cumprod of rows": (GOOD, lambda X, w: np.cumprod(X * w, 1)[GOOD].sum()),
    "convolve": (BEFORE, lambda X, w: (np.convolve(X[:, 0] * w[0], w)[:4] ** 2).sum()),
    "inv": (GOOD, lambda X, w: np.linalg.inv((X * w)[:, None] + 9 * np.eye(3))[GOOD].sum()),
    "solve": (GOOD, lambda X, w: np.linalg.solve(X[:, None] + 9 * np.diag(w), w**2)[GOOD].sum()),
}
DERIVATIVES = {
    "backward": lambda f: lambda w: (leaf := Value(w), f(leaf).backward(), leaf.grad)[-1],
    "grad": tn.grad,
    "jvp": lambda f: lambda w: tn.jvp(f, (w,), (w,))[1],
    "rows": lambda f: tn.jacobian(lambda w: f(w) * np.array([1.0, 2.0])),
    "hessian": tn.hessian,
    "reverse twice": lambda f: tn.grad(lambda w: tn.grad(f)(w).sum()),
    "vmap": lambda f: lambda w: tn.vmap(tn.grad(f))(np.stack([w, 2 * w])),
}


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("name", MISSING_ROWS)
def test_a_row_that_is_dropped_after_a_product_counts_as_any_other_row_would(name, derivative, run):
    (good, function), w = MISSING_ROWS[name], np.array([0.5, 1.0, 1.5])
    expected = DERIVATIVES[derivative](lambda w: function(ROWS, w))
    for hole in (np.nan, np.inf):
        found = DERIVATIVES[derivative](lambda w, hole=hole: function(with_holes(good, hole), w))
        assert_allclose(run(lambda found=found: found(w)), expected(w), equal_nan=False)


def test_a_models_missing_rows_can_be_dropped_from_its_output(run):
    model = nn.MLP(3, [4, 4, 2], dtype=np.float64)
    nn.mse(model(ROWS[GOOD]), np.ones((4, 2))).backward()
    expected = [parameter.grad.copy() for parameter in model.parameters()]
    for _ in range(25):  # by then an eager layer is recorded as one node
        model.zero_grad()
        run(lambda: nn.mse(model(with_holes(GOOD, np.nan))[GOOD], np.ones((4, 2))).backward())
        for parameter, gradient in zip(model.parameters(), expected, strict=True):
            assert_allclose(parameter.grad, gradient)


def test_a_nan_in_a_row_that_is_kept_reaches_its_own_weights(run):
    w = Value(np.ones(3))
    run(lambda: (with_holes(GOOD, np.nan) @ w)[:2].sum().backward())
    assert_allclose(w.grad, [np.nan, ROWS[:2, 1].sum(), np.nan])


def test_each_example_drops_its_own_rows(run):
    gradient = tn.vmap(tn.grad(lambda w, X: np.nansum(X @ w)), (None, 0))
    tables = np.stack([with_holes(good, np.nan) for good in (GOOD, BEFORE)])
    assert_allclose(run(lambda: gradient(np.ones(3), tables)), [ROWS[GOOD].sum(0), ROWS[BEFORE].sum(0)])


@pytest.mark.parametrize("trace_once", [False, True])
def test_a_compiled_step_takes_care_from_the_first_batch_with_a_hole(trace_once):
    def weights(wrap):
        tn.seed(0)
        model = nn.MLP(3, [4, 1], dtype=np.float64)
        optimizer = tn.optim.Adam(model.parameters())

        @wrap
        def step(X):
            optimizer.zero_grad()
            np.nansum(model(X)).backward()
            optimizer.step()

        for X in [ROWS] * 300 + [with_holes(GOOD, np.nan), ROWS] * 5:
            step(X)
        return model.layers[0].weight.data

    assert_allclose(weights(lambda step: tn.jit(step, trace_once)), weights(lambda step: step), equal_nan=False)


def test_a_dropped_row_may_be_infinite_only_in_the_second_derivative(run):
    hessian = tn.hessian(lambda x: (np.eye(2) @ (x[:, None] ** 1.5 @ np.ones((1, 2))).T)[:, 1].sum())
    assert_allclose(run(lambda: hessian(np.array([0.0, 4.0]))), [[0, 0], [0, 0.75]])
