"""Points at which formulas break: zeros, ties, grid points, repeated or truncated spectra, huge and tiny sizes.

Finite differences of NumPy's own function say which results, or squares of results, have derivatives at such a point.
Ours must then be those, or else be loud: NaN, infinite or an error.
"""

import warnings

import numpy as np

import tinygrad_nn as tn
from tests.ops.samples import arguments, as_vector

STEP = 1e-3
LOST_IN_ROUNDING = ("modf", "unwrap", "logaddexp.reduce")  # these turn on differences of about 1, which 1e70 hides
# The first and second derivative at 0 of a cubic through the points 0, 1, 2 and 3.
STENCILS = np.array([[-11 / 6, 3, -3 / 2, 1 / 3], [2, -5, 4, -1]])


def _each_float(change, point):
    return {name: np.asarray(change(x), float) if x.dtype.kind == "f" else x for name, x in point.items()}


def _with_spectrum(spectrum):
    """A matrix with these singular values, which is symmetric if it is square. Other arrays become ones."""

    def change(x):
        if x.ndim < 2:
            return np.ones_like(x)
        u, _, vh = np.linalg.svd(x, full_matrices=False)
        return u * spectrum[: u.shape[-1]] @ (u.mT if x.shape[-1] == x.shape[-2] else vh)

    return change


_SMALL, _LARGE = arguments(1, m=2, n=2, k=1), arguments(2, m=3, n=3)
POINTS = {  # each with the size of its numbers
    "zeros": (_each_float(np.zeros_like, _SMALL), 1),
    "ties": (_each_float(np.ones_like, arguments(3)), 1),
    "grid points": (_each_float(lambda x: np.trunc(2 * x) / 2 * (abs(x) > 0.7), arguments(4)), 1),
    "a repeated spectrum": (_each_float(_with_spectrum([4, 1, 1]), _LARGE), 1),
    "a truncated spectrum": (_each_float(_with_spectrum([2, 0, 0]), _LARGE), 1),
    "huge": (_each_float(lambda x: x * 1e70, _SMALL), 1e70),
    "tiny": (_each_float(lambda x: x * 1e-70, _SMALL), 1e-70),
}


def _derivatives(values, unit):
    """The first two derivatives along the first direction, and for each whether it exists.

    `values` has the axes (direction, side, step, result), and the directions are a, b, a + b and a - b.
    """
    sides = np.einsum("ok,dskr->sodr", STENCILS, values - values[:, :, :1]) / STEP ** np.array([1, 2])[:, None, None]
    (first, second), (first_back, second_back) = sides
    tolerance = 1e-4 * (unit + abs(first).max(0))
    is_linear = abs(first[0] + first[1] - first[2]) + abs(first[0] - first[1] - first[3]) < tolerance
    has_first = (abs(first + first_back) < tolerance).all(0) & is_linear
    is_quadratic = abs(second[2] + second[3] - 2 * second[0] - 2 * second[1]) < tolerance
    has_second = has_first & (abs(second - second_back) < tolerance).all(0) & is_quadratic
    return [(first[0], has_first, tolerance), (second[0], has_second, tolerance)]


def _ours(function, order, is_forward):
    try:
        if order == 1:
            return tn.jvp(function, (0.0,), (1.0,))[1] if is_forward else tn.grad(function)(0.0)
        return tn.hvp(function, (0.0,), (1.0,)) if is_forward else tn.grad(tn.grad(function))(0.0)
    except (ValueError, ArithmeticError):
        return np.nan


def faults(sample, name, is_forward=False, seed=0):
    """What is silently wrong with a sample's derivatives at one of the `POINTS`."""
    point, size = POINTS[name]
    if name == "huge" and any(word in sample.source for word in LOST_IN_ROUNDING):
        return
    inputs, rng = sample.inputs(point), np.random.default_rng(seed)
    a, b = [[size * rng.normal(size=x.shape) / 2 for x in inputs] for _ in range(2)]
    directions = [a, b, list(map(np.add, a, b)), list(map(np.subtract, a, b))]

    def at(t, direction=a):
        moved = [x + t * d if x.dtype.kind == "f" else x for x, d in zip(inputs, direction, strict=True)]
        return as_vector(sample(*moved))

    try:
        start = at(0)
        values = np.array([[[start, *(at(k * h, d) for k in (1, 2, 3))] for h in (STEP, -STEP)] for d in directions])
    except (ValueError, ArithmeticError):  # NumPy refuses the point, or the result's shape changes there
        return
    scale = 1 if size == 1 else np.where(start == 0, max(size, 1), abs(start))
    weights = rng.uniform(0.5, 1, start.size)
    jumps = (abs(values - start) / scale).max(initial=0) > 0.1  # LAPACK has flipped a sign, so only squares can tell
    for power in (2,) if jumps and "la." in sample.source else (1, 2):
        for order, (true, exists, tolerance) in enumerate(_derivatives((values / scale) ** power, 1), 1):
            if not exists.any():
                continue

            def total(t, power=power, exists=exists):
                return (at(t) / scale)[exists] ** power @ weights[exists]

            ours, expected = _ours(total, order, is_forward), true[exists] @ weights[exists]
            if np.isfinite(ours) and abs(ours - expected) > 10 * np.linalg.norm(tolerance[exists]):
                yield f"at {name}, derivative {order} of the power {power} is {ours}, not {expected}"


def assert_right_or_loud(sample):
    """A kink can look smooth along a few directions by chance, so a fault must show along three sets of them."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for i, name in enumerate(POINTS):
            if all(any(faults(sample, name, i % 2, seed)) for seed in range(3)):
                raise AssertionError(list(faults(sample, name, i % 2)))
