"""Inputs at which a derivative or a value is easy to get wrong with no warning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_nn as tn
from tinygrad_nn import Value

la = np.linalg
WEIGHTS = np.random.default_rng(0).normal(size=(3, 3))


def slope(f, at=0.0):
    return (f(at + 1e-5) - f(at - 1e-5)) / 2e-5


def assert_right_or_nan(result, expected):
    assert np.isnan(result).any() or np.allclose(result, expected, rtol=1e-4, atol=1e-8), result


@pytest.mark.parametrize(
    "extreme", [np.max, np.min, np.ptp, np.nanmax, np.logaddexp.reduce, lambda x: la.norm(x, np.inf)]
)
def test_a_rule_does_not_need_native_code_to_round_as_numpy_does(extreme):
    def f(x):
        return extreme(np.tanh(x) * np.exp(x))

    for x in np.random.default_rng(0).normal(size=(8, 3)):
        v, expected = Value(x), tn.grad(f)(x)
        tn.jit(f)(v).backward()
        assert_allclose([v.grad, tn.grad(tn.jit(f))(x)], [expected] * 2, equal_nan=False)


SQUARES = [
    lambda r: np.sum(abs(r) ** 2),
    lambda r: np.sum(abs(r) * abs(r)),
    lambda r: 2 * np.mean(np.square(np.fabs(r))),
    lambda r: np.sum(np.where(abs(r) < 5, (abs(r) / 2) ** 2 * 4, abs(r))),
    lambda r: np.sum(abs(r) ** np.float64(2) + abs(r[0]) ** 2.5),
    lambda r: la.norm(r) ** 2,
    lambda r: np.hypot(r[0], r[1]) ** 2,
    lambda r: abs(r[0] + 1j * r[1]) ** 2,
    lambda r: np.sum(abs(np.fft.fft(r, norm="ortho")) ** 2),
]


@pytest.mark.parametrize("f", SQUARES)
def test_the_square_of_a_cone_has_its_hessian_at_the_tip(f, mode):
    hessian = mode(tn.hessian(lambda x: f(x - np.array([1.0, 0.0]))))
    for x in ([1.0, 2.0], [1.0, 0.0]):
        assert_allclose(hessian(np.array(x)), 2 * np.eye(2), atol=1e-12)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: np.cos(abs(x)), -1),
        (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), 0.25),
        (lambda x: abs(x) * abs(2 * x), 4),
        (lambda x: np.maximum(x, -x) ** 2, 2),
        (lambda x: np.maximum(np.maximum(x, -x), 0) ** 2, 2),
        (lambda x: (m := np.maximum(x, -x)[None]) @ m, 2),
        (lambda x: np.std(x * np.array([1.0, -1.0])) ** 2, 2),
        (lambda x: np.ptp(x * np.array([1.0, -1.0])) ** 2, 8),
        (lambda x: la.norm(x[None], 3) ** 2, 2),
        (lambda x: np.sum(la.eigvalsh(np.eye(3) + 1 + x * np.diag([0, 1, 0])) ** 2), 2),
        (lambda x: np.sum(la.svdvals(np.eye(3) + 1 + x * np.diag([0, 1, 0])) ** 2), 2),
        (lambda x: np.sum(la.lstsq(np.eye(3) + 1 + x * np.diag([0, 1, 0]), np.ones(3))[3] ** 2), 2),
    ],
)
def test_any_other_second_derivative_at_a_tip_or_a_tie_is_right_or_nan(f, expected, mode):
    def forward(function):
        return lambda x: tn.jvp(function, (x,), (1.0,))[1]

    for outer in (tn.grad, forward):
        for inner in (tn.grad, forward):
            assert_right_or_nan(mode(outer(inner(f)))(0.0), expected)


TIES = [  # smooth functions, each with its Hessian at 0
    (lambda x: np.sum(np.maximum(x, -x) ** 2), [[2, 0], [0, 2]]),
    (lambda x: np.sum(np.cos(np.minimum(x, -2 * x) + x / 2)), [[-2.25, 0], [0, -2.25]]),
    (lambda x: np.mean(np.cos(np.fmax(x, -x))), [[-0.5, 0], [0, -0.5]]),
    (lambda x: np.sum(np.maximum(x, -x) * np.maximum(3 * x, -3 * x)), [[6, 0], [0, 6]]),
    (lambda x: np.sum(np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2), [[2, 0], [0, 2]]),
    (lambda x: np.sum(np.exp(np.clip(x, 0, 1)) + np.exp(np.clip(x, -1, 0))), [[1, 0], [0, 1]]),
    (lambda x: np.sum(np.maximum(x, 0) * np.minimum(x, 0)), [[0, 0], [0, 0]]),
    (lambda x: np.sum((np.maximum(x, 0) + np.maximum(-x, 0)) ** 2), [[2, 0], [0, 2]]),
    (lambda x: np.sum((np.maximum(x + 1, 1 - x) - 1) ** 2), [[2, 0], [0, 2]]),
    (lambda x: np.maximum(x[0], x[1]) * np.minimum(x[0], x[1]), [[0, 1], [1, 0]]),
    (lambda x: x.max() ** 2 + x.min() ** 2, [[2, 0], [0, 2]]),
    (lambda x: np.sum(np.stack([x, -x]).max(0) ** 2), [[2, 0], [0, 2]]),
    (lambda x: np.sqrt(1 + np.sum(np.maximum(x, -x) ** 2)), [[1, 0], [0, 1]]),
    (lambda x: np.sum(np.where(x > 0, x, -x) ** 2), [[2, 0], [0, 2]]),
]


@pytest.mark.parametrize(("f", "expected"), TIES)
def test_ties_that_cancel_leave_the_true_hessian(f, expected, mode):
    assert_allclose(mode(tn.hessian(f))(np.zeros(2)), expected, atol=1e-12)
    assert_allclose(mode(tn.grad(lambda x: tn.grad(f)(x)[0]))(np.zeros(2)), expected[0], atol=1e-12)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: la.norm(np.stack([x, -x]).max(keepdims=True)) ** 2, 2),
        (lambda x: np.sum(np.maximum(x, -x) * np.ones(3)) ** 2, 18),
        (lambda x: (pair := np.stack([1 + x, 1 - x])).max() * pair.min(), -2),
        (lambda x: np.sum(tn.scan(lambda carry, t: (carry, abs(t)), 0.0, x[None])[1] ** 2), 2),
        (lambda x: tn.scan(lambda pair, _: ((abs(x), pair[0] ** 2), None), (1.0, 0.0), np.arange(2))[0][1], 2),
        (lambda x: tn.checkpoint(abs)(x) ** 2, 2),
    ],
)
def test_a_tie_that_is_not_followed_is_right_or_nan(f, expected, mode):
    assert_right_or_nan(mode(tn.hessian(f))(0.0), expected)


@pytest.mark.parametrize("size", [abs, lambda t: np.maximum(t, -t), lambda t: la.norm(t[None])])
def test_a_tip_or_a_tie_inside_a_scan_has_its_hessian(size, mode):
    def f(x):
        return tn.scan(lambda total, t: (total + size(t) ** 2 + size(t), None), 0.0, x)[0]

    assert_allclose(mode(tn.hessian(f))(np.array([0.0, 1.0])), 2 * np.eye(2))


@pytest.mark.parametrize("largest", [np.max, lambda x: np.maximum(x, x[1]).sum() / 2])
@np.errstate(divide="ignore")
def test_what_a_maximum_dropped_stays_out_of_a_hessian(largest, mode):
    hessian = mode(tn.hessian(lambda x: largest(np.log(x)) ** 2))(np.array([0.0, 4.0]))
    assert_allclose(hessian, np.diag([0, (1 - np.log(4)) / 8]))


def test_shifting_by_a_tied_maximum_keeps_the_exact_hessian(mode):
    def loss(w):
        scores = w * np.ones((3, 1))
        powers = np.exp(scores - scores.max(1, keepdims=True))
        peak = np.maximum(w[0], w[1])
        total = peak + np.log(np.exp(w[0] - peak) + np.exp(w[1] - peak))
        return -np.log(powers[:, 0] / powers.sum(1)) @ np.array([1.0, 0.0, 1.0]) + np.sum(total * np.ones(2))

    assert_allclose(mode(tn.hessian(loss))(np.zeros(2)), [[1, -1], [-1, 1]])


def test_a_network_on_its_ties_keeps_a_finite_hessian(mode):
    images, labels = np.ones((2, 1, 4, 4)), np.array([1.0, -1.0])

    def loss(w):
        features = tn.nn.MaxPool2d(2)(tn.nn.relu(tn.nn.conv2d(images, w[:4].reshape(1, 1, 2, 2))))
        hinge = np.maximum(0, 1 - labels * (np.clip(features.reshape(2) * w[4], 0, 6) + w[5]))
        return np.sum(hinge + hinge**2) + hinge @ hinge

    for w in ([0, 0, 0, 0, 0, 1], [1, 1, 1, 1, 0, 1], [1, -1, 1, -1, 1, 1]):
        assert np.isfinite(mode(tn.hessian(loss))(np.array(w, float))).all()


def test_a_plain_kink_and_a_distance_that_stays_zero_keep_a_finite_hessian(mode):
    assert_array_equal(
        mode(tn.hessian(lambda x: np.sum(abs(x) + x**2 + abs(x) ** 3 + x * abs(x))))(np.zeros(2)), 2 * np.eye(2)
    )

    def matern(scale):
        return np.sum(np.exp(-la.norm((WEIGHTS[:, None] - WEIGHTS) / scale, axis=-1)))

    assert_allclose(mode(tn.hessian(matern))(1.0), slope(tn.grad(matern), 1.0))


@pytest.mark.parametrize("gap", [0, 2e-16, 1e-15, 1e-14, 1e-13, 1e-11, 1e-8])
@pytest.mark.parametrize(
    "decompose",
    [la.eigh, la.eig, lambda a: la.svd(a)[1::-1], lambda a: (la.eigvalsh(a), la.eigh(a)[1])],
    ids=["eigh", "eig", "svd", "two calls"],
)
def test_a_matrix_function_at_nearly_equal_eigenvalues_is_right_or_nan(gap, decompose, mode):
    basis = la.qr(WEIGHTS).Q

    def f(t):
        values, vectors = decompose(basis * [1, 1 + gap, 3] @ basis.T + t * (WEIGHTS + WEIGHTS.T))
        return np.sum((vectors * np.exp(values) @ la.inv(vectors)).real * WEIGHTS)

    assert_right_or_nan(mode(tn.grad(f))(0.0), slope(f))
    assert_right_or_nan(mode(lambda t: tn.jvp(f, (t,), (1.0,))[1])(0.0), slope(f))


def nearly_repeated(gap, t):
    basis = la.qr(WEIGHTS).Q
    return basis * [1, 1 + gap, 3] @ basis.T + t * (WEIGHTS + WEIGHTS.T)


@pytest.mark.parametrize("gap", [2e-16, 1e-15, 1e-14, 1e-7])
@pytest.mark.parametrize(
    "function",
    [
        lambda a: (lambda u, _, vh: u * np.exp(la.svdvals(a())) @ vh)(*la.svd(a())),
        lambda a: np.exp(la.svd(a().T, compute_uv=False)) * (u := la.svd(a())[0]) @ u.T,
        lambda a: la.svd(a())[0] * np.exp(la.svd(a())[1]) @ la.svd(a())[2],
        lambda a: la.svd(a())[0] @ la.svd(a())[2],
        lambda a: np.exp(la.eigvalsh(a())[:2]) * (v := la.eigh(a())[1][:, :2]) @ v.T,
        lambda a: (v := la.eigh(a())[1][:, :2]) * np.exp(la.svdvals(a())[:0:-1]) @ v.T,
    ],
)
def test_factors_from_separate_calls_at_nearly_equal_values_are_right_or_nan(gap, function, mode):
    def f(t):
        return np.sum(function(lambda: nearly_repeated(gap, t)) * WEIGHTS)

    for result in mode(tn.grad(f))(0.0), mode(lambda t: tn.jvp(f, (t,), (1.0,))[1])(0.0):
        assert gap < 1e-8 or np.isfinite(result)
        assert_right_or_nan(result, slope(f))


def test_a_subspace_keeps_its_derivative_beside_other_factorisations(differentiate):
    def polar(a):
        u, _, vh = la.svd(a)
        return u @ vh

    def f(t):
        a = nearly_repeated(1e-15, t)
        return np.sum((polar(a) + polar(a)) * WEIGHTS) + la.svdvals(WEIGHTS + t)[0]

    assert_allclose(differentiate(f, 0.0)[1], slope(f), rtol=1e-6)


@pytest.mark.parametrize("spectrum", [[2, 1, 0.4], [2, 2, 0.4], [2, 0.4, 0.4], [2, 1, 0]])
def test_least_squares_with_a_cutoff_follows_the_vectors_that_were_cut_off(spectrum, mode):
    def f(s):
        return np.sum(la.lstsq(np.diag(spectrum) + s, np.array([1.0, -1, 3]), rcond=0.3)[0])

    assert_allclose(mode(tn.grad(f))(0.0), slope(f), rtol=1e-6)
    assert_allclose(mode(tn.grad(tn.grad(f)))(0.0), slope(tn.grad(f)), rtol=1e-6)


def test_float32_least_squares_keeps_the_rank_that_numpy_finds(mode):
    rng = np.random.default_rng(0)
    table = np.stack([np.ones(20000), rng.uniform(0, 80, 20000), rng.uniform(500, 5000, 20000)], 1).astype("f")
    prices = table @ np.float32([50, -1, 0.2])
    weights, _, rank, _ = mode(la.lstsq)(Value(table), prices)
    assert rank == 3 and weights.dtype == np.float32
    assert_allclose(weights.data, la.lstsq(table, prices)[0], rtol=1e-6)


@pytest.mark.parametrize("q", [0, 0.5, 1])
def test_a_quantile_on_an_element_has_a_slope(q, differentiate):
    assert differentiate(lambda q: np.quantile([0, 10, 20], q), q) == (20 * q, 20)
    assert differentiate(lambda q: np.percentile([0, 10, 20], 100 * q), q)[1] == pytest.approx(20)


@pytest.mark.parametrize("invert", [lambda b: 1 / b, np.reciprocal, lambda b: b**-1, lambda b: b ** np.float32(-1)])
def test_a_slope_too_small_for_float32_still_meets_a_large_gradient(invert, differentiate, mode):
    def f(x):
        return np.log(invert(1 + np.exp(x)))

    x = np.float32(60)
    assert differentiate(f, x)[1] == pytest.approx(-1)
    assert mode(lambda x: tn.jvp(f, (x,), (1.0,))[1])(x) == pytest.approx(-1)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [(lambda x: np.arctan(np.exp(x)), 45, np.exp(-45)), (lambda x: np.log10(np.exp(x)), 88.5, 1 / np.log(10))],
)
def test_a_float32_slope_does_not_overflow_midway(f, x, expected, mode):
    assert_allclose(mode(tn.grad(f))(np.float32(x)), expected, rtol=1e-5)


def test_a_correlation_never_exceeds_one(mode):
    for x in np.random.default_rng(0).normal(size=(30, 7)):
        assert abs(mode(np.corrcoef)(Value(x), 3 * x).data).max() <= 1


@pytest.mark.parametrize(
    ("numbers", "median"), [([-1e308, 1e308], 0), ([1, 2, np.inf], 2), ([-np.inf, 2], -np.inf), ([np.inf] * 2, np.inf)]
)
def test_a_median_of_huge_numbers(numbers, median, mode):
    assert mode(np.median)(Value(numbers)).item() == median


def test_ldexp_takes_a_python_exponent(differentiate):
    assert differentiate(lambda v: np.ldexp(v, 2), 3.0) == (12, 4)
