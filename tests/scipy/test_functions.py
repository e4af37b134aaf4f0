"""The edges of the special functions, distributions and matrix functions, and the namespace itself."""

import math
import pickle
from importlib import import_module

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats

import tinygrad_nn as tn
from tinygrad_nn import Value
from tinygrad_nn.scipy import linalg, optimize, signal, special, stats
from tinygrad_nn.scipy.spatial import distance

SHAPES = {"t": [3], "gamma": [2], "beta": [2, 3], "chi2": [4], "lognorm": [0.5], "poisson": [2], "binom": [3, 0.25]}
SHAPES |= {"bernoulli": [0.25], **{name: [] for name in ("norm", "expon", "laplace", "cauchy", "uniform")}}


@pytest.mark.filterwarnings("ignore:.* encountered in")
@pytest.mark.parametrize("name", SHAPES)
def test_a_distribution_agrees_with_scipy_in_its_tails_and_outside_its_support(name):
    ours, theirs, shapes = getattr(stats, name), getattr(scipy.stats, name), SHAPES[name]
    is_discrete = hasattr(theirs, "pmf")
    x = np.array([-np.inf, -30, -1, 0, 1e-9, 0.5, 1, 2, 3, 30, np.nan, *([] if is_discrete else [np.inf])])
    for method in ["cdf", "sf", "logcdf", "logsf", *(["pmf", "logpmf"] if is_discrete else ["pdf", "logpdf"])]:
        found, expected = getattr(ours, method)(Value(x), *shapes).data, getattr(theirs, method)(x, *shapes)
        if name in ("gamma", "chi2") and "pdf" in method:  # SciPy gives NaN at infinity
            found, expected = found[:-1], expected[:-1]
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-15, err_msg=method)
        invalid = [-1 for _ in shapes] or [0, -1]
        assert np.isnan(getattr(ours, method)(Value(1.0), *invalid).item())


@pytest.mark.parametrize(
    ("function", "at", "slope"),
    [
        (special.log_ndtr, -1e8, 1e8),
        (special.log_ndtr, 50.0, 0),
        (tn.grad(special.log_ndtr), 50.0, 0),
        (special.rgamma, 0.0, 1),
        (special.rgamma, -3.0, -6),
        (special.j1, 0.0, 0.5),
        (lambda x: special.spherical_jn(1, x), 0.0, 1 / 3),
        (lambda x: special.gammainc(1, x), 0.0, 1),
        (lambda b: special.logsumexp([0.0, 1.0, np.inf], b=np.stack([1, b, 0])), 0.0, math.e),
        (lambda x: stats.norm.logsf(x), 100.0, -100.009998),
        (lambda x: stats.laplace.cdf(x), 0.0, 0.5),
        (lambda scale: stats.norm.cdf([-np.inf, np.inf], 0, scale).sum(), 1.0, 0),
        (lambda scale: stats.gamma.pdf([-1.0, 1.0], 1, scale=scale).sum(), 2.0, -math.exp(-0.5) / 8),
        (lambda scale: stats.gamma.pdf([0.0, 1.0], 2, scale=scale).sum(), 1.0, -1 / math.e),
        (lambda a: stats.beta.pdf([0.0, 0.5, 1.0], a, 2).sum(), 2.0, 1.25 - 1.5 * math.log(2)),
        (lambda x: special.gammaln([x, 3]).sum(), 1.0, -np.euler_gamma),
        (lambda x: stats.t.logpdf(x, np.inf), 2.0, -2),
        (lambda mu: stats.poisson.pmf(1, mu), 0.0, 1),
        (lambda mu: stats.poisson.logpmf(0, mu), 0.0, -1),
        (lambda p: stats.binom.pmf(1, 5, p), 0.0, 5),
        (lambda p: stats.bernoulli.logpmf(1, p), 1.0, 1),
        (lambda x: distance.cdist(np.stack([1e9 + x])[None], [[1e9]]).sum(), 0.25, 1),
        (lambda x: np.nansum(distance.cdist(np.stack([x])[None], [[np.nan], [0.0]])), 2.0, 1),
        (lambda x: np.nansum(signal.convolve([np.nan, 1.0, 2.0], np.stack([x, x]), "valid")), 1.0, 3),
    ],
)
def test_slopes_at_the_edges(function, at, slope, mode):
    assert mode(tn.grad(function))(at) == pytest.approx(slope, rel=1e-6, abs=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: special.gammainc(a, 1.0),
        lambda a: special.betainc(2.0, a, 0.5),
        lambda n: special.polygamma(n, 1.0),
        lambda n: special.jv(n, 1.0),
        lambda n: special.yn(n, 1.0),
        lambda df: stats.t.cdf(1.0, df),
        lambda a: stats.gamma(a).logsf(1.0),
        lambda k: stats.poisson.logpmf(k, 1.0),
        lambda n: stats.binom.logpmf(1, n, 0.5),
    ],
)
def test_a_parameter_with_no_derivative_raises(function, mode):
    assert np.isfinite(function(Value(2.0)).item())
    with pytest.raises(TypeError, match="no derivative here with respect to"):
        mode(tn.grad(function))(2.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: special.airy(x)[0],
        lambda x: stats.weibull_min.logpdf(x, 2),
        lambda x: stats.norm(x).ppf(0.1),
        lambda x: stats.multivariate_normal(x * np.ones(2)).rvs()[0],
        lambda x: linalg.logm(x * np.eye(2))[0, 0],
        lambda x: distance.cdist(x * np.eye(2), np.eye(2), "hamming")[0, 0],
        lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2, [0.0]).x[0],
        lambda a: optimize.minimize_scalar(lambda x: (x - a) ** 2).x,
        lambda a: optimize.toms748(lambda x: x * x - a, 0, 9),
        lambda a: optimize.least_squares(lambda x: x - a, [0.0]).x[0],
    ],
)
def test_any_other_function_raises_on_a_value_that_needs_a_gradient(function):
    with pytest.raises((TypeError, ValueError)) as raised:
        tn.grad(function)(2.0)
    assert "gradient" in str(raised.value.__cause__ or raised.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: linalg.solve(x * np.nan, np.ones(2)), "infs or NaNs"),
        (lambda x: linalg.cho_solve((x, True), np.ones(3)), "2 unknowns"),
        (lambda x: linalg.expm(x[:1]), "square"),
        (lambda x: linalg.solve_banded((1, 1), x, np.ones(2)), "3 diagonals"),
        (lambda x: signal.convolve(x, np.ones(2)), "as many axes"),
        (lambda x: signal.convolve(x, np.ones((1, 3)), "valid"), "at least as large"),
        (lambda x: distance.squareform(x), "zero diagonal"),
        (lambda x: special.multigammaln(x, 3), "needs a >"),
        (lambda x: stats.dirichlet.logpdf(x[0] / 2, [1, 1]), "simplex"),
        (lambda x: stats.multivariate_normal.logpdf([0, 0], [0, 0, 0], x), "does not go with"),
        (lambda x: scipy.sparse.eye(3) @ x, "matching length"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(Value(np.eye(2)))


def test_matrix_functions_are_exact_at_repeated_eigenvalues(mode):
    weights, jordan = np.arange(4.0).reshape(2, 2), np.array([[4.0, 1.0], [0.0, 4.0]])
    slope = lambda function, a: mode(tn.grad(lambda a: (weights * function(a)).sum()))(a)
    np.testing.assert_allclose(slope(linalg.expm, 2 * np.eye(2)), math.exp(2) * weights)
    np.testing.assert_allclose(slope(linalg.sqrtm, 4 * np.eye(2)), weights / 4)
    np.testing.assert_allclose(slope(lambda a: linalg.sqrtm(a) @ linalg.sqrtm(a), jordan), weights, atol=1e-12)


def test_the_root_of_a_negative_matrix_is_complex():
    assert tn.value_and_grad(lambda x: linalg.sqrtm(-x * np.eye(2))[0, 0].imag)(4.0) == pytest.approx((2, 1 / 4))


def test_the_normal_cdf_in_three_dimensions_and_over_a_box():
    def orthant(r):  # 1/8 + 3 asin(r) / (4 pi)
        return stats.multivariate_normal.cdf(np.zeros(3), cov=r + (1 - r) * np.eye(3))

    assert tn.grad(orthant)(0.5) == pytest.approx(3 / (4 * math.pi * math.sqrt(0.75)))
    box = lambda x: stats.multivariate_normal.cdf(np.stack([x, np.inf]), [0, 0], lower_limit=[-1, 0])
    expected = (scipy.stats.norm.cdf(1) - 0.5, scipy.stats.norm.pdf(1) / 2)
    assert tn.value_and_grad(box)(1.0) == pytest.approx(expected)


def test_a_singular_normal_has_a_density_in_its_span():
    normal = lambda module: module.multivariate_normal([0, 0], np.ones((2, 2)), allow_singular=True)
    x = np.array([[1.0, 1.0], [1.0, 2.0]])
    np.testing.assert_allclose(normal(stats).logpdf(Value(x)).data, normal(scipy.stats).logpdf(x))


def test_a_change_to_a_sparse_matrix_reaches_the_next_call_and_no_earlier_graph(mode):
    matrix, x = scipy.sparse.csr_array(np.eye(2)), Value([1.0, 2.0])
    total = mode(lambda x: (matrix @ x).sum())
    first = total(x)
    matrix.data *= 3
    first.backward()
    assert x.grad.tolist() == [1, 1] and total(x).item() == 9


def test_without_values_all_is_scipys_own():
    assert type(special.j0(1.0)) is type(stats.norm.logpdf(1.0)) is np.float64 and special.jv.nin == 2
    assert stats.gamma(2).ppf(0.5) == scipy.stats.gamma(2).ppf(0.5) and linalg.logm is scipy.linalg.logm
    assert stats.multivariate_normal([1, 2], seed=0).rvs().shape == (2,)
    assert stats.norm.fit([1.0, 3.0]) == (2, 1) and stats.dirichlet([1, 3]).mean().tolist() == [0.25, 0.75]
    for thing in (special.j0, special.spherical_jn, linalg.expm, optimize.brentq):
        assert pickle.loads(pickle.dumps(thing)) is thing
    assert pickle.loads(pickle.dumps(stats.norm(1, 2))).logpdf(Value(1.0)).requires_grad


@pytest.mark.parametrize("name", ["special", "stats", "sparse", "sparse.linalg", "spatial.distance", "interpolate"])
def test_a_module_has_all_of_scipys_names(name):
    ours, theirs = import_module(f"tinygrad_nn.scipy.{name}"), import_module(f"scipy.{name}")
    assert all(hasattr(ours, attribute) for attribute in theirs.__all__)


def test_a_smooth_kernel_has_its_hessian_where_points_coincide():
    total = lambda metric, power: lambda x: np.exp(-(distance.cdist(x, x, metric) ** power)).sum()
    x = np.array([[0.0, 1.0], [0.0, 1.0], [1.0, 0.5]])
    np.testing.assert_allclose(tn.hessian(total("euclidean", 2))(x), tn.hessian(total("sqeuclidean", 1))(x))
    matern = lambda x: np.tril((1 + distance.cdist(x, x)) * np.exp(-distance.cdist(x, x))).sum()
    assert np.isfinite(tn.hessian(matern)(x[1:])).all()
    tn.gradcheck(matern, x[1:], order=2)


def test_a_draw_follows_its_location_and_scale():
    draw = lambda loc, scale: stats.norm.rvs(loc, scale, random_state=0)
    assert tn.grad(draw, (0, 1))(1.0, 2.0) == pytest.approx((1, draw(0, 1)))


def test_lu_has_no_gradient_where_a_pivot_is_only_rounding_error():
    first_row = tn.grad(lambda a: linalg.lu_factor(a)[0][0].sum())
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        first_row(np.array([[1, 1], [1, 1 + 2**-52]]))
    np.testing.assert_allclose(first_row(np.diag([1, 1e-30])), [[1, 1], [0, 0]])  # small, but exact
