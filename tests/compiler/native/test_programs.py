"""Whole programs against NumPy, on each kind of processor, and with nothing to read beyond any buffer."""

import ctypes
import dataclasses
import mmap
import sys

import numpy as np
import pytest

from tests.compiler.sketches import RandomSketch, Sketch, whole_numbers
from tinygrad_nn import ops
from tinygrad_nn.compiler.native import linker, target
from tinygrad_nn.compiler.native.compiled_plan import CompiledPlan, write_kernel
from tinygrad_nn.compiler.plan import Machine
from tinygrad_nn.compiler.plan.steps import Kernel, flatten

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def kernels_of(plan, processor):
    return {id(step): write_kernel(step, processor) for step in flatten(plan.steps) if isinstance(step, Kernel)}


@pytest.mark.parametrize(("cpu", "first_seed"), [("host", 0), ("avx2", 1000), ("sse2", 2000)])
def test_random_programs_equal_numpy(cpu, first_seed, use_cpu):
    use_cpu(cpu)
    assert sum(RandomSketch(seed).sketch().check().native_kernels for seed in range(first_seed, first_seed + 70)) > 200


def use_wide_vectors(monkeypatch):
    """Plan as for AVX-512. LLVM splits the vectors if this machine's are narrower."""
    wide = dataclasses.replace(target.host(), machine=Machine(64, 30), has_masks=True)
    monkeypatch.setattr(target, "current", lambda: wide)


def test_plans_for_wide_vectors_and_masks_equal_numpy(monkeypatch):
    use_wide_vectors(monkeypatch)
    for seed in range(3000, 3040):
        RandomSketch(seed).sketch().check()


@pytest.mark.parametrize(
    "processor",
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
        ("arm64-apple-darwin", "apple-m1", "+neon"),
        ("x86_64-pc-windows-msvc", "x86-64-v4", "+avx,+fma,+avx512f,+avx512vl,+avx512bw,+avx512dq"),
    ],
    ids=lambda processor: processor[1],
)
def test_code_is_generated_for_other_processors(processor):
    import llvmlite.binding as llvm

    from tinygrad_nn.compiler.native import driver, threads

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    other = target.describe(*processor)
    dense = Sketch.of(lambda x, w: ops.tanh(x @ w.T).sum(0), np.ones((50, 37), "f"), np.ones((21, 37), "f"))
    functions = [driver.driver(other), threads.worker(other)]
    for sketch in [dense, *(RandomSketch(seed).sketch() for seed in range(6))]:
        functions += kernels_of(sketch.plan(other.machine), other).values()
    assert len(linker.object_code(functions, other)) > 4000


def test_an_unknown_cpu_is_refused(monkeypatch):
    monkeypatch.setenv("TINYGRAD_NN_CPU", "z80")
    with pytest.raises(ValueError, match="TINYGRAD_NN_CPU is 'z80', but this machine runs only: host"):
        target.current()


def guarded(array, side):
    """A copy of `array` that touches a page which cannot be read, at its "start" or its "end"."""
    page = mmap.PAGESIZE
    inner = (array.nbytes // page + 1) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for offset in (0, page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), 0) == 0
    copy = np.ndarray(array.shape, array.dtype, memory, page if side == "start" else page + inner - array.nbytes)
    copy[...] = array
    return copy


def check_with_guard_pages(sketch, side):
    """Every buffer is guarded, those of the arena and the constants included."""
    processor = target.current()
    plan = sketch.plan(processor.machine)
    accesses = [access for step in plan.steps for access in step.reads + step.writes]
    for buffer in {access.buffer.parent or access.buffer for access in accesses}:
        if buffer.position is None:
            buffer.value = guarded(np.zeros(buffer.size, buffer.dtype) if buffer.in_arena else buffer.value, side)
            buffer.address = 0
    executable = CompiledPlan(sketch.program, plan, kernels_of(plan, processor), processor, build=None)
    sketch.check(executable, sketch.buffers(lambda array: guarded(array, side)))


@pytest.mark.skipif(sys.platform == "win32", reason="guard pages are made with mprotect")
@pytest.mark.parametrize(("side", "seeds"), [("end", range(4000, 4070)), ("start", range(5000, 5025))])
def test_no_program_touches_memory_outside_its_buffers(side, seeds):
    for seed in seeds:
        check_with_guard_pages(RandomSketch(seed).sketch(), side)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "sizes",
    [(1, 1301, 7), (67, 700, 45), (3, 2600, 5), (9, 6000, 20), (7, 500, 601), (530, 35, 301), (130, 1024, 64)]
    + [(25, 3001, 10), (41, 1283, 33)],
)
def test_products_in_every_orientation(sizes, dtype):
    (m, k, n), rng = sizes, np.random.default_rng(0)
    a, b = whole_numbers(rng, (m, k), dtype), whole_numbers(rng, (k, n), dtype)
    sketch = Sketch.of(lambda a, b, at, bt: [a @ b, a @ bt.T, at.T @ b, (at.T @ bt.T).T], a, b, a.T, b.T)
    assert sketch.check().numpy_steps == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sizes", [(2, 3, 5), (67, 700, 45), (3, 2600, 5), (301, 400, 10), (530, 35, 301)])
def test_products_and_their_parts_add_biases_along_either_axis(sizes, dtype):
    (m, k, n), rng = sizes, np.random.default_rng(0)
    arrays = [whole_numbers(rng, shape, dtype) for shape in [(m, k), (n, k), (m, k), (k, n), (2 * n,), (m, 1)]]
    sketch = Sketch.of(lambda a, b, c, d, row, column: [a @ b.T + row[::-2], column + c @ d], *arrays)
    sketch.check()
    if sys.platform != "win32":
        check_with_guard_pages(sketch, "end")


@pytest.mark.parametrize(("batch", "channels", "stride"), [(1, (3, 16), 1), (5, (2, 3), 2), (32, (4, 9), 1)])
def test_convolution_and_its_gradients(batch, channels, stride):
    def convolve(x, w):
        padded = ops.embed(
            x, ranges=(*map(range, x.shape[:2]), range(1, 12), range(1, 11)), shape=(*x.shape[:2], 13, 12)
        )
        params, (image, kernel, result) = {"size": (3, 2), "stride": (stride, stride)}, labels
        windows = ops.windows(padded, **params)
        y = ops.relu(ops.contract(windows, w, labels=labels))
        pooled = ops.max(ops.windows(y, size=(2, 2), stride=(2, 2)), axis=(4, 5), keepdims=False)
        back = ops.overlap_add(ops.contract(y, w, labels=(result, kernel, image)), shape=padded.shape, **params)
        return pooled, back, ops.contract(y, windows, labels=(result, image, kernel))

    labels, rng = ((0, 1, 2, 3, 4, 5), (6, 1, 4, 5), (0, 6, 2, 3)), np.random.default_rng(0)
    x, w = whole_numbers(rng, (batch, channels[0], 11, 10)), whole_numbers(rng, (*channels[::-1], 3, 2))
    assert Sketch.of(convolve, x, w).check().numpy_steps == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "axis"), [((1_000_003,), 0), ((3, 100_001), 1), ((100_001, 3), 0), ((900, 40), 0), ((1001, 301), 0)]
)
@pytest.mark.parametrize("is_wide", [False, True])
def test_long_sums_are_as_accurate_as_numpys(shape, axis, dtype, is_wide, monkeypatch):
    if is_wide:
        use_wide_vectors(monkeypatch)
    tenth = dtype(0.1)
    (found,) = Sketch.of(lambda x: x.sum(axis), np.full(shape, tenth)).run()
    np.testing.assert_allclose(found, float(tenth) * shape[axis], rtol=2 * np.finfo(dtype).eps)
