"""How Values mix with arrays: what keeps the graph, what is refused, and what the refusal says."""

import math
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pandas as pd
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import tinygrad_nn as tn
from tests.ops.samples import SAMPLES
from tinygrad_nn import Value

MATRIX = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda v: MATRIX * v, [3, 5, 7]),
        (lambda v: MATRIX @ v, [3, 5, 7]),
        (lambda v: np.dot(MATRIX, v), [3, 5, 7]),
        (lambda v: MATRIX.tolist() @ v, [3, 5, 7]),
        (lambda v: pd.Series([3, 5, 7]) * v, [3, 5, 7]),
        (lambda v: np.float64(2) * v, [2, 2, 2]),
        (lambda v: np.dot([v[0], 2, 0], v), [2, 2, 0]),
        (lambda v: np.maximum(v, [0, v[2] * 2, 0]), [1, 0, 3]),
        (lambda v: v[[0, 0, 1]], [2, 1, 0]),
    ],
)
def test_a_value_on_either_side_keeps_the_graph(differentiate, f, expected):
    assert_array_equal(differentiate(f, np.ones(3))[1], expected)


def add_in_place(v):
    array = np.zeros(3)
    array += v


def set_element(v):
    np.zeros(3)[0] = v[0]


def set_slice(v):
    np.zeros(3)[:2] = v[:2]


CUTS = {
    "np.zeros_like": [
        add_in_place,
        set_element,
        set_slice,
        lambda v: np.zeros(3).fill(v[0]),
        lambda v: np.full(2, v[0]),
    ],
    "np.stack": [lambda v: np.array([v[0], v[1]]), lambda v: np.sum([v[0], v[1]]), lambda v: np.sum([v, v])],
    "np.exp": [lambda v: math.exp(v[0])],
    "array @ v": [MATRIX.dot],
    ".item()": [lambda v: float(v[0])],
    "tn.Op.general": [sp.logsumexp],
    "matrix @ value": [lambda v: v + sparse.eye_array(3)],
}


@pytest.mark.parametrize(("way_out", "f"), [(way_out, f) for way_out, functions in CUTS.items() for f in functions])
def test_what_would_cut_the_graph_raises_and_names_the_way_out(mode, way_out, f):
    tracer = sys.gettrace()
    with pytest.raises((TypeError, ValueError)) as raised:
        mode(f)(Value(np.ones(3)))
    assert sys.gettrace() is tracer
    # Under a debugger or coverage, NumPy's own wording stays, and ours is the cause that is printed above it.
    assert way_out in ("".join(traceback.format_exception(raised.value)) if tracer else str(raised.value))


def test_an_array_takes_a_value_that_needs_no_gradient():
    array = np.zeros(2)
    array += Value([1.0, 2.0], requires_grad=False)
    with tn.no_grad():
        array *= Value(2.0)
    assert_array_equal(array, [2, 4], strict=False)


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (lambda v: np.sin(v, where=[True, False]), "np.sin .* where="),
        (lambda v: np.add(v, 1, dtype=np.float32), "np.add .* dtype="),
        (lambda v: np.fmax(v, 1, where=[True, False]), "np.fmax .* where="),
        (lambda v: np.sum(v, where=[True, False]), "np.sum .* where="),
        (lambda v: v.sum(dim=0, keepdim=True), "np.sum .* axis= for dim= and keepdims= for keepdim="),
        (lambda v: v.max(initial=5), "np.max .* initial="),
        (lambda v: np.add.reduce(v, initial=5), "np.add.reduce .* initial="),
        (lambda v: np.pad(v, 1, "reflect", reflect_type="odd"), "np.pad .* reflect_type="),
        (lambda v: np.sum(v, out=np.zeros(())), "np.sum .* out="),
        (lambda v: np.cumsum(v, 0, None, np.zeros(2)), "np.cumsum .* out="),
        (lambda v: np.dot(v, v, np.zeros(())), "np.dot .* out="),
        (lambda v: np.add.at(np.zeros(2), [0, 0], v), "np.add.at .*np.zeros_like"),
        (np.i0, r"np.i0 has no derivative.*tn.Op.general\(np.i0\)"),
        (sp.airy, "scipy.special.airy has no derivative"),
        (lambda v: np.add.reduceat(v, [0]), "np.add.reduceat has no derivative"),
    ],
)
def test_what_is_not_supported_is_named_and_never_ignored(mode, f, named):
    with pytest.raises(TypeError, match=named):
        mode(f)(Value([1.0, 2.0]))


def test_keywords_that_change_nothing_are_accepted():
    assert np.sum(Value([1.0, 2.0]), out=None, dtype=None, where=True).item() == 3


def test_an_unsupported_function_runs_where_no_gradient_is_lost(mode):
    v = Value([1.0, 2.0], requires_grad=False)
    assert_array_equal(mode(np.i0)(v), np.i0([1, 2]))
    assert_array_equal(pickle.loads(pickle.dumps(mode(sp.y1)(v))).data, sp.y1([1, 2]))


def in_place_style(x):
    out, total = x * 0, x[0] * 0
    assert np.multiply(x, x, out=out) is out
    np.exp(x, out=out, where=x > 1.5)
    np.cumsum(out, out=out)
    np.add(out[1:], np.ones(2), out[1:])
    np.matmul(np.tri(3), out * x, out=out)
    out.flat[::2] = x.flat[1]
    grid = np.zeros((2, 3), like=x)
    grid.flat = np.array([x[0], 2 * x[1]], like=x)
    return out + grid.T.flat[:3] + sum(grid.flat, total) + np.full(3, x[2], like=x) + np.eye(3, like=x)[0]


def test_out_flat_and_like_act_as_numpys_do(differentiate):
    x = np.array([1.0, 2.0, 0.5])
    value, gradient = differentiate(in_place_style, x)
    np.testing.assert_allclose(value, in_place_style(x))
    steps = 1e-6 * np.eye(3)
    np.testing.assert_allclose(gradient, [np.sum(in_place_style(x + h) - in_place_style(x - h)) / 2e-6 for h in steps])


def test_out_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"shape \(\), but out= has \(2,\)"):
        np.sum(Value([1.0, 2.0]), out=Value([0.0, 0.0]).copy())


@pytest.mark.skipif(not hasattr(np, "row_stack"), reason="NumPy has removed it")
@pytest.mark.filterwarnings("ignore:.*row_stack")
def test_row_stack(differentiate):
    assert_array_equal(differentiate(lambda v: np.row_stack([v, 2 * v]), [1.0, 2.0])[1], [3, 3])


def test_partition_gives_numpys_own_order(mode):
    x = np.random.default_rng(0).normal(size=(40, 3))
    assert_array_equal(mode(np.argpartition)(Value(x), (3, -2), 0).data, np.argpartition(x, (3, -2), 0))


@pytest.mark.parametrize(
    "f",
    [
        lambda v: v[3],
        lambda v: v[[0, -4]],
        lambda v: v[Value([3], requires_grad=False)],
        lambda v: v[(v * 3).astype(int)],
        lambda v: np.take(v, [3]),
        lambda v: np.choose([-1, 0, 0], [v, v]),
        lambda v: v.copy().__setitem__([3], 1.0),
    ],
)
def test_an_index_out_of_range_raises(mode, f):
    with pytest.raises(IndexError):
        mode(f)(Value(np.ones(3)))


def test_of_two_writes_to_one_place_the_last_gets_the_gradient(differentiate):
    def f(v):
        z = np.zeros_like(v)
        z[[0, 0]] = v
        return z

    assert_array_equal(differentiate(f, [1, 2])[1], [0, 1])


def test_a_recurrence_written_element_by_element_has_its_gradient(differentiate):
    def f(a):
        y = np.ones_like(a, shape=5)
        for i in range(4):
            y[i + 1] = y[i] * a
        return y[-1]

    assert differentiate(f, 2.0) == (16, 32)


def test_writes_in_place_reach_the_caller_and_the_views(differentiate):
    def accumulate(total, v):
        total += v

    def f(v):
        y = np.zeros_like(v, shape=(2, 2))
        column = y[:, 1]
        accumulate(y, v)
        y[0][1] = 3 * v[0]
        y[1].sort()
        return column

    assert_array_equal(differentiate(f, [5, 2]), [f(np.array([5.0, 2])), [4, 0]])


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0)])
@pytest.mark.parametrize(
    "f",
    [np.sum, np.prod, np.cumsum, np.cumprod, np.sort, np.flip, np.linalg.norm, np.exp, np.transpose]
    + [
        lambda x: x @ x.T,
        lambda x: np.pad(x, 1),
        lambda x: np.roll(x, 1),
        lambda x: np.tile(x, 2),
        lambda x: x.sum(-1),
    ],
)
def test_an_empty_array_behaves_as_in_numpy(differentiate, f, shape):
    value, gradient = differentiate(f, np.ones(shape))
    assert_array_equal(value, f(np.ones(shape)), strict=True)
    assert gradient.shape == shape


def test_the_median_of_nothing_is_nan(mode):
    assert np.isnan(mode(np.median)(Value([])).item())


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "array",
    [
        MATRIX.T.copy().T,
        np.repeat(MATRIX, 2, 1)[:, ::2],
        np.flip(np.flip(MATRIX).copy()),
        read_only(MATRIX.copy()),
        MATRIX.astype(MATRIX.dtype.newbyteorder()),
    ],
    ids=["Fortran", "strided", "reversed", "read-only", "byte-swapped"],
)
def test_the_memory_layout_of_an_input_makes_no_difference(differentiate, array):
    def results(data):
        return differentiate(lambda v: np.einsum("ij,kj", np.sin(v) * data, data).reshape(-1) @ np.arange(4), data)

    for result, expected in zip(results(array), results(MATRIX), strict=True):
        assert_allclose(result, expected, strict=True)


@pytest.mark.parametrize(
    "f",
    [np.mean, np.var, np.cumsum, np.cumprod, np.median, np.linalg.norm, np.sqrt, np.diff, np.trace, np.gradient]
    + [lambda x: np.pad(x, 1, "mean"), lambda x: np.append(x, 300), lambda x: x @ x.T, lambda x: x**2],
)
def test_whole_numbers_give_numpys_value_and_dtype(mode, f):
    array = np.array([[1, 200, 4], [6, 7, 9]], np.uint8)
    assert_allclose(np.asarray(mode(f)(Value(array, requires_grad=False))), f(array), rtol=1e-3, strict=True)


def test_an_inner_derivative_is_not_confused_with_an_outer_one(mode):
    assert mode(tn.grad(lambda x: tn.grad(lambda y: x * y)(2.0)))(3.0) == 1


def test_pythons_own_functions_work_on_values():
    v = Value([[1.25, 2.5]])
    assert (round(v[0, 0]), round(v[0, 0], 1).item(), 2.5 in v, 3 in v) == (1, 1.2, True, False)
    assert [part.item() for part in divmod(v[0, 1], 2)] == [1, 0.5]


def test_every_op_and_composite_survives_pickling():
    for op in set().union(*[sample.ops for sample in SAMPLES]):
        assert pickle.loads(pickle.dumps(op)) is op


def test_importing_the_package_and_using_erf_leaves_scipy_alone():
    program = "import sys, tinygrad_nn as tn; tn.ops.erf(tn.Value(1.0)).backward(); assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
