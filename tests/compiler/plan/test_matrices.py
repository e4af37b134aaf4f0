"""Small matrices are factorised in native code, with LAPACK's results and LAPACK's errors."""

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.compiler.twins import DECORATORS
from tinygrad_nn import Value
from tinygrad_nn.scipy import linalg


def triangular(lower, unit):
    return lambda a, b: linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit)


FUNCTIONS = {
    "solve": np.linalg.solve,
    "inv": lambda a, b: np.linalg.inv(a),
    "det": lambda a, b: np.linalg.det(a),
    "slogdet": lambda a, b: np.stack(np.linalg.slogdet(a)),
    "cholesky": lambda a, b: np.linalg.cholesky(a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype)),
    "lower": triangular(True, False),
    "upper": triangular(False, False),
    "unit": triangular(True, True),
}


def operands(size, stack=(), dtype=np.float64):
    """The matrices are well conditioned, but need row swaps."""
    rng = np.random.default_rng(size)
    a = 3 * np.eye(size)[::-1] + np.eye(size) + rng.uniform(-0.3, 0.3, (*stack, size, size))
    return a.astype(dtype), rng.normal(size=(size, 3)).astype(dtype)


def with_gradients(function):
    def both(a, b):
        y, pull_back = tn.vjp(function, a, b)
        return y, *pull_back(np.cos(y))

    return both


def assert_native_and_as_eagerly(function, *arrays, tolerance=1e-10):
    compiled = tn.jit(function, trace_once=True)
    for found, wanted in zip(compiled(*arrays), function(*arrays), strict=True):
        assert np.result_type(found) == np.result_type(wanted)
        np.testing.assert_allclose(found, wanted, tolerance, tolerance)
    assert compiled.native_kernels and "numpy" not in compiled.explain()


@pytest.mark.parametrize("size, stack, dtype", [(1, (), "d"), (2, (5,), "f"), (3, (2, 1), "d"), (4, (), "d")])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_and_gradients_are_those_of_lapack(name, size, stack, dtype):
    tolerance = 1e-10 if dtype == "d" else 1e-4
    assert_native_and_as_eagerly(with_gradients(FUNCTIONS[name]), *operands(size, stack, dtype), tolerance=tolerance)


@pytest.mark.parametrize("name", ["solve", "slogdet", "cholesky"])
def test_a_scan_around_them_is_a_native_loop(name):
    def filtered(a, b):
        return tn.scan(lambda a, _: (a + 0.01 * np.sin(a), FUNCTIONS[name](a, b)), a, length=5)[1]

    assert_native_and_as_eagerly(with_gradients(filtered), *operands(7))


def outcome(function, *args):
    try:
        return function(*args)
    except (np.linalg.LinAlgError, ValueError) as error:
        return type(error)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [*FUNCTIONS, "bare cholesky"])
def test_singular_extreme_and_nan_matrices_behave_as_eagerly(name):
    function = FUNCTIONS.get(name, lambda a, b: np.linalg.cholesky(a))
    compiled, rng = tn.jit(function, trace_once=True), np.random.default_rng(0)
    singular = [(rng.integers(-9, 9, (3, 2)) @ rng.integers(-9, 9, (2, 3))) / 10 for _ in range(40)]
    diagonals = [(1, 0, 1), (1, -1, 1), (1e200, 1e200, 1e-200), (1e-200, 1e-200, 1e200), (1, np.nan, 1), (np.inf, 1, 1)]
    for a in [np.eye(3), *singular, *map(np.diag, np.array(diagonals))]:
        wanted = outcome(lambda a, b: function(Value(a), Value(b)).data, a, b := np.ones((3, 2)))
        found = outcome(compiled, a, b)
        assert found is wanted if isinstance(wanted, type) else np.allclose(found, wanted, 1e-9, 0, equal_nan=True)


@pytest.mark.parametrize("mode", DECORATORS)
def test_a_scan_that_meets_a_singular_matrix_raises_at_its_own_line(mode):
    @DECORATORS[mode]
    def run(start):
        try:
            return tn.scan(lambda x, _: (x - 1, np.linalg.inv(x * np.eye(2))), start, length=3)[1].sum()
        except np.linalg.LinAlgError:
            return 10 * start

    for _ in range(4):
        for start, result, slope in [(4.0, 2 * (1 / 4 + 1 / 3 + 1 / 2), -2 * (1 / 16 + 1 / 9 + 1 / 4)), (1.0, 10, 10)]:
            (found := run(x := Value(start))).backward()
            assert (found.data, x.grad) == pytest.approx((result, slope))


def test_plain_jit_compiles_a_scan_that_may_raise():
    run = tn.jit(lambda x: tn.scan(lambda x, _: (np.linalg.inv(x), None), x, length=3)[0])
    assert np.allclose(run(Value(2 * np.eye(2))).data, np.eye(2) / 2)
    assert "repeat 3 times" in run.explain()
