"""Matrix factorisations, for float matrices in the last two axes.

An op gives all its factors at once, so its rule works from the forward pass's own. The gradient of a factor that the
result does not use is None. `kept` has a mask for each factor, of what no selection dropped: see `gaps`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.ops.families import Stacked, composite, stacked, zero_unused
from tinygrad_nn.ops.gaps import Spectrum, Twins
from tinygrad_nn.ops.linalg import adjoint, inv, invert_lower, pinv, solve
from tinygrad_nn.ops.op import Array, Params, Pulled, Shape, conj
from tinygrad_nn.ops.several import Several, unpacked

Factors = Sequence[Array]


class Factorisation(Several, Stacked):
    """`kinds` has a letter for each factor: "r" if it is always real, "c" if always complex, and otherwise "=" ."""

    def __init__(self, *args: Any, kinds: str, spectrum_at: int | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        self.kinds, self.spectrum_at = kinds, spectrum_at

    def infer(self, operands: Sequence[Any], params: Params) -> Any:
        dtype = operands[0].dtype
        dtypes = {"=": dtype, "r": np.finfo(dtype).dtype, "c": np.promote_types(dtype, np.complex64)}
        shapes = self.shape(operands[0].shape, **params)  # type: ignore[misc]
        return [(shape, dtypes[kind]) for shape, kind in zip(shapes, self.kinds, strict=True)]

    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Pulled:
        gradient = self.rule(g, unpacked(y), *operands, **params, kept=kept)  # type: ignore[misc]
        masks = [mask for mask, part in zip(kept, g, strict=True) if part is not None]
        if any(mask is None for mask in masks):
            return None, gradient, None
        stack, used = operands[0].ndim - 2, np.False_
        for mask in masks:  # a matrix is dropped as a whole, or not at all
            used = used | mask.any(tuple(range(stack, mask.ndim)))[..., None, None]
        return None, zero_unused(gradient, used), [used]


def _or_zeros(g: Factors, y: Factors) -> list[Array]:
    return [np.zeros(factor.shape, factor.dtype) if part is None else part for part, factor in zip(g, y, strict=True)]


def _diagonal_matrix(values: Array) -> Array:
    return np.where(np.eye(values.shape[-1], dtype=bool), values[..., None, :], 0)


def _skew(a: Array) -> Array:
    return (a - adjoint(a)) / 2


def _lower_half(a: Array) -> Array:
    """What lies below the diagonal, and half of the diagonal."""
    size = a.shape[-1]
    return a * (np.tri(size) - np.eye(size) / 2).astype(np.finfo(a.dtype).dtype)


def _onto_triangle(gradient: Array, triangle: str) -> Array:
    """NumPy reads one triangle of a Hermitian matrix, so that triangle gets the gradient of both."""
    lower = _lower_half(gradient + adjoint(gradient))
    return lower if triangle == "L" else adjoint(lower)


def _eigenvalues(values: Array, g_values: Array, g_vectors: Array, kept: Any) -> Spectrum:
    spectrum = Spectrum(
        values, g_values, [g_vectors], kept[0], None if kept[1] is None else kept[1].any(-2)[..., None, :]
    )
    # A result that uses every vector is no function of a subspace. It has its values from elsewhere, such as eigvalsh.
    spectrum.is_read = spectrum.is_read | spectrum.is_kept.all(-1, keepdims=True)
    return spectrum


def _with_phases_pinned(g: Array, vectors: Array, is_pivot: Array, inner: Array) -> Array:
    """LAPACK turns each complex vector so that one element, its pivot, is real. `g`, with that turn accounted for.

    `inner` is each vector's inner product with its gradient. It is real if the result does not depend on the phase.
    """
    is_pivot = is_pivot & (abs(vectors.real) > np.finfo(vectors.dtype).eps ** 0.5)
    return g - 1j * np.where(is_pivot, inner.imag / np.where(is_pivot, vectors.real, 1), 0)


def _inner(vectors: Array, g: Array) -> Array:
    return (conj(vectors) * g).sum(-2, keepdims=True)


def _row(index: int, matrix: Array) -> Array:
    """A mask of one row."""
    return np.arange(matrix.shape[-2])[:, None] == index


@stacked(np.linalg.cholesky, shape=lambda a: a)
def cholesky(g: Array, y: Array, a: Array) -> Any:
    inverse = invert_lower(y)
    return _onto_triangle(adjoint(inverse) @ _lower_half(adjoint(y) @ g) @ inverse, "L")


@Factorisation.declare(lambda a: np.linalg.slogdet(a), shape=lambda a: (a[:-2], a[:-2]), kinds="=r")
def slogdet(g: Factors, y: Factors, a: Array, kept: Any = None) -> Any:
    g_sign, weight = _or_zeros(g, y)
    if a.dtype.kind == "c":
        weight = weight + 1j * (g_sign * conj(y[0])).imag
    elif g[1] is None:
        return np.zeros(a.shape, a.dtype)
    return weight[..., None, None] * adjoint(inv(a))


@Factorisation.declare(
    lambda a, triangle: np.linalg.eigh(a, triangle), shape=lambda a, triangle: (a[:-1], a), kinds="r=", spectrum_at=0
)
def eigh(g: Factors, y: Factors, a: Array, triangle: str, kept: Any = (None, None), twins: Twins = None) -> Any:
    (values, vectors), (g_values, g_vectors) = y, g
    if g_vectors is None:
        return _onto_triangle((vectors * g_values[..., None, :]) @ adjoint(vectors), triangle)
    if a.dtype.kind == "c":
        is_pivot = _row(0 if triangle == "L" else a.shape[-1] - 1, a)
        g_vectors = _with_phases_pinned(g_vectors, vectors, is_pivot, _inner(vectors, g_vectors))
    spectrum = _eigenvalues(values, g_values, g_vectors, kept).beside(twins, a, triangle)
    within = spectrum.over_gaps(_skew(adjoint(vectors) @ g_vectors))
    within = within if g_values is None else within + _diagonal_matrix(g_values)
    return _onto_triangle(vectors @ within @ adjoint(vectors), triangle)


def _complex_eig(a: Array) -> list[Array]:
    return [x.astype(np.promote_types(a.dtype, np.complex64), copy=False) for x in np.linalg.eig(a)]


@Factorisation.declare(_complex_eig, shape=lambda a: (a[:-1], a), kinds="cc", spectrum_at=0)
def eig(g: Factors, y: Factors, a: Array, kept: Any = (None, None), twins: Twins = None) -> Any:
    (values, vectors), (g_values, g_vectors) = y, g
    if g_vectors is None:
        return solve(adjoint(vectors), g_values[..., None] * adjoint(vectors))
    largest_real = np.argmax(np.where(vectors.imag == 0, abs(vectors.real), 0), -2, keepdims=True)
    inner = _inner(vectors, g_vectors)
    across = _with_phases_pinned(g_vectors, vectors, _row(largest_real, a), inner) - vectors * inner.real  # length 1
    spectrum = _eigenvalues(values, g_values, g_vectors, kept).beside(twins, a)
    within = spectrum.over_gaps(adjoint(vectors) @ across)
    within = within if g_values is None else within + _diagonal_matrix(g_values)
    return solve(adjoint(vectors), within @ adjoint(vectors))


def _without_completion(basis: Array, g: Array, count: int) -> tuple[Array, Array]:
    """The first `count` vectors and their gradient. The others turn just enough to stay at right angles to them."""
    if basis.shape[-1] == count:
        return basis, g
    first = basis[..., :count]
    return first, g[..., :count] - basis[..., count:] @ (adjoint(g[..., count:]) @ first)


def _kept_pairs(g: Factors, kept: Any, count: int) -> Array | None:
    """A row that says of each singular value whether either of its vectors is kept, or any vector that they steer."""
    either = np.False_
    for part, mask, axis in ((g[0], kept[0], -2), (g[2], kept[2], -1)):
        if part is not None and mask is None:
            return None
        if part is not None:
            columns = mask.any(axis)[..., None, :]
            either = either | columns[..., :count] | columns[..., count:].any(-1, keepdims=True)
    return either


def _svd_shapes(a: Shape, full: bool) -> tuple[Shape, ...]:
    *stack, rows, columns = a
    count = min(rows, columns)
    return (*stack, rows, rows if full else count), (*stack, count), (*stack, columns if full else count, columns)


@Factorisation.declare(lambda a, full: np.linalg.svd(a, full), shape=_svd_shapes, kinds="=r=", spectrum_at=1)
def svd(g: Factors, y: Factors, a: Array, full: bool, kept: Any = (None, None, None), twins: Twins = None) -> Any:
    (u, s, vh), g_s, (rows, columns) = y, g[1], a.shape[-2:]
    count = min(rows, columns)
    if g[0] is None and g[2] is None:
        return (u[..., :count] * g_s[..., None, :]) @ vh[..., :count, :]
    g_u, _, g_vh = _or_zeros(g, y)
    (u, g_u), (v, g_v) = _without_completion(u, g_u, count), _without_completion(adjoint(vh), adjoint(g_vh), count)
    if a.dtype.kind == "c":  # the two vectors of a pair turn together
        inner = _inner(u, g_u) + _inner(v, g_v)
        g_u = _with_phases_pinned(g_u, u, _row(0, u), inner) if rows < columns else g_u
        g_v = g_v if rows < columns else _with_phases_pinned(g_v, v, _row(0, v), inner)
    spectrum = Spectrum(s, g_s, [g_u, g_v], kept[1], _kept_pairs(g, kept, count)).beside(twins, a)
    in_u, in_v = adjoint(u) @ g_u, adjoint(v) @ g_v
    within = spectrum.over_gaps(_skew(in_u + in_v)) + spectrum.over_sums(_skew(in_u - in_v))
    left = u @ (within if g_s is None else within + _diagonal_matrix(g_s))
    if rows > columns:
        left = left + spectrum.over_values(g_u - u @ in_u)
    gradient = left @ adjoint(v)
    return gradient + u @ adjoint(spectrum.over_values(g_v - v @ in_v)) if rows < columns else gradient


def _qr_shapes(a: Shape, full: bool) -> tuple[Shape, ...]:
    inner = a[-2] if full else min(a[-2:])
    return (*a[:-1], inner), (*a[:-2], inner, a[-1])


def _through_reflections(q: Array, g: Array, count: int) -> Array:
    """The gradient at the first `count` columns of a complete `q`, from the way the others turn among themselves.

    Householder's reflections make those others `E + D @ inv(D[:count]).H @ q[count:, :count].H`, where `D` is the
    first columns of `q - I` and `E` the others of `I`.
    """
    rest, d = q[..., count:], q[..., :count] - np.eye(q.shape[-1], count, dtype=q.dtype)
    g_rest = rest @ _skew(adjoint(rest) @ g[..., count:])
    inverse = pinv(d[..., :count, :], rtol=1e-15)  # singular where LAPACK skips a reflection
    b, z = adjoint(q[..., count:, :count] @ inverse), adjoint(inverse @ (adjoint(d) @ g_rest))
    return g_rest @ adjoint(b) + np.concatenate([-b @ z, z], -2)


@Factorisation.declare(lambda a, full: np.linalg.qr(a, "complete" if full else "reduced"), shape=_qr_shapes, kinds="==")
def qr(g: Factors, y: Factors, a: Array, full: bool, kept: Any = None) -> Any:
    (whole_q, r), (g_whole_q, g_r), count = y, _or_zeros(g, y), min(a.shape[-2:])
    q, g_q = _without_completion(whole_q, g_whole_q, count)
    if whole_q.shape[-1] > count and g[0] is not None:
        g_q = g_q + _through_reflections(whole_q, g_whole_q, count)
    square, g_square, g_wide = r[..., :count, :count], g_r[..., :count, :count], g_r[..., :count, count:]
    if is_wide := a.shape[-1] > count:  # the further columns of `r` are `q.H @ a`
        g_q = g_q + a[..., count:] @ adjoint(g_wide)
    lower = _lower_half(square @ adjoint(g_square) - adjoint(g_q) @ q)
    gradient = (g_q + q @ (lower + adjoint(lower))) @ invert_lower(adjoint(square))
    return np.concatenate([gradient, q @ g_wide], -1) if is_wide else gradient


class _ValuesAlone(Stacked):
    """Spares the vectors, for when no gradient is expected. If one is asked for after all, `whole` is run then."""

    def __init__(self, name: str, kernel: Any, whole: Factorisation, position: int, **settings: Any) -> None:
        def rule(g: Array, y: Array, a: Array, **params: Any) -> Array:
            factors = whole(a, **settings, **params)
            g = g * (1 + 0 * factors[position])  # tells a second derivative that the result reads these values
            gradients = [g if i == position else None for i in range(len(factors))]
            return whole.rule(gradients, factors, a, **settings, **params)  # type: ignore[misc]

        super().__init__(name, kernel, rule)
        self.whole, self.spectrum_at, self.settings = whole, position, settings

    def infer(self, operands: Sequence[Any], params: Params) -> Any:
        return self.whole.infer(operands, {**self.settings, **params})[self.spectrum_at]


eigh_values = _ValuesAlone("eigh_values", lambda a, triangle: np.linalg.eigvalsh(a, triangle), eigh, 0)
singular_values = _ValuesAlone("singular_values", lambda a: np.linalg.svd(a, compute_uv=False), svd, 1, full=False)
complex_eig_values = _ValuesAlone(
    "complex_eig_values", lambda a: np.linalg.eigvals(a).astype(np.promote_types(a.dtype, np.complex64)), eig, 0
)


def __getattr__(name: str) -> Any:
    """The ops that the first release's pickles name here, in terms of today's."""

    def eigh_vectors(a: Array, triangle: str) -> Array:
        return eigh(a, triangle=triangle)[1]

    def eig_values(a: Array) -> Array:
        return eig(a)[0].real

    def eig_vectors(a: Array) -> Array:
        return eig(a)[1].real

    def singular_vectors(a: Array, full: bool) -> Array:
        u, _, vh = svd(a, full=full)
        return np.concatenate([x.reshape(*a.shape[:-2], x.shape[-2] * x.shape[-1]) for x in (u, vh.mT)], -1)

    for function in (eigh_vectors, eig_values, eig_vectors, singular_vectors):
        if function.__name__ == name:
            return globals().setdefault(name, composite(function))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
