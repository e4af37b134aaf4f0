"""What `jit` spends: it compiles only what is likely to pay, and its memory stays flat."""

import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.compiler.twins import CALLS_TO_SETTLE, DECORATORS
from tinygrad_nn import Value, nn, optim


@pytest.fixture(params=DECORATORS)
def jit(request):
    return DECORATORS[request.param]


def training(jit):
    tn.seed(0)
    model = nn.Sequential(nn.Layer(3, 4), nn.BatchNorm(4), nn.Dropout(0.1), nn.Layer(4, 2))
    opt = optim.Adam(model.parameters())

    @jit
    def step(x, y):
        opt.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        return loss

    return model, step


def blocks_after(action, times):
    for _ in range(times):
        action()
    return sys.getallocatedblocks()


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_a_structure_that_keeps_changing_compiles_only_a_few_times(jit):
    f = jit(lambda x: (x * x + 0.75).sum())
    for n in range(1, 301):
        assert f(Value(np.ones(n))).item() == 1.75 * n
    assert f.compiles <= 12


def test_a_structure_that_settles_is_compiled_after_all(jit):
    f = jit(lambda x: (x - x * 0.25).sum())
    for n in [*range(1, 40), *[77] * 300]:
        assert f(Value(np.ones(n))).item() == 0.75 * n
    assert f.native_kernels > 0


def test_a_last_smaller_batch_compiles_once(jit):
    _, step = training(jit)
    for size in ([8] * 9 + [5]) * 10:
        step(np.ones((size, 3), np.float32), np.zeros(size, int))
        assert step.native_kernels > 0
    assert step.compiles <= 2


def test_slices_of_a_data_set_do_not_recompile(jit):
    data, w = Value(np.arange(200.0), requires_grad=False), Value(2.0)
    f = jit(lambda x: (w * x).sum())
    assert [f(data[i : i + 2]).item() for i in range(100)] == [4 * i + 2 for i in range(100)]
    assert f.compiles <= 1


def test_a_new_function_with_the_same_ops_needs_no_compiling(jit):
    x, y = np.ones((8, 3), np.float32), np.zeros(8, int)
    training(jit)[1](x, y)
    _, step = training(jit)
    step(x, y)
    assert (step.compiles, step.native_kernels > 0) == (0, True)


def test_memory_is_flat_over_many_steps_without_the_collector(jit, no_collector):
    _, step = training(jit)
    x, y = np.ones((8, 3), np.float32), np.zeros(8, int)
    before = blocks_after(lambda: step(x, y), 300)
    assert blocks_after(lambda: step(x, y), 3000) - before < 100


def test_memory_is_flat_when_routines_are_learned_and_dropped(jit, no_collector):
    _, step = training(jit)

    def epoch():
        for size in [8] * 12 + [5]:
            step(np.ones((size, 3), np.float32), np.zeros(size, int))

    before = blocks_after(epoch, 30)
    assert blocks_after(epoch, 100) - before < 300


def test_memory_is_flat_over_thousands_of_shapes(jit):
    f, sizes, blocks = jit(lambda x: (x * x).sum()), iter(range(1, 10_000)), []
    for _ in range(6):
        blocks_after(lambda: f(Value(np.ones(next(sizes)))), 500)
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[-1] - blocks[1] < 30_000  # the caches are bounded, but take longer than this to fill
    assert f.compiles <= 70


def test_a_call_holds_on_to_few_of_its_arrays(jit):
    w, megabyte = Value(2.0), np.ones(2**17)
    f = jit(tn.no_grad(lambda x: np.tanh(w * x) + 1))
    f(megabyte)
    tracemalloc.start()
    try:
        for _ in range(30):
            f(megabyte)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2.5 * megabyte.nbytes and peak < 4.5 * megabyte.nbytes


def test_a_dropped_model_is_freed(jit):
    model, step = training(jit)
    for _ in range(CALLS_TO_SETTLE):
        loss = step(np.ones((8, 3), np.float32), np.zeros(8, int))
    weights = weakref.ref(model[0].weight.node.computed())
    del model, step
    gc.collect()
    assert weights() is None and loss.item() > 0


def test_a_jitted_method_does_not_keep_its_instances_alive(jit):
    class Model(nn.Module):
        def __init__(self):
            self.w = nn.Parameter([1.0, 2.0])

        @jit
        def forward(self, x):
            return self.w * x

    models = [Model() for _ in range(3)]
    for _ in range(CALLS_TO_SETTLE):
        assert [model(np.ones(2)).tolist() for model in models] == [[1, 2]] * 3
    assert [models[0](np.ones(2)).tolist() for _ in range(3 * CALLS_TO_SETTLE)][-1] == [1, 2]
    references = list(map(weakref.ref, models))
    del models
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_long_scan_is_compiled_by_its_second_call_however_many_shapes_came_before():
    @tn.jit
    def settle(x, length):
        return tn.scan(lambda y, _: (np.cos(y), None), x, length=length)[0]

    for size in range(1, 30):
        settle(Value(np.ones(size)), 2)
    assert not settle.native_kernels
    for _ in range(2):
        assert np.allclose(settle(Value(np.ones(50)), 100_000).data, 0.7390851332151607)
    assert settle.native_kernels
