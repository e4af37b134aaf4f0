"""The promises of `Executable.run`: odd buffers, failures, threads, forks and memory."""

import gc
import multiprocessing
import os
import platform
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.compiler.sketches import RandomSketch, Sketch, Traced, whole_numbers
from tinygrad_nn import ops
from tinygrad_nn.compiler import build as building
from tinygrad_nn.compiler.build import build_loops as build
from tinygrad_nn.compiler.native import arenas, chunks, compiled_plan, driver, linker, processors, threads


def test_strided_unaligned_and_scalar_inputs():
    x = np.arange(12.0).reshape(3, 4)
    sketch = Sketch.of(lambda a, b, c, d: a * b + c * d, x, x, np.float32(2), np.int8(-3))
    unaligned = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    unaligned[...] = x
    for a, b in [(x, x), (np.asfortranarray(x), x), (x, unaligned), (np.repeat(x, 2, axis=1)[:, ::2], x)]:
        sketch.check(buffers=[a, b, np.float32(2), np.int8(-3), np.empty((3, 4))])
    sketch.check(buffers=[x, x, 2.0, -3, np.empty((4, 3)).T])


def test_inputs_can_be_swapped_and_shifted():
    arrays = np.arange(60.0).reshape(3, 20)
    Sketch.of(lambda a, b, c: (b, a, c[::-1] + c), *arrays, overwrites={0: 0, 1: 1, 2: 2}).check()


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 is slow on denormals")
def test_denormals_become_zero_in_an_optimizers_state_and_nowhere_else():
    small = np.array([1.2e-38, 1e-37, np.nan], np.float32)
    update = lambda p, m, x: (p - m * 0.5 * 2, m * 0.5, x * 0.5)
    _, state, fresh = Sketch.of(update, small * 0 + 1, small, small, overwrites={0: 0, 1: 1}).run()
    np.testing.assert_array_equal(state, [0, small[1] / 2, np.nan])
    assert 0 < fresh[0] == small[0] / 2


@pytest.mark.parametrize("bad", [5, -6, 2**40, -(2**63)])
def test_a_bad_index_raises_before_anything_is_overwritten(bad):
    sketch = Sketch.of(lambda w, x, i: (w + 1, ops.gather(x, i)), np.ones(9), np.ones(5), [0, -5, 4], overwrites={0: 0})
    buffers = sketch.buffers()
    buffers[2][1] = bad
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
        build(sketch.program).run(buffers)
    assert (buffers[0] == 1).all()


@pytest.mark.parametrize("bad", [3, -1])
def test_a_check_runs_even_if_no_output_needs_it(bad):
    w, labels = Traced(np.ones(9)), Traced(np.array([0, 2], np.int8))
    compiled = Sketch([w, labels], [w + 1], {0: 0}, [ops.check_labels(labels, classes=3)]).check()
    with pytest.raises(IndexError, match=f"class label {bad} is out of range"):
        compiled.run([weights := np.ones(9), np.array([0, bad], np.int8)])
    assert (weights == 1).all()


def test_an_interrupted_numpy_step_leaves_the_inputs_alone():
    def kernel(x):
        if x[0] > 100:
            raise KeyboardInterrupt
        return x

    fragile = ops.Op.elementwise(kernel, name="fragile")(lambda y, x: 1)
    sketch = Sketch.of(lambda a, b: (a + 1, fragile(a + 1) + b), np.ones(9), np.ones(9), overwrites={0: 0, 1: 1})
    compiled, buffers = build(sketch.program), [np.full(9, 500.0), np.ones(9)]
    with pytest.raises(KeyboardInterrupt):
        compiled.run(buffers)
    assert (buffers[0] == 500).all() and (buffers[1] == 1).all()
    sketch.check(compiled)


def test_a_kernel_that_breaks_its_shape_rule_is_named():
    shrinks = ops.Op.elementwise(lambda x: x[x > 0], name="shrinks")(lambda y, x: 1)
    with pytest.raises(ValueError, match=r"'shrinks' returned shape \(1,\), but its shape rule promised \(2,\)"):
        build(Sketch.of(shrinks, np.ones(2)).program).run([np.array([1.0, -1]), np.empty(2)])


def test_a_numpy_step_may_keep_its_operand_and_run_other_programs():
    kept, inner = [], Sketch.of(lambda x: (x * x).sum(0) + x, np.ones((4, 9)))
    nested = ops.Op.elementwise(lambda x: (kept.append(x), inner.check(), x)[-1], name="nested")(lambda y, x: 1)
    Sketch.of(lambda x: nested(x + 1) * (x + 1), np.arange(9.0)).check()
    inner.check()
    np.testing.assert_array_equal(kept[-1], np.arange(9.0) + 1)


def large_sketch(seed=0):
    rng = np.random.default_rng(seed)
    x, w = whole_numbers(rng, (300, 200)), whole_numbers(rng, (90, 200))
    return Sketch.of(lambda x, w: [y := ops.relu(x @ w.T), y.T @ x, (x * x).sum(), x.T * 1], x, w)


@pytest.fixture
def workers(monkeypatch):
    """Plans are cut into chunks for three threads however small they are, and at least one worker runs."""
    monkeypatch.setattr(processors, "allowed_threads", lambda: 3)
    monkeypatch.setattr(compiled_plan, "THREADED_PLAN", 0)
    monkeypatch.setattr(chunks, "SMALLEST_CHUNK", 10)
    pool = driver.runtime().pool
    pool.started = pool.words[threads.THREADS] > 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_programs_in_chunks_equal_numpy(workers):
    for seed in range(6000, 6050):
        RandomSketch(seed, largest=40_000).sketch().check()


@pytest.mark.parametrize("available", [1, 2, 3, 16])
def test_chunks_cover_each_step_once_and_every_thread_gets_as_many(available):
    for step in large_sketch().plan().steps:
        used, bounds = chunks.divide(step, available)
        assert used <= available and bounds == sorted(bounds) and (bounds[0], bounds[-1]) == (0, step.work.extent)
        assert step.work.chunks or (len(bounds) - 1) % used == 0


def test_results_repeat_bit_for_bit_with_any_number_of_threads(monkeypatch, request):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 301, 403)).astype(np.float32)
    sketch = Sketch.of(lambda x, w: [y := ops.tanh(x @ w.T), y.sum(0), (x * w).sum(), y.T @ x], x, w)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    alone = sketch.run()
    request.getfixturevalue("workers")
    compiled = build(sketch.program)
    for _ in range(10):
        assert all(np.array_equal(a, b) for a, b in zip(alone, sketch.run(compiled), strict=True))


def test_python_threads_share_an_executable(workers):
    sketches = [large_sketch(seed) for seed in range(4)]
    compiled = build(sketches[0].program)
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(lambda sketch: sketch.check(compiled), sketches * 10))) == 40


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_and_compiles(workers):
    sketch = large_sketch()
    compiled = sketch.check()
    run = lambda: (sketch.check(compiled), Sketch.of(lambda x: x * x + 5, np.ones((7, 11))).check())
    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_thread_count_follows_omp_num_threads_and_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 2, 5}, raising=False)
    monkeypatch.setattr(processors, "cpu_quota", lambda: 64)
    for setting, count in [("", 3), ("1", 1), ("2,1", 2), ("16", 3), ("0", 3), ("many", 3)]:
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert processors.allowed_threads() == count


def test_idle_workers_sleep_and_the_interpreter_exits_cleanly(pytestconfig):
    script = """if True:
        import time, numpy as np
        from tests.compiler.sketches import Sketch
        from tinygrad_nn.compiler.native import driver, processors, threads
        processors.allowed_threads = lambda: 2
        sketch = Sketch.of(lambda x: x * x, np.ones(1_000_000))
        compiled, seat = sketch.check(), threads.SEATS + threads.LINE
        while not driver.runtime().pool.words[seat + threads.ASLEEP]:
            time.sleep(0.01)
        sketch.check(compiled)
    """
    subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, check=True, timeout=60)


def test_equal_kernels_are_compiled_once_and_freed_with_their_last_user():
    compile_one = lambda: Sketch.of(lambda x: x * 12345 + 678, np.ones(13)).check()
    driver.runtime()
    gc.collect()
    before = len(linker._compiled)
    executables = [compile_one(), compile_one()]
    assert len(linker._compiled) == before + 1
    executables.clear()
    assert len(linker._compiled) == before


def test_a_program_of_too_many_different_loops_runs_in_numpy(monkeypatch):
    monkeypatch.setattr(building, "MOST_DISTINCT_KERNELS", 3)
    compiled = Sketch.of(lambda x: [x[:n] * n for n in range(2, 8)], np.arange(9.0)).check()
    assert compiled.native_kernels == 0 and "different kernels" in compiled.describe()


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({}, np.inf),
        ({"groups": "0::/", "cpu.max": "max 100000"}, np.inf),
        ({"groups": "0::/", "cpu.max": "250000 100000"}, 2.5),
        ({"groups": "0::/a/b", "a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ({"groups": "3:cpuset:/\n2:cpu:/a", "cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 0.5),
        ({"groups": "2:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, np.inf),
    ],
)
def test_the_cpu_quota_is_the_tightest_of_the_control_groups(tmp_path, files, quota):
    for name, text in files.items():
        path = tmp_path / ("proc/self/cgroup" if name == "groups" else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert processors.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(("quota", "count"), [(0.5, 1), (2.5, 2), (100, 8)])
def test_the_thread_count_stays_within_the_quota(monkeypatch, quota, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.setattr(processors, "cpu_quota", lambda: quota)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert processors.allowed_threads() == count


def test_buffers_of_the_wrong_size_are_refused():
    compiled = build(Sketch.of(lambda x: x + 1, np.ones(9)).program)
    for buffers in ([np.ones(9), np.empty(8)], [np.ones(9)]):
        with pytest.raises(ValueError, match="takes buffers of the shapes"):
            compiled.run(buffers)


def test_a_dropped_executable_frees_its_working_memory():
    sketch = Sketch.of(lambda x: ops.cumsum(x * 2, axis=0).sum(), np.ones(2_000_000))
    compiled, buffers = build(sketch.program), sketch.buffers()
    arenas.free_idle_arenas()
    tracemalloc.start()
    compiled.run(buffers)
    held = tracemalloc.get_traced_memory()[0]
    del compiled
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held > 16e6 and left < 1e6


def test_a_profile_times_every_step_says_why_one_is_in_numpy_and_changes_nothing():
    halves = lambda x: ops.astype(x, dtype=np.dtype(np.float16))
    run = lambda w, x: (w + ops.cumsum(ops.tanh(x), axis=0), halves(x))
    sketch = Sketch.of(run, np.ones(99), np.ones(99), overwrites={0: 0})
    rows = build(sketch.program).profile(buffers := sketch.buffers()).splitlines()
    for step in ("tanh", "numpy cumsum: it has no native kernel", "numpy astype: native code has no float16", "in all"):
        assert float(next(row for row in rows if step in row).split()[0]) >= 0
    assert (buffers[0] == 1).all()


def test_a_profile_goes_on_past_a_step_that_raises():
    sketch = Sketch.of(lambda a, i: ops.gather(ops.inv(a), i) * 2, np.eye(9), np.array([0, 1]))
    report = build(sketch.program).profile([np.zeros((9, 9)), np.array([0, 2**40])])
    assert "raised LinAlgError" in report and "multiply" in report


PR_SET_MDWE = 65
OBSTACLES = {
    "llvmlite can't be loaded": "sys.modules['llvmlite'] = None",
    "refuses this process executable memory": f"ctypes.CDLL(None).prctl({PR_SET_MDWE}, 1, 0, 0, 0) and sys.exit(77)",
}


@pytest.mark.skipif(sys.platform != "linux", reason="prctl is Linux's")
@pytest.mark.parametrize("reason", OBSTACLES)
def test_without_native_code_programs_run_in_numpy_and_say_so_once(pytestconfig, reason):
    script = f"""if True:
        import ctypes, sys, numpy as np
        {OBSTACLES[reason]}
        from tests.compiler.sketches import Sketch
        from tinygrad_nn.compiler.build import build
        for size in (5, 7):
            sketch = Sketch.of(lambda x: x * x, np.arange(size))
            print(sketch.check(build(sketch.program)).describe())
    """
    command = [sys.executable, "-W", "always", "-c", script]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=60)
    if done.returncode == 77:
        pytest.skip("this kernel can't refuse executable memory")
    assert (done.returncode, done.stdout.count(reason), done.stderr.count(reason)) == (0, 2, 1), done.stderr
