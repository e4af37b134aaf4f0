"""jacobian and hessian, and the agreement of forward mode, reverse mode and vmap over every family of ops."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import tinygrad_nn as tn
from tinygrad_nn.nn.recurrent import GRU
from tinygrad_nn.transforms import jacobians

A = np.random.default_rng(0).uniform(0.5, 2, (3, 3))
WHOLE = np.arange(9).reshape(3, 3)


def written(x):
    y = x * 2
    y[0] = x[1] ** 2
    y[[2, 2], [0, 0]] = x[0, :2]
    y[1, 1] = 7
    return y


FUNCTIONS = {
    "arithmetic": lambda x: np.exp(-x) * x[0] / (1 + x[:, :1]) - x**x + 2 ** x[1, 1],
    "broadcast": lambda x: x[0, 0] + A,
    "selections": lambda x: np.where(x > 1, np.maximum(x, A), np.clip(x * x, 0.5, 0.8)),
    "reductions": lambda x: x.max(0) * x.sum(1) + x.mean(0, keepdims=True) + x.std() + x.prod(1),
    "running": lambda x: np.cumsum(x, 1) * np.cumprod(x, 0),
    "reshaping": lambda x: np.concatenate([x.T, WHOLE, x[::-1] ** 2]).reshape(-1),
    "indexing": lambda x: x[[0, 0, 2], [1, 1, 0]] * x[x[:, 0].argmax()] + np.sort(x[1]),
    "writing": written,
    "padding": lambda x: np.pad(x, 1, constant_values=3.0) ** 2,
    "convolve": lambda x: np.convolve(x[0], x[1]),
    "products": lambda x: x @ x @ A + np.einsum("ij,kj->ik", x, x) + x @ x[0],
    "solve": lambda x: np.linalg.solve(x + 3 * np.eye(3), x[0]) * np.linalg.det(x),
    "decompositions": lambda x: np.linalg.eigh(x + x.T)[0] + np.linalg.cholesky(x @ x.T + np.eye(3)),
    "special": lambda x: special.erf(x) * special.gammaln(x),
}


def differences(function, x, step=1e-6):
    moves = step * np.eye(x.size).reshape(-1, *x.shape)
    columns = np.stack([(function(x + move) - function(x - move)) / (2 * step) for move in moves], axis=-1)
    return columns.reshape(columns.shape[:-1] + x.shape)


def by_columns(function, x):
    columns = tn.vmap(lambda v: tn.jvp(function, (x,), (v,))[1], out_axes=-1)(np.eye(x.size).reshape(-1, *x.shape))
    return columns.reshape(columns.shape[:-1] + x.shape)


def by_rows(function, x):
    y, pull_back = tn.vjp(function, x)
    return tn.vmap(pull_back)(np.eye(y.size).reshape(-1, *y.shape))[0].reshape(y.shape + x.shape)


@pytest.fixture
def x():
    return np.random.default_rng(1).uniform(0.5, 2, (3, 3))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_way_to_a_jacobian_agrees_with_differences(name, x):
    function = FUNCTIONS[name]
    expected = differences(function, x)
    for found in tn.jacobian(function)(x), by_columns(function, x), by_rows(function, x):
        assert_allclose(found, expected, atol=1e-6, strict=True)
    assert_allclose(tn.jvp(function, (x,), (A,))[1], np.tensordot(expected, A), atol=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_second_derivatives_agree_with_differences(name, x):
    function = lambda x: np.sum(np.sin(FUNCTIONS[name](x)))
    expected = differences(tn.grad(function), x)
    assert_allclose(tn.hessian(function)(x), expected, rtol=1e-5, atol=1e-5)
    assert_allclose(tn.jacobian(lambda x: by_columns(function, x))(x), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap_agrees_with_a_loop(name, x):
    function, batch = FUNCTIONS[name], np.stack([x, A, x.T, A.T])
    assert_allclose(tn.vmap(function)(batch), [function(each) for each in batch], atol=1e-12)
    assert_allclose(tn.vmap(tn.jacobian(function))(batch), [tn.jacobian(function)(each) for each in batch], atol=1e-12)


@pytest.mark.parametrize("name", ["arithmetic", "reductions", "indexing", "writing", "solve"])
def test_jacobian_follows_its_argument_under_jit(name, x, mode):
    jacobian = mode(tn.jacobian(FUNCTIONS[name]))
    for point in x, A:
        assert_allclose(jacobian(point), differences(FUNCTIONS[name], point), atol=1e-6)


@pytest.mark.parametrize("length", [1, 5])
def test_blocks_are_nested_by_result_and_then_by_argument(length, mode):
    def function(p, k):
        return {"line": p["a"] * np.arange(length) + k, "count": (p["a"] > 0, p["b"].sum())}, k

    blocks, aux = mode(tn.jacobian(function, (0, 1), has_aux=True))({"a": 2.0, "b": np.ones((1, 2))}, 3.0)
    assert aux == 3
    assert_array_equal(blocks["line"][0]["a"], np.arange(length))
    assert_array_equal(blocks["line"][0]["b"], np.zeros((length, 1, 2)), strict=True)
    assert_array_equal(blocks["line"][1], np.ones(length))
    assert blocks["count"][0][0]["a"] == 0
    assert_array_equal(blocks["count"][1][0]["b"], [[1, 1]])


def test_hessian_matches_rosenbrocks(mode):
    rosenbrock = lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
    assert_allclose(mode(tn.hessian(rosenbrock))(A.ravel()), optimize.rosen_hess(A.ravel()))


def test_hessian_of_several_arguments_with_aux():
    assert tn.hessian(lambda a, b: (a * a * b, a + b), (0, 1), has_aux=True)(3.0, 2.0) == (((4, 6), (6, 0)), 5)


def test_empty_arguments_and_results(mode):
    assert mode(tn.jacobian(lambda x: x.sum() + A))(np.ones(0)).shape == (3, 3, 0)
    assert mode(tn.jacobian(lambda x: x[:0]))(np.ones(2)).shape == (0, 2)


def test_hessian_of_sine_squared_at_zero(mode):
    assert mode(tn.hessian(lambda x: np.sin(x) ** 2))(0.0) == 2


def test_a_dropped_nan_reaches_no_derivative(mode):
    function, x = lambda x: np.where(x > 0, np.sqrt(x), x), np.array([-9.0, 4])

    def derivatives(x):
        total = lambda x: function(x).sum()
        return tn.grad(total)(x), tn.jvp(function, (x,), (np.ones(2),))[1], tn.hessian(total)(x)

    with np.errstate(invalid="ignore"):
        gradient, tangent, hessian = mode(derivatives)(x)
    assert_array_equal([gradient, tangent], [[1, 0.25], [1, 0.25]])
    assert_array_equal(hessian, [[0, 0], [0, -1 / 32]])


def test_an_infinite_slope_stays_in_its_own_entry(mode):
    assert_array_equal(mode(tn.jacobian(np.sqrt))(np.array([0.0, 4])), [[np.inf, 0], [0, 0.25]])
    wide = mode(tn.jacobian(lambda x: np.sqrt(x)[:2]))(np.array([0.0, 4, 0]))
    assert_array_equal(wide, [[np.inf, 0, 0], [0, 0.25, 0]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sqrt(np.maximum(x, 0)),
        lambda x: np.sqrt(np.concatenate([np.zeros(1), x[1:]])),
        lambda x: np.sqrt(np.where(x > 0, x, 0)[:, None].sum(1)),
    ],
)
def test_what_no_input_moves_has_no_tangent(function, mode):
    assert_array_equal(mode(lambda x: tn.jvp(function, (x,), (np.ones(2),))[1])(np.array([-1.0, 4])), [0, 0.25])


def test_a_computed_zero_is_never_a_silent_zero(mode):
    with np.errstate(all="ignore"):
        assert np.isnan(mode(lambda x: tn.jvp(lambda x: np.cos(np.sqrt(x)), (x,), (1.0,))[1])(0.0))


@pytest.mark.parametrize("shape", [(40, 2), (2, 40)])
def test_jacobian_is_one_batched_sweep_in_the_cheaper_direction(shape):
    batches = []

    def batch(x):
        batches.append(len(x))
        return spy(x)

    spy = tn.Op("spy", lambda x: x, lambda g, y, x: spy(g), batch=batch)
    matrix = np.random.default_rng(0).normal(size=shape)
    assert_allclose(tn.jacobian(lambda x: spy(matrix @ x))(np.ones(shape[1])), matrix)
    assert batches == [2]


@pytest.mark.parametrize("rows", [200, 400])
def test_a_large_jacobian_is_done_in_chunks_of_bounded_size(rows, monkeypatch):
    monkeypatch.setattr(jacobians, "ELEMENTS_AT_ONCE", 2**18)
    x, t = np.linspace(0, 1, 300), np.linspace(0, 1, rows)[:, None]
    tracemalloc.start()
    found = tn.jacobian(lambda x: np.sin(t * x).sum(1))(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, t * np.cos(t * x))
    assert peak < 20 * found.nbytes  # all at once would take hundreds of times as much


def test_users_ops_work_in_every_direction(x, mode):
    @tn.Op.elementwise(lambda x: x / (1 + abs(x)))
    def softsign(y, x):
        return 1 / (1 + abs(x)) ** 2

    @tn.Op.general(lambda a, b: a[::-1] * b)
    def flipped_times(g, y, a, b):
        return (g * b)[::-1], g * a[::-1]

    function = lambda x: flipped_times(softsign(x), x[0])
    found = mode(lambda x: (by_columns(function, x), by_rows(function, x), tn.hessian(function)(x)))(x)
    assert_allclose(found[:2], [differences(function, x)] * 2, atol=1e-7)
    assert_allclose(found[2], differences(tn.jacobian(function), x), atol=1e-7)


def test_a_recurrent_layer_works_in_every_direction():
    tn.seed(0)
    layer, x = GRU(3, 2, dtype=np.float64), A[:2, None]
    function = lambda x: layer(x)[0]
    with tn.no_grad():
        expected = differences(lambda x: function(x).data, x)
        assert_allclose([by_columns(function, x), by_rows(function, x)], [expected] * 2, atol=1e-7)
        assert_allclose(tn.hessian(function)(x), differences(tn.jacobian(function), x), atol=1e-7)
