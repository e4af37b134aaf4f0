"""Each elementwise op against NumPy, at ordinary values and at the edges of each dtype."""

import itertools
import math

import numpy as np
import pytest

from tests.compiler.sketches import Sketch, Traced
from tinygrad_nn import ops
from tinygrad_nn.compiler.build import build_loops as build
from tinygrad_nn.compiler.plan.operations import COMPARISONS, KINDS, ONE_AT_A_TIME, POLYNOMIALS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DTYPES = [np.dtype(code) for code in "?bhiqBHIQfd"]
REFERENCES = {"sigmoid": lambda x: 1 / (1 + np.exp(-x)), "erf": np.vectorize(math.erf), "erfc": np.vectorize(math.erfc)}
TESTED_APART = ("power", "arctan2", "hypot", "gammaln")


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind != "f":
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 5, info.bits - 1, info.bits, info.max, info.min, -3 if info.min else 3], dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 1e-8, 0.5, 1, 1.5, 2.5, 80, 1000, info.max, np.inf]
    return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)


def pairs(first, second):
    return [grid.ravel() for grid in np.meshgrid(edges(first), edges(second))]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_ops_equal_numpy_at_the_edges_of_each_dtype(dtype):
    names = [name for name in KINDS if name in ops.TABLE and name not in POLYNOMIALS + ONE_AT_A_TIME]
    names = [name for name in names if dtype.kind in KINDS[name]] + ["logical_and", "logical_xor", "logical_not"]
    apply = lambda *xs: [ops.TABLE[name](*xs[: getattr(np, name).nin]) for name in names] + [ops.relu(xs[0])]
    assert Sketch.of(apply, *pairs(dtype, dtype)).check().numpy_steps == 0


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_division_with_a_remainder_equals_numpy(dtype):
    numbers = np.concatenate(
        [edges(dtype), np.array([-1, -7, 7, 0.1, -0.3, 3]).astype(np.int8 if dtype.kind != "f" else dtype)]
    )
    a, b = (grid.ravel().astype(dtype) for grid in np.meshgrid(numbers, numbers))
    sketch = Sketch.of(lambda a, b: [ops.remainder(a, b), ops.floor_divide(a, b), ops.fmod(a, b)], a, b)
    assert sketch.check().numpy_steps == 0
    for found, wanted in zip(sketch.run(), sketch.outputs, strict=True):
        assert (np.signbit(found) == np.signbit(wanted.array))[found == 0].all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_functions_equal_scipy(dtype):
    def apply(a, b, x):
        smooth = [ops.gammaln(x), ops.polygamma(x, order=0), ops.logit(x), ops.round(x, decimals=0)]
        return [*smooth, ops.xlogy(a, b), ops.xlog1py(a, b)]

    x = np.concatenate(
        [[0, -0.0, 1, 2, -1, -7, 1e30, 1e-30, np.inf, np.nan], np.arange(-9.03, 30, 0.1), np.linspace(0, 1, 99)]
    )
    sketch = Sketch.of(apply, *pairs(np.dtype(dtype), np.dtype(dtype)), x.astype(dtype))
    assert sketch.check(tolerance=100 * np.finfo(dtype).eps).numpy_steps == 0


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("size", [1, 2, 7, 8, 27, 54])
def test_a_binary_search_equals_numpy(size, side):
    keys = edges(np.dtype(float))
    table = np.sort(np.random.default_rng(size).choice(keys, size))
    search = lambda table, keys, whole: [ops.searchsorted(table, x, side=side) for x in (keys, whole)]
    assert Sketch.of(search, table, keys, np.arange(-3, 3).reshape(2, 3)).check().numpy_steps == 0


def test_mixed_dtypes_promote_as_in_numpy():
    for first, second in [("?", "f"), ("b", "B"), ("i", "f"), ("f", "d"), ("q", "Q"), ("I", "q"), ("h", "h")]:
        apply = lambda a, b: [ops.TABLE[name](a, b) for name in ("add", "divide", "maximum", *COMPARISONS)]
        Sketch.of(apply, *pairs(np.dtype(first), np.dtype(second))).check()


def test_every_cast_equals_numpy():
    arrays = [np.array([0, 1, 2.75, 100, 127, *[-1, -2.75] * (dtype.kind in "if")]).astype(dtype) for dtype in DTYPES]
    arrays += [edges(dtype) for dtype in DTYPES if dtype.kind != "f"] + [np.array([np.nan, np.inf, 1e300])]
    inputs = [Traced(array) for array in arrays]
    defined = lambda x, dtype: x.dtype.kind != "f" or dtype.kind in "bf" or (dtype.kind == "i" and x is not inputs[-1])
    casts = [ops.astype(x, dtype=dtype) for x, dtype in itertools.product(inputs, DTYPES) if defined(x, dtype)]
    for found, wanted in zip(Sketch(inputs, casts).run(), casts, strict=True):
        np.testing.assert_array_equal(found, wanted.array)


@pytest.mark.parametrize("cpu", ["host", "sse2"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transcendental_functions_are_good_to_a_few_ulp_everywhere(dtype, cpu, use_cpu):
    use_cpu(cpu)
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.exp(rng.uniform(np.log(float(info.smallest_subnormal)), np.log(float(info.max)), 3000))
    near_overflow = np.log(float(info.max)) + rng.uniform(-1, 0.1, 200)
    x = [sizes, -sizes, near_overflow, edges(np.dtype(dtype)), np.arange(200) * np.pi / 2]
    x = np.concatenate(x + [rng.normal(0, scale, 2000) for scale in (0.3, 1, 5, 50, 500)]).astype(dtype)
    names = [name for name in POLYNOMIALS + ONE_AT_A_TIME if name in ops.TABLE and name not in TESTED_APART]
    sketch = Sketch.of(lambda x: [ops.TABLE[name](x) for name in names], x)
    executable = build(sketch.program)
    assert executable.numpy_steps == 0
    for name, found in zip(names, sketch.run(executable), strict=True):
        wanted = (REFERENCES.get(name) or getattr(np, name))(x.astype(np.float64)).astype(dtype)
        finite = np.isfinite(wanted)
        np.testing.assert_array_equal(found[~finite], wanted[~finite], err_msg=name)
        unit = np.maximum(np.spacing(np.abs(wanted)), info.tiny if name in ("sigmoid", "erfc") else 0)
        assert (np.abs(found - wanted) / unit)[finite].max() <= 6, name


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_tail_of_softplus_is_good_to_a_few_ulp(dtype):
    x = np.concatenate([edges(np.dtype(dtype)), np.linspace(-40, 40, 4001, dtype=dtype)])
    (found,) = Sketch.of(lambda x: ops.log1p(ops.exp(ops.negative(ops.absolute(x)))), x).run()
    np.testing.assert_allclose(found, np.log1p(np.exp(-np.abs(x.astype(float)))), 4 * np.finfo(dtype).eps, 1e-44)


def test_functions_are_exact_where_users_would_notice():
    sketch = Sketch.of(
        lambda x: [ops.exp(x), ops.cos(x), ops.sin(x), ops.tanh(x), ops.sigmoid(x), ops.log(x + 1)], np.zeros(9)
    )
    sketch.check()
    Sketch.of(lambda x: [ops.arcsin(x), ops.arccos(x), ops.arctan(x), ops.cosh(x * 0)], np.arange(-1.0, 2)).check()
    Sketch.of(ops.power, np.array([4.0, 100, 9, 10, 2]), np.array([1.5, 2.5, 0.5, 2, 10])).check()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers(dtype):
    apply = lambda a, b: [ops.power(a, b), *(ops.integer_power(a, exponent=n) for n in (-9, -2, -1, 0, 1, 2, 3, 8, 41))]
    sketch = Sketch.of(apply, *pairs(np.dtype(dtype), np.dtype(dtype)))
    assert sketch.check(tolerance=8 * np.finfo(dtype).eps).numpy_steps == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_angles_have_numpys_quadrants_and_signs(dtype):
    y, x = np.concatenate([pairs(*[np.dtype(dtype)] * 2), np.random.default_rng(0).normal(size=(2, 5000))], 1)
    (found,), wanted = Sketch.of(ops.arctan2, y.astype(dtype), x.astype(dtype)).run(), np.arctan2(y, x)
    np.testing.assert_allclose(found, wanted, 4 * np.finfo(dtype).eps, np.finfo(dtype).tiny)
    assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()


def test_a_users_op_with_a_built_in_name_runs_its_own_kernel():
    double = ops.Op.elementwise(lambda x: 2 * x, name="exp")(lambda y, x: 2)
    assert Sketch.of(lambda x: double(x + 1) * 3, np.arange(5.0)).check().numpy_steps == 1
