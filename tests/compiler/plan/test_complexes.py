"""Complex work is fused as real work, and gives NumPy's results."""

import itertools
import sys

import numpy as np
import pytest

from tests.compiler.sketches import Sketch, constant
from tinygrad_nn import ops
from tinygrad_nn.compiler.build import build_loops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FUSED = {
    "arithmetic": lambda z, w, x: ops.divide(z * w - z, ops.negative(w) + x) * x,
    "exp": lambda z, w, x: ops.exp(z * 1j) * constant(np.arange(7) * (1 + 2j), z.dtype),
    "absolute": lambda z, w, x: ops.absolute(z + w) * x,
    "power": lambda z, w, x: ops.integer_power(z, exponent=3),
    "where": lambda z, w, x: ops.where(ops.less(x, 0), z, x),
    "comparisons": lambda z, w, x: [ops.equal(z, z), ops.not_equal(z, w), ops.isfinite(z), ops.isnan(ops.divide(z, 0))],
    "casts": lambda z, w, x: [ops.astype(y, dtype=np.dtype(kind)) for y, kind in [(x, "D"), (z, "F"), (z, "?")]],
    "moves": lambda z, w, x: [ops.concatenate(z.T, x.T, axis=0)[::2], ops.reshape(w, shape=(-1,)), z],
    "products": lambda z, w, x: [z @ w.T, x @ z.T, w.T @ x, ops.diagonal(z, offset=1), ops.diagonal(x, offset=-2)],
    "sums": lambda z, w, x: [(z * w).sum(), z.sum(0)],
}


def operands(dtype):
    parts = np.random.default_rng(0).normal(size=(2, 2, 5, 7))
    z, w = (parts[0] + 1j * parts[1]).astype(dtype)
    return z, w, z.real + w.imag


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", FUSED)
def test_complex_work_is_native(name, dtype):
    assert Sketch.of(FUSED[name], *operands(dtype)).check(tolerance=30 * np.finfo(dtype).eps).numpy_steps == 0


def test_numpy_steps_take_and_give_complex_arrays():
    run = lambda z, w, x: [ops.cumsum((z * x).T, axis=0).T * w, (z + w)[::-1] @ w.T, ops.tanh(z.sum()) * x]
    assert Sketch.of(run, *operands(complex)).check(tolerance=1e-13).numpy_steps == 2


def test_a_complex_input_can_be_overwritten():
    Sketch.of(lambda z, w, x: [z * w, z], *operands(complex), overwrites={0: 0, 1: 1}).check(tolerance=1e-14)


@pytest.mark.parametrize("op", [ops.absolute, ops.exp, ops.divide])
def test_zeros_infinities_nan_and_huge_numbers_are_as_in_numpy(op):
    numbers = [0, 1, -2, 709.9, 1e300, 1e-300, np.inf, -np.inf, np.nan]
    z = np.array([complex(*pair) for pair in itertools.product(numbers, numbers)])
    if op is ops.exp and sys.platform == "win32":  # where NumPy's own result overflows too soon to compare with
        z = z[~(np.isfinite(z.real) & (z.real > 709))]
    sketch = Sketch.of(op, *([z[:, None], z] if op is ops.divide else [z]))
    (found,), wanted = sketch.run(build_loops(sketch.program)), sketch.outputs[0].array
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(found), part(wanted), rtol=1e-14, atol=1e-305)
