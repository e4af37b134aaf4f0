"""Values and gradients at the points where formulas break down, eagerly and compiled."""

import math

import mpmath
import numpy as np
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_nn as tn
from tinygrad_nn import Value, ops

la, inf, nan = np.linalg, np.inf, np.nan


def root_where_positive(x):
    return np.where(x > 0, np.sqrt(x), x)


GRADIENTS = {
    "where drops a NaN": (root_where_positive, [-9, 4], [1, 0.25]),
    "a slice drops a NaN": (lambda x: np.sqrt(x)[1:], [-9, 4], [0, 0.25]),
    "a mask drops a NaN": (lambda x: np.sqrt(x)[x > 0], [-9, 4], [0, 0.25]),
    "take drops a NaN": (lambda x: np.take(np.sqrt(x), [1]), [-9, 4], [0, 0.25]),
    "sort drops a NaN": (lambda x: np.sort(np.sqrt(x))[0], [-9, 4], [0, 0.25]),
    "nansum drops a NaN": (lambda x: np.nansum(np.sqrt(x)), [-9, 4], [0, 0.25]),
    "nanmean drops a NaN": (lambda x: np.nanmean(np.sqrt(x)), [-9, 4], [0, 0.25]),
    "nanstd drops a NaN": (lambda x: np.nanstd(np.sqrt(x)), [-9, 4, 16], [0, -0.125, 0.0625]),
    "fmax drops a NaN": (lambda x: np.fmax(np.sqrt(x), 1), [-9, 4], [0, 0.25]),
    "nan_to_num drops a NaN": (lambda x: np.nan_to_num(np.sqrt(x)), [-9, 4], [0, 0.25]),
    "trace drops a NaN": (lambda x: np.trace(np.sqrt(x)), [[4, -1], [-1, 4]], [[0.25, 0], [0, 0.25]]),
    "tril drops a NaN": (lambda x: np.tril(np.sqrt(x)), [[4, -1], [4, 4]], [[0.25, 0], [0.25, 0.25]]),
    "an early cumsum drops a NaN": (lambda x: np.cumsum(np.sqrt(x))[0], [4, -9], [0.25, 0]),
    "max drops an infinity": (lambda x: np.log(x).max(), [0, 4], [0, 0.25]),
    "clip drops an infinity": (lambda x: np.clip(np.log(x), -1, 9), [0, 4], [0, 0.25]),
    "median drops an infinity": (lambda x: np.median(np.log(x)), [0, 4, 5], [0, 0.25, 0]),
    "x**0 at 0": (lambda x: x**0, 0, 0),
    "x**2 at 0": (lambda x: x**2, 0, 0),
    "x**2 at -3": (lambda x: x**2, -3, -6),
    "0**y": (lambda y: 0**y, 2, 0),
    "an array of exponents at 0": (lambda x: x ** np.arange(3), 0, 1),
    "a Value to a Value": (lambda x: x[0] ** x[1], [2, 3], [12, 8 * math.log(2)]),
    "norm at 0": (la.norm, [0, 0], [0, 0]),
    "3-norm at 0": (lambda x: la.norm(x, 3), [0, 0], [0, 0]),
    "hypot at 0": (lambda x: np.hypot(x[0], x[1]), [0, 0], [0, 0]),
    "std of a constant": (np.std, [0.1, 0.1, 0.1], [0, 0, 0]),
    "abs at 0": (abs, 0, 0),
    "relu at 0": (ops.relu, 0, 0),
    "sinc at 0": (np.sinc, 0, 0),
    "det when singular": (la.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
    "det at rank 1 of 3": (la.det, np.ones((3, 3)), np.zeros((3, 3))),
    "det of a zero": (la.det, [[0]], [[1]]),
    "equal eigenvalues": (lambda a: la.eigh(a).eigenvalues ** 2, np.eye(2), 2 * np.eye(2)),
    "equal singular values": (lambda a: la.svd(a).S, np.eye(3, 2), np.eye(3, 2)),
    "prod with a zero": (np.prod, [2, 0, 3], [0, 6, 0]),
    "prod with two zeros": (np.prod, [0, 0, 3], [0, 0, 0]),
    "cumprod with a zero": (lambda x: np.cumprod(x)[-1], [2, 0, 3], [0, 6, 0]),
    "cumprod with two zeros": (lambda x: np.cumprod(x)[-1], [0, 0, 3], [0, 0, 0]),
    "max with ties": (np.max, [1, 3, 3], [0, 0.5, 0.5]),
    "maximum with itself": (lambda x: np.maximum(x, x), 2, 1),
    "maximum with 0 at 0": (lambda x: np.maximum(x, 0), 0, 0.5),
    "logaddexp of huge numbers": (lambda x: np.logaddexp(x[0], x[1]), [1e17, 1e17], [0.5, 0.5]),
    "logaddexp of -inf": (lambda x: np.logaddexp(x[0], x[1]), [-inf, -inf], [0, 0]),
    "logaddexp.reduce of huge numbers": (np.logaddexp.reduce, [1e17, 1e17], [0.5, 0.5]),
    "logaddexp.reduce of -inf": (np.logaddexp.reduce, [-inf, -inf], [0, 0]),
    "xlogy at 0": (lambda y: sp.xlogy(0, y), 0, 0),
    "arcsinh far out": (np.arcsinh, 1e200, 1e-200),
    "interp beyond the table": (lambda x: np.interp(x, [0, 1], [0, 3]), [-inf, 0.5, 2], [0, 3, 0]),
}


@pytest.mark.parametrize("case", GRADIENTS)
def test_gradient_at_a_hard_point(differentiate, case):
    f, point, expected = GRADIENTS[case]
    value, gradient = differentiate(f, point)
    with np.errstate(all="ignore"):
        assert_allclose(value, f(np.asarray(point, float)), atol=1e-15)
    assert_allclose(gradient, expected, rtol=1e-12, atol=1e-14 if "det" in case else 0)


@pytest.mark.parametrize(("f", "slope"), [(lambda x: np.cbrt(x) ** 3, 1), (lambda x: np.cos(np.sqrt(x)), -0.5)])
def test_zero_times_infinity_is_never_a_silent_zero(differentiate, f, slope):
    _, gradient = differentiate(f, 0.0)
    assert np.isnan(gradient) or gradient == slope


def test_second_derivatives_are_right_where_the_first_is_zero_or_the_input_singular(mode):
    assert mode(tn.hessian(lambda x: np.sin(x) ** 2))(0.0) == 2
    assert_array_equal(mode(tn.hessian(np.prod))(np.array([0.0, 0, 3])), [[0, 3, 0], [3, 0, 0], [0, 0, 0]])
    of_det = mode(tn.hessian(la.det))(np.array([[1.0, 2], [2, 4]])).reshape(4, 4)
    assert_allclose(of_det, np.fliplr(np.diag([1, -1, -1, 1])), atol=1e-14)


def test_forward_mode_drops_what_where_dropped(mode):
    with np.errstate(invalid="ignore"):
        _, tangent = mode(lambda x: tn.jvp(root_where_positive, (x,), (np.ones(2),)))(np.array([-9.0, 4]))
    assert_array_equal(tangent, [1, 0.25])


def test_scalars_give_nan_and_infinity_as_numpy_does(differentiate):
    assert math.isnan(differentiate(lambda x: x ** (1 / 3), -8.0)[0])
    assert differentiate(lambda x: x / 0, 1.0)[0] == inf


def test_nan_passes_through_selections(differentiate):
    for f in (ops.relu, np.max, np.median, np.logaddexp.reduce, lambda x: np.clip(x, 0, 1)):
        assert np.isnan(differentiate(f, [1, nan, 2])[0]).any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("f", [ops.sigmoid, np.tanh, sp.erf, sp.log_expit, lambda x: np.logaddexp(x, 0)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_saturating_functions_are_finite_and_quiet_far_out(mode, f, dtype):
    x = Value(np.array([-1000, 1000], dtype))
    y = mode(f)(x)
    y.sum().backward()
    assert np.isfinite(y.data).all() and np.isfinite(x.grad).all()


def test_float32_keeps_its_relative_accuracy_at_tiny_values(differentiate):
    assert_allclose(differentiate(np.tanh, np.float32([1e-8]))[0], 1e-8, rtol=2e-7)
    assert_allclose(differentiate(ops.sigmoid, np.float32([-80]))[0], math.exp(-80), rtol=5e-7)


def test_means_neither_stall_nor_wrap_around(mode):
    assert mode(np.mean)(Value(np.ones(20_000_000, np.float32))).item() == 1
    assert mode(np.mean)(Value(np.full(4, 2**62), requires_grad=False)).item() == 2**62
    assert mode(np.mean)(Value(np.full(100, 1000, np.float16))).item() == 1000


def test_variance_survives_a_large_offset_in_float32(differentiate):
    assert_allclose(differentiate(np.var, np.float32([0, 1, 2, 3]) + 40000)[0], 1.25, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_accurate_to_rounding(dtype):
    x = np.concatenate([np.linspace(-7, 7, 9973), np.logspace(-30, 0, 99), [inf, -inf, nan]]).astype(dtype)
    expected = np.array([math.erf(number) for number in x], dtype)
    assert_allclose(ops.erf(x), expected, rtol=3 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize(("f", "exact"), [(sp.gammaln, mpmath.loggamma), (np.sinc, mpmath.sincpi)])
@pytest.mark.parametrize("point", [1e-3, 0.6, 0.7, 7.3])
def test_fourth_derivatives_match_high_precision(f, exact, point):
    for order in range(1, 5):
        f = tn.grad(f)
        with mpmath.workdps(40):
            assert_allclose(f(point), float(mpmath.diff(exact, point, order)), rtol=1e-11)


@pytest.mark.parametrize(
    "function, point",
    [
        (np.median, [-np.inf, 1.0]),
        (np.median, [-np.inf, np.inf]),
        (np.median, [1.0, np.inf]),
        (lambda fp: np.interp([0, 0.5, 1, 1.5, 2, 2.5, 3], [0, 1, 2, 3], fp), [-np.inf, 1.0, 2.0, np.inf]),
        (np.logaddexp.reduce, []),
    ],
)
def test_a_value_beside_an_infinity_is_numpys(function, point, differentiate):
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(differentiate(function, point)[0], function(np.array(point)))
