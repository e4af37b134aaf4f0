"""A sample of each function of `tinygrad_nn.scipy`. On arrays a sample is SciPy's own, which is the reference."""

import numpy as np
import scipy.sparse

from tests.ops.samples import Sample
from tinygrad_nn.scipy import integrate, linalg, optimize, signal, special, stats
from tinygrad_nn.scipy.sparse import linalg as sparse_linalg
from tinygrad_nn.scipy.spatial import distance

SPARSE = scipy.sparse.csr_array(np.float32([[4, 1, 0], [1, 5, 2], [0, 2, 6]]))
LOPSIDED = scipy.sparse.csc_matrix(np.float32([[4, 0, 1], [2, 5, 0], [0, 0, 6]]))
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def positive(a):
    return a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype)


def shares(x):
    return np.exp(x) / np.exp(x).sum(0)


def each(names, template):
    return "".join(f"{template.format(name)}\n" for name in names.split())


def methods(names, arguments):
    return ", ".join(f"st.{arguments.format(name)}" for name in names.split()) + "\n"


NAMESPACE = {"np": np, "inf": np.inf, "sp": special, "st": stats, "la": linalg, "sg": signal, "ds": distance}
NAMESPACE |= {"sl": sparse_linalg, "op": optimize, "ig": integrate, "SPARSE": SPARSE, "LOPSIDED": LOPSIDED}
NAMESPACE |= {"positive": positive, "shares": shares, "TIGHT": TIGHT}

_SPECIAL = """
    sp.logsumexp(A), sp.logsumexp(T, (0, 2), keepdims=True), sp.logsumexp(s), sp.logsumexp(y, -1, p)
    sp.logsumexp(A, 1, E, return_sign=True)
    sp.softmax(A), sp.softmax(A, 0), sp.log_softmax(A), sp.log_softmax(T, (1, 2))
    sp.log_ndtr(3 * x), sp.erfcinv(f), sp.rgamma(2 * x), sp.gammasgn(x)
    sp.beta(p, y * y), sp.betaln(p, y * y)
    sp.betainc(2, 1.5, f), sp.betaincc(2, 1.5, f), sp.gammainc(2.5, p), sp.gammaincc(1, p), sp.stdtr(3, x)
    sp.polygamma(2, p), sp.polygamma([0, 1, 3], p), sp.multigammaln(p + 1, 3)
    sp.jv(1.5, p), sp.yv(0.5, p), sp.iv(2, x), sp.kv(0.5, p), sp.ive(2, x), sp.kve(1.5, p)
    sp.j0(x), sp.j1(x), sp.jn(2, x), sp.y0(p), sp.y1(p), sp.yn(2, p), sp.i0(x), sp.i1(x), sp.i0e(x), sp.i1e(x)
    sp.k0(p), sp.k1(p), sp.kn(2, p), sp.k0e(p), sp.k1e(p)
    sp.spherical_jn(0, p), sp.spherical_jn(2, p, True), sp.spherical_yn(1, p), sp.spherical_in(1, p)
    sp.spherical_kn(0, p), sp.spherical_kn(2, p, derivative=True)
"""

_ALL, _TAILS = "logpdf pdf cdf logcdf sf logsf", "cdf logcdf sf logsf"
_STATS = (
    "".join(methods(_ALL, f"{name}.{{}}(y, s, p)") for name in ("norm", "laplace", "cauchy"))
    + methods(_ALL, "expon.{}(y * y + 2, s, p)")
    + methods(_ALL, "uniform.{}(y, s - 4, scale=p + 8)")
    + methods(_ALL, "lognorm.{}(y * y + 2, p, s, 1 + s * s)")
    + methods("logpdf pdf", "t.{}(y, p, s, 1 + s * s)")
    + methods("logpdf pdf", "gamma.{}(y * y, p, scale=1 + s * s)")
    + methods("logpdf pdf", "chi2.{}(y * y + 2, df=p, loc=s)")
    + methods("logpdf pdf", "beta.{}(f, y * y, s * s)")
    + methods(_TAILS, "t.{}(y, 3, s, p)")
    + methods(_TAILS, "gamma.{}(y * y, 2, scale=p)")
    + methods(_TAILS, "chi2.{}(p, 3)")
    + methods(_TAILS, "beta.{}(f, 2, 3)")
    + methods(f"logpmf pmf {_TAILS}", "poisson.{}([0, 1, 4], s * s)")
    + methods("logpmf pmf cdf logcdf sf", "bernoulli.{}([0, 1, 1], f)")
    + methods(f"logpmf pmf {_TAILS}", "binom.{}([1, 2, 4], 5, f, loc=1)")
    + methods("logpdf pdf", "multivariate_normal.{}(A, v, positive(Q))")
    + methods("cdf logcdf", "multivariate_normal.{}(w, v, positive(Q))")
    + methods("logpdf pdf", "dirichlet.{}(shares(A), u * u)")
    + """
    st.norm(s, p).logpdf(y), st.gamma(p).pdf(y * y), st.poisson(p).logpmf(2), st.norm(1, 2).cdf(x)
    st.poisson.logpmf(np.floor(3 * p), s * s)
    st.multivariate_normal(v, w * w).logpdf(T), st.multivariate_normal.logpdf(u, s, s * s)
    st.multivariate_normal(v, Q).entropy(), st.multivariate_normal.logpdf(A, v, Q, allow_singular=True)
    st.dirichlet(d * d).logpdf(shares(C)[:2])
    """
)

_LINALG = """
    la.cholesky(Q), la.cholesky(Q, lower=True), la.cho_solve(la.cho_factor(Q), v)
    la.cho_solve(la.cho_factor(Q, lower=True), B)
    *la.lu_factor(Q[::-1]), *la.lu_factor(W[::-1]), *la.lu_factor(W.T[::-1])
    la.lu_solve(la.lu_factor(np.roll(R[0], 1, 0)), u), la.lu_solve(la.lu_factor(np.roll(R[0], 1, 0)), A, trans=1)
    la.solve(Q, v), la.solve(Q, B, assume_a="pos"), la.solve(Q, v, lower=True, assume_a="sym")
    la.solve_triangular(Q, v), la.solve_triangular(Q, B, "T", lower=True), la.solve_triangular(Q, v, 2, False, True)
    la.solve_banded((1, 1), C + np.float32([[0], [5], [0]]), c[:4]), la.solve_banded((0, 2), C * C + 1, C.T)
    la.solve_sylvester(R[0], Q, A)
    la.expm(Q - 2), la.expm(R / 4)
    la.sqrtm(Q)
    la.block_diag(A, s, v, Q)
"""

_SIGNAL = (
    each("full same valid", "sg.convolve(c, v, '{0}'), sg.convolve(v, c, '{0}', 'fft'), sg.correlate(c[:4], v, '{0}')")
    + each("full same valid", "sg.correlate(D, D[:, 1:, :1], '{0}'), sg.correlate(Q, C, '{0}')")
    + each("full same valid", "sg.convolve2d(C, Q, '{0}'), sg.convolve2d(C, A, '{0}', 'wrap')")
    + each("full same valid", "sg.fftconvolve(C, Q, '{0}'), sg.fftconvolve(C, d[None], '{0}', axes=1)")
    + "sg.convolve2d(C, Q, 'same', 'symm'), sg.convolve2d(C, Q, fillvalue=s), sg.convolve2d(Q, C, 'same')\n"
)

_DISTANCE = (
    each("euclidean sqeuclidean cityblock chebyshev", "ds.cdist(A, Q, '{0}'), ds.pdist(A, '{0}', w=1 + v * v)")
    + each("cosine correlation canberra braycurtis", "ds.cdist(C, C[:2] + s, '{0}'), ds.pdist(C, '{0}', w=c[1:] ** 2)")
    + """
    ds.cdist(A, E, "minkowski", p=3), ds.pdist(A, "seuclidean"), ds.cdist(A, E, "mahalanobis")
    ds.squareform(d), ds.squareform(ds.cdist(A, A)), ds.squareform(R[0], checks=False)
    """
)

_SPARSE = """
    SPARSE @ d, LOPSIDED @ C, d @ LOPSIDED, C.T @ LOPSIDED[:, :2], LOPSIDED.dot(d), LOPSIDED * d, (1j * LOPSIDED) @ d
    sl.spsolve(LOPSIDED, d), sl.spsolve(SPARSE, C), sl.spsolve(SPARSE + 1j * LOPSIDED, d)
"""

_SOLVERS = """
    op.brentq(lambda r, a: r**3 + r - a * s, -9, 9, args=(v[0],))
    op.newton(lambda r: r**3 + r - v, np.ones(2), tol=1e-13)
    op.fsolve(lambda r: Q @ r + r**3 - v, np.zeros(2), xtol=1e-12)
    op.root(lambda r, a: [r[0] ** 3 + 3 * r[0] - a[0], r[1] + r[0] * a[1]], [0, 0], args=(v,), tol=1e-12).x
    op.fixed_point(lambda r: np.tanh(r[::-1]) / 4 + v, v, xtol=1e-14, method="iteration")
    sl.cg(SPARSE, d, rtol=1e-13)[0], sl.cg(positive(Q), v, rtol=1e-13)[0]
    ig.quad(lambda t: np.exp(v[0] * t) * np.cos(t), s, v[1], epsabs=1e-12)[0]
    ig.solve_ivp(lambda t, r: np.sin(s * r[::-1]), (0, 0.2), v, "DOP853", [0.1, 0.2], **TIGHT).y
    ig.odeint(lambda r, t, a: a * t - r, s, np.float32([0, 0.125]) + v[0], (v[1],), **TIGHT)
"""


def _samples(text):
    return [Sample(line.strip(), NAMESPACE) for line in text.splitlines() if line.strip()]


FUNCTIONS = _samples("\n".join([_SPECIAL, _STATS, _LINALG, _SIGNAL, _DISTANCE, _SPARSE]))
SOLVERS = _samples(_SOLVERS)
