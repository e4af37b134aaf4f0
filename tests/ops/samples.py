"""The table of samples that drives the property tests of every op and every NumPy function.

A sample is one expression. The names in it say what its arguments are: see `arguments`. Which ops and functions it
covers is found by running it, and an op or a function that no sample covers fails the suite.
"""

import ast
from functools import cached_property

import numpy as np
import scipy.special
from hypothesis import strategies as st

from tinygrad_nn import Value, ops
from tinygrad_nn.engine import Interpreter
from tinygrad_nn.engine.mode import interpreting
from tinygrad_nn.engine.value import apply
from tinygrad_nn.testing import broadcastable_shapes


def arguments(seed=0, m=3, n=2, k=2, shapes=((2, 1), (3,), (2, 3))):
    """The arrays that samples can name. The numbers are random, so no two are equal and none is at a kink."""
    rng = np.random.default_rng(seed)

    def real(*shape):
        return np.asarray(rng.uniform(0.2, 1.8, shape) * rng.choice([-1, 1], shape))

    def spread_out(*shape):  # well apart from singular, and with eigenvalues that are real and well apart
        return 0.15 * real(*shape) + np.eye(*shape[-2:]) * (1.5 + 1.5 * np.arange(shape[-1]))

    return {
        **{name: real(*shape) for name, shape in zip("xyz", shapes, strict=True)},  # these three broadcast together
        "p": abs(real(*shapes[0])),  # positive, and broadcasts with y and z
        "f": abs(real(*shapes[0])) / 2,  # between 0 and 1, likewise
        "s": real(),
        "u": real(m),
        "v": real(n),
        "w": real(n),
        "A": real(m, n),
        "B": real(n, k),
        "E": real(m, n),
        "T": real(k, m, n),
        "Q": spread_out(n, n),
        "R": spread_out(k, m, m),
        "W": spread_out(m, n),
        "i": rng.integers(0, n, (k, m)),  # indexes an axis of length n
        "j": rng.integers(0, m, m),
        "b": real(m, n) > 0,
        "c": real(5),  # from here on the shapes are fixed
        "d": real(3),
        "C": real(3, 4),
        "D": real(2, 3, 2),
    }


def points():
    """A strategy for `arguments`."""
    sides = [st.sampled_from(order) for order in ([3, 2, 1], [2, 3, 1], [2, 1, 3])]
    shapes = st.just(((2, 1), (3,), (2, 3))) | broadcastable_shapes(3, max_dims=2)
    return st.builds(arguments, st.integers(0, 2**32), *sides, shapes)


def written(target, write, *args):
    """A copy of `target` after `write(copy, *args)`."""
    copy = target.copy()
    write(copy, *args)
    return copy


def assigned(target, index, new):
    return written(target, lambda copy: copy.__setitem__(index, new))


def with_nan(x):
    return np.where(np.arange(x.size).reshape(x.shape) % 3 == 1, np.nan, x)


def projector(basis):
    return basis @ basis.conj().T


NAMESPACE = {"np": np, "la": np.linalg, "sp": scipy.special, "ops": ops, "at": np.s_, "inf": np.inf}
NAMESPACE["windows"] = np.lib.stride_tricks.sliding_window_view
NAMESPACE |= {function.__name__: function for function in (written, assigned, with_nan, projector)}


class Sample:
    """`sample(*sample.inputs(point))` gives a list of results, on arrays or on Values."""

    def __init__(self, source, namespace=NAMESPACE):
        self.source = source
        named = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
        self.names = sorted(named & _ARGUMENT_NAMES)
        self.function = eval(f"lambda {', '.join(self.names)}: ({source})", namespace)

    def __repr__(self):
        return self.source

    def __call__(self, *inputs):
        results = self.function(*inputs)
        return list(results) if isinstance(results, list | tuple) else [results]

    def inputs(self, point=None):
        point = point or _FIRST_POINT
        return [point[name].copy() for name in self.names]

    def flat(self, *inputs):
        """The float results as one vector, for `gradcheck`. None if none of them carries a gradient."""
        parts = [x for x in self(*inputs) if isinstance(x, Value)]
        return as_vector(parts) if any(x.requires_grad for x in parts) else None

    @cached_property
    def ops(self):
        """The ops that it applies."""
        return {op for op, _, _ in applications(self, *as_values(self.inputs()))}


def as_vector(results):
    """The real and imaginary parts of the float results, end to end."""
    floats = [x for x in results if isinstance(x, Value | np.ndarray | np.generic) and x.dtype.kind in "fc"]
    parts = [part for x in floats for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
    return np.concatenate([part.reshape(-1) for part in parts]) if parts else np.empty(0)


def as_values(arrays):
    return [Value(array, requires_grad=array.dtype.kind in "fc") for array in arrays]


def applications(function, *inputs):
    """`(op, arrays, params)` for each op that a call applies, those inside composites too."""
    found = []

    class Watcher(Interpreter):
        def apply(self, op, nodes, params, operands):
            found.append((op, [node.value for node in nodes], params))
            values = [Value.of(node) for node in nodes]
            if op.family == "composite":
                return op.kernel(*values, **params).node
            with interpreting(None):
                return apply(op, values, params).node

    with interpreting(Watcher()):
        function(*inputs)
    return found


def _each(names, template):
    return "".join(f"{template.format(name)}\n" for name in names.split())


_ELEMENTWISE = (
    _each("negative positive conjugate absolute fabs square reciprocal cbrt exp exp2 expm1 sinc", "np.{}(x)")
    + _each("sin cos arctan sinh cosh tanh arcsinh deg2rad radians rad2deg degrees modf frexp", "np.{}(x)")
    + _each("real real_if_close imag angle copy", "np.{}(x)")
    + _each("sqrt log log2 log10 log1p", "np.{}(p)")
    + _each("tan arcsin arccos arctanh", "np.{}(f)")
    + _each("add subtract multiply divide maximum minimum fmax fmin hypot arctan2 copysign", "np.{}(x, y)")
    + _each("logaddexp logaddexp2 remainder fmod divmod heaviside nextafter", "np.{}(x, y)")
    + _each("erf erfc expit log_expit ndtr expm1", "sp.{}(x)")
    + _each("gamma gammaln digamma log1p", "sp.{}(p)")
    + """
    sp.logit(f), sp.erfinv(f)
    sp.xlogy(y, p), sp.xlog1py(y, p)
    sp.gammaln(-f)
    np.arccosh(1 + p)
    np.power(p, y)
    np.float_power(p, y)
    x**0, x**1, x**2, x**3, x**-2, p**0.5, 2**x, p**12
    2 + x, 2 - x, 2 * x, 2 / x, 3.3 % x, -x, +x, abs(x), x / 3, x % 0.77
    np.ldexp(u, j), np.ldexp(x, 2)
    np.sinc(x * 1e-3), np.sinc(x * 0)
    np.heaviside(x * 0, y)
    np.fmax(with_nan(A), E), np.fmin(A, with_nan(E))
    np.nan_to_num(with_nan(A), nan=2.0), np.nan_to_num(np.where(b, A, inf), posinf=3)
    written(with_nan(A), np.nan_to_num, False)
    np.where(x > 0, y, z), np.where(b, A, 0), np.where(b, 1.5, A)
    np.select([x > 1, x > 0], [y, z], -1.0)
    np.clip(x, y, z)
    np.clip(x, -1, 1), np.clip(x, None, 0.5), x.clip(0.5), x.clip(max=1)
    ops.relu(x), ops.sigmoid(x), ops.copy(x), ops.erf(x)
    np.astype(x, np.float64), x.astype(int)
    """
)

_WITHOUT_GRADIENT = (
    _each("sign floor ceil trunc rint fix round around spacing signbit logical_not", "np.{}(x)")
    + _each("isnan isinf isfinite isposinf isneginf iscomplex isreal", "np.{}(np.where(b, with_nan(A), A * inf))")
    + _each("equal not_equal less less_equal greater greater_equal floor_divide", "np.{}(x, y)")
    + _each("logical_and logical_or logical_xor", "np.{}(b, A > 1)")
    + _each("bitwise_and bitwise_or bitwise_xor left_shift right_shift", "np.{}(i, j)")
    + _each("argmax argmin argsort", "np.{0}(A), np.{0}(T, axis=1), np.{0}(s)")
    + _each("any all count_nonzero", "np.{0}(A), np.{0}(b, axis=0), np.{0}(b, axis=-1, keepdims=True)")
    + _each("nonzero flatnonzero argwhere where nanargmax nanargmin lexsort shape ndim size", "np.{}(A)")
    + _each("iscomplexobj isrealobj result_type common_type array2string array_repr array_str", "np.{}(Q)")
    + _each("diag_indices_from tril_indices_from triu_indices_from linalg.matrix_rank", "np.{}(Q)")
    + _each("allclose isclose array_equal array_equiv isin", "np.{0}(A, E), np.{0}(A, A)")
    + """
    np.invert(b), np.round(x, 1), np.can_cast(A, np.float64), np.argmax(A, axis=0, keepdims=True)
    np.isclose(with_nan(A), with_nan(A), equal_nan=True), np.isclose(A * inf, E * inf), np.isclose(A, E, atol=1)
    np.argpartition(c, 2)[2]
    np.searchsorted(np.sort(c), x), np.searchsorted(c, x, "right", np.argsort(c)), np.digitize(x, np.sort(c))
    ops.require(x, np.isfinite(x), message="{}")
    ops.detach(x) > 0, ops.refuse_nan(x) > 0, ops.check_labels(i, classes=3)
    """
)

_REDUCTIONS = (
    _each("sum prod mean max amax min amin ptp var std", "np.{0}(x), np.{0}(A, -1), np.{0}(T, (2, 0), keepdims=True)")
    + _each("median average", "np.{0}(x), np.{0}(A, -1), np.{0}(T, (2, 0), keepdims=True)")
    + _each("nansum nanprod nanmean nanmax nanmin nanvar nanstd", "np.{0}(with_nan(c)), np.{0}(with_nan(C), 1)")
    + _each("cumsum cumprod", "np.{0}(x), np.{0}(T, 1), np.{0}(c)")
    + _each("nancumsum nancumprod", "np.{0}(with_nan(C), 1)")
    + _each("add multiply maximum minimum logaddexp hypot subtract", "np.{0}.reduce(A), np.{0}.accumulate(c)")
    + """
    A.sum(()), A.prod(()), A.max(()), A.mean(()), s.sum(0)
    np.var(C, 1, ddof=1), np.std(C, correction=1), np.nanvar(with_nan(C), ddof=1)
    np.average(A, weights=abs(E)), np.average(T, (2, 1), abs(E.T))
    np.average(A, 1, abs(v), returned=True)
    np.quantile(c, [0.1, 1]), np.percentile(C, 30, 1, keepdims=True), np.quantile(c, abs(s) / 2)
    np.cov(C), np.cov(c), np.cov(d, C[:, 0], bias=True), np.cov(C, rowvar=False, ddof=0)
    np.corrcoef(C)
    np.logaddexp.reduce(T, (0, 2), keepdims=True), np.subtract.outer(u, B), np.logical_and.reduce(b)
    np.bincount(j, u, minlength=2)
    *np.histogram(c, [-2, 0.1, 1.9], weights=c * c), *np.histogram(A, 3, weights=E * E, density=True)
    np.quantile(np.arange(5.0) * s, f), np.quantile(d, 0.5), np.quantile(d, 1)
    """
)

_SHAPES = (
    _each("ravel transpose squeeze atleast_1d atleast_2d atleast_3d flip", "np.{}(x)")
    + _each("flipud fliplr rot90 matrix_transpose linalg.matrix_transpose diagonal linalg.diagonal", "np.{}(T)")
    + _each("tril triu diag trace", "np.{0}(A), np.{0}(A, 1), np.{0}(A, -1)")
    + _each("concatenate stack hstack vstack dstack column_stack", "np.{0}([A, E]), np.{0}((v, w, v))")
    + _each("zeros_like ones_like", "np.{0}(x), np.{0}(x, shape=(2, 1), dtype=int)")
    + _each("constant edge reflect symmetric wrap maximum minimum mean median", "np.pad(A, ((1, 3), (2, 0)), '{}')")
    + """
    np.reshape(T, (-1, 1)), T.reshape(1, -1), A.reshape(A.shape[::-1], order="F"), T.flatten(), A.T, T.mT
    np.transpose(T, (-1, 0, 1)), np.swapaxes(T, 0, -1), np.moveaxis(T, (0, 1), (-1, 0)), np.rollaxis(T, 2, 1)
    np.expand_dims(A, (0, -1)), np.squeeze(A[None], 0), np.flip(T, (0, -1))
    np.rot90(T, 2, (2, 0)), np.rot90(T, -1, (1, 2)), np.rot90(A, 0)
    np.broadcast_to(x, (2, *x.shape)), np.broadcast_to(v, (3, *v.shape))
    np.broadcast_arrays(x, y)
    np.atleast_2d(s, v)
    np.diagonal(T, 1, 2, 0), np.diagonal(A, 5), np.diagonal(A, -5), np.trace(T, 0, 1, 2), la.trace(T, offset=-1)
    np.diag(v), np.diag(v, 2), np.diagflat(A, -1), np.tril(v), np.triu(T)
    np.concatenate([A, E], -1), np.concatenate([A, v], None), np.concatenate([A]), np.concatenate(T)
    np.stack([A, E], -1), np.stack([s, 2.0, s]), np.stack([v * s, [s] * len(v)]), np.hstack([s, v, 1])
    np.append(A, v), np.append(A, E, 0), np.block([[A, E], [v, w]]), np.block([s, v])
    np.insert(c, 2, s), np.insert(C, [0, 2], d[:, None], 1), np.insert(A, 1, v, 0)
    np.delete(c, [1, -1]), np.delete(C, at[::2], 1)
    np.split(C, 2, 1)
    np.array_split(c, 3)
    np.split(c, [1, 1, 4, 9])
    *np.vsplit(C, 3), *np.hsplit(C, [1]), *np.hsplit(c, [2]), *np.dsplit(D, 2)
    np.apply_along_axis(np.cumsum, 0, A), np.apply_along_axis(np.sum, 1, T), np.apply_along_axis(np.diag, 0, A)
    np.full_like(A * s, s), np.full_like(A * v, v), np.full_like(s, 2, shape=3), np.empty_like(A).shape
    np.linspace(s, 2, 4), np.linspace(v, w, 3, endpoint=False, axis=1), np.linspace(s, 1, 1), np.logspace(0, s, 3)
    np.linspace(s, v, 3, retstep=True)
    *np.meshgrid(u, v), *np.meshgrid(u, v, indexing="ij", sparse=True)
    np.tile(A, 2), np.tile(v, (2, 1, 2)), np.tile(x, 1), np.resize(A, (2, 4))
    np.repeat(x, 2), np.repeat(A, 1, 0), np.repeat(A, 2, -1), np.repeat(d, [2, 0, 1])
    np.roll(x, 1), np.roll(A, -1, 1), np.roll(T, (1, 5), (0, 1)), np.roll(v, 0)
    np.pad(A, 1), np.pad(v, (1, 2), constant_values=(3, 4)), np.pad(A * s, 1, constant_values=s), np.pad(A, 0)
    windows(c, 2), windows(D, (2, 1), (1, 0)), windows(C, (2, 2)), windows(c, (2, 3), (0, 0))
    np.vander(v), np.vander(u, 4, increasing=True)
    """
)

_INDEXING = """
    A[0], A[-1, 0], A[::-1, 1:], T[..., None, 0], A[:0], s[()], s[None]
    v[i], A[:, i], A[j, i], T[0, :, i[0]], T[:, j, 0]
    A[b], T[:, b], A[A > 0]
    assigned(A, 0, v), assigned(A, at[:, ::2], s), assigned(A, ..., v)
    assigned(u, j, u * u), assigned(A, b, s), assigned(A, (j, 0), u)
    np.take(A, i, 1), np.take(T, 0), np.take(v, i + 5, mode="wrap"), np.take(v, i - 1, mode="clip")
    np.take_along_axis(A, i.T, 1), np.take_along_axis(A, j, None)
    np.choose(j % 2, [u, s]), np.compress(b[0], A, 1), np.extract(b, A)
    np.sort(A), np.sort(T, 0), np.sort(x, None), np.partition(c, 2)[2]
    A.flat[1:], A.flat[-1], np.sort_complex(c)
    np.unique(c), np.sort(np.unique_values(c))
    np.unique(i, True, True, True)
    *np.unique_counts(c), *np.unique_inverse(c), *np.unique_all(c)
    written(A, np.copyto, v), written(A, np.copyto, s, "same_kind", b), written(c, np.put, [0, -1, 2], v)
    written(A, np.putmask, b, u), written(A, np.place, b, u), written(A, np.fill_diagonal, u)
    written(A, np.put_along_axis, i.T, s, 1), written(u, np.add.at, j, u), written(A, np.subtract.at, (j, 0), s)
    ops.assign(np.ones(x.shape, x.dtype), x) > 0
    ops.windows(D, size=(2, 1), stride=(1, 1)), ops.windows(c, size=(2,), stride=(2,))
    ops.overlap_add(D, size=(2,), stride=(1,), shape=(2, 4))
"""

_PRODUCTS = (
    _each("matmul linalg.matmul dot", "np.{0}(A, B), np.{0}(A, v), np.{0}(u, A), np.{0}(v, w)")
    + _each("inner outer kron", "np.{0}(v, w), np.{0}(T, v), np.{0}(s, A)")
    + _each("valid same full", "np.convolve(c, v, '{0}'), np.convolve(v, c[:4], '{0}')")
    + _each("valid same full", "np.correlate(c, v, '{0}'), np.correlate(v, c[:4], '{0}')")
    + """
    T @ B, R @ A, T[:, None] @ T.mT, T @ v, u @ T
    np.dot(s, A), np.dot(T, B), np.dot(u, T), np.dot(R, T)
    np.vdot(A, E), np.vecdot(T, v), la.vecdot(A, E, axis=0), la.outer(u, v)
    np.tensordot(T, A), np.tensordot(A, B, 1), np.tensordot(u, v, 0), la.tensordot(T, B, axes=((0, 2), (1, 0)))
    np.cross(d, C.T), np.cross(D, d, axisa=1, axisc=0), la.cross(C, C * C, axis=0)
    la.multi_dot([A, B, B.T]), la.multi_dot([u, A, v])
    np.einsum("ij,jk", A, B), np.einsum("ij,ij->i", A, E), np.einsum("i,j->ji", u, v), np.einsum(",ij->", s, A)
    np.einsum("ii", Q), np.einsum("ii->i", Q), np.einsum("kii->ik", R), np.einsum("ji", A), np.einsum("Ba", A)
    np.einsum("...,...", x, y), np.einsum("...j,j...->...", T, A.T), np.einsum("ij,ij,j->i", A, A[:, :1], v[:1])
    np.einsum("i,ij,jk,k", u, A, B, B[0], optimize=True), np.einsum("kii,ij->kj", R, A)
    np.einsum(A, [0, 1], B, [1, 2], [2, 0]), np.einsum(T, [..., 0], v, [0])
    np.diff(c, 2), np.diff(A, axis=0, prepend=s, append=E), np.ediff1d(A, 1, s)
    *np.gradient(C), np.gradient(c, s, edge_order=2), np.gradient(C, np.cumsum(abs(d)), axis=0, edge_order=2)
    np.trapezoid(A), np.trapezoid(A, u, axis=0), np.trapezoid(A, E), np.trapezoid(c, dx=s)
    np.interp(x, np.cumsum(abs(c)) - 2, c * c), np.interp(x, [-1, 0, 1], d * s, s, 2)
    np.interp(x, [0.1, 0.9, 0.5], d, period=1.1), np.interp(x, [0.0], d[:1])
    np.polyfit(c, c**3, 1), np.polyfit(d, C, 1, w=d), *np.polyfit(c, np.sin(c), 2, cov=True)
    np.polyfit(c, c**3, 2, full=True)[:2]
    np.unwrap(4 * c), np.unwrap(C, axis=0, period=1.1), np.unwrap(c, 2.5, period=1)
    np.polyval(c, x), np.polyval([s, 2, s], x * s), np.polyval(v, 2)
    """
)

_LINALG = (
    _each("None 2 1 0 inf -inf 3 0.5 -1", "la.norm(v, {0}), la.norm(T, {0}, 1, keepdims=True)")
    + _each("None 'fro' 'nuc' 1 -1 2 -2 inf -inf", "la.norm(W, {0}), la.norm(R, {0}, (2, 1), keepdims=True)")
    + _each("inv det cholesky eigvalsh svdvals pinv", "la.{0}(Q), la.{0}(R)")
    + _each("slogdet eigh svd qr", "*la.{0}(Q), *la.{0}(R)")
    + _each("Q R", "la.eigvals({0}).real, *map(np.real, la.eig({0}))")  # newer NumPy always gives complex arrays
    + """
    la.norm(x), la.vector_norm(T, axis=(0, 2), ord=3), la.matrix_norm(T, keepdims=True)
    la.solve(Q, v), la.solve(Q, B), la.solve(R, A), la.solve(R, u), la.solve(Q, T.mT)
    *la.slogdet(-R), la.cond(Q), la.cond(R, 1)
    *la.qr(W), *la.qr(W.T), la.qr(W, "r"), *la.qr(C.T, "complete")
    *la.eig(C[:, :3] - C[:, :3].T + np.diag(d) / 9), *la.svd(C[:2], False), *la.svd(C[:2].T, False)
    ops.eigh_values(R, triangle="U"), ops.singular_values(W), ops.complex_eig_values(R)
    ops.cofactors(R)
    la.pinv(W), la.pinv(W.T), la.pinv(Q, hermitian=True), la.pinv(np.outer(u, v), 1e-5)
    la.lstsq(W, u)
    la.lstsq(R[0], u, 0.5)[0], la.pinv(W, 0.7), la.pinv(W.T, 0.7)
    ops.invert_lower(np.tril(R))
    ops.stein(projector(Q) / 50, projector(Q.T) / 50, Q), ops.cut_off_space(W, rtol=0.7) > 0.5
    la.matrix_power(Q, 3), la.matrix_power(R, -2), la.matrix_power(Q, 0)
    la.cholesky(Q, upper=True), *la.eigh(Q, "U")
    *la.svd(W, full_matrices=False), *la.svd(W.T, False), la.svd(W, compute_uv=False)
    projector(la.svd(W).U[:, W.shape[1] :]), projector(la.svd(W.T).Vh[W.shape[1] :].T)
    """
)

_COMPLEX = (
    _each(
        "fft ifft rfft irfft hfft ihfft",
        "np.fft.{0}(c), np.fft.{0}(C, 5, 0, 'ortho'), np.fft.{0}(C, 2, norm='forward')",
    )
    + _each("fft ifft rfft irfft", "np.fft.{0}2(D), np.fft.{0}n(C), np.fft.{0}n(D, (3, 2), (2, 1), 'ortho')")
    + _each("fftshift ifftshift", "np.fft.{0}(C), np.fft.{0}(D, 1), np.fft.{0}(D, (0, -2))")
    + _each("abs angle real imag conj sign exp", "np.{}(x + 1j * y)")
    + """
    np.nan_to_num(with_nan(A) + 1j * E), (x * 1j) ** 2, (-p) ** (y + 1j), la.norm(u + 1j)
    ops.off_the_tip(A, b & False)
    """
)

_NEWER_NUMPY = {"unstack": "np.unstack(T, axis=1)", "matvec": "np.matvec(T, v)", "vecmat": "np.vecmat(u, T)"}

_FIRST_POINT = arguments()
_ARGUMENT_NAMES = set(_FIRST_POINT)
_LINES = "\n".join([_ELEMENTWISE, _WITHOUT_GRADIENT, _REDUCTIONS, _SHAPES, _INDEXING, _PRODUCTS, _LINALG]).splitlines()
_LINES += _COMPLEX.splitlines()
_LINES += [source for name, source in _NEWER_NUMPY.items() if hasattr(np, name)]
SAMPLES = [Sample(line.strip()) for line in _LINES if line.strip()]
