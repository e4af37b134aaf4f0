"""Scans as native loops, against the NumPy kernel of `scan`."""

import numpy as np
import pytest

from tests.compiler.sketches import RandomSketch, Sketch, Traced, whole_numbers
from tinygrad_nn import ops
from tinygrad_nn.compiler.build import build_loops as build
from tinygrad_nn.compiler.ir.looping import Body
from tinygrad_nn.compiler.loops.op import scan_op
from tinygrad_nn.compiler.plan import splitting
from tinygrad_nn.ops.several import result

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def scan(body, carries, sequences, constants=(), reverse=False):
    """Every result of a scan whose `body` takes all its inputs in a row and returns all its outputs in a row."""
    inputs = [Traced(x.array) for x in carries] + [Traced(x.array[0]) for x in sequences]
    inputs += [Traced(x.array) for x in constants]
    outputs = [y.term for y in body(*inputs)]
    program = Body([x.term for x in inputs], outputs, carries=len(carries), sequences=len(sequences))
    params = {"body": program, "length": sequences[0].shape[0], "reverse": reverse}
    operands = [*carries, *sequences, *constants]
    loop, results = Traced(0.0, scan_op, operands, params), scan_op.kernel(*(x.array for x in operands), **params)
    return [Traced(array, result, [loop], {"index": index}) for index, array in enumerate(results)]


@pytest.fixture
def always_split(monkeypatch):
    monkeypatch.setattr(splitting, "LEAST_ELEMENTS", 0)


def cell(h, c, x, w):
    z = ops.sign(x + h @ ops.negative(w))
    return z * c, ops.maximum(z, h), z, h, x


def recurrent(length, batch=5, width=19, **options):
    rng = np.random.default_rng(0)
    arrays = [whole_numbers(rng, shape) for shape in [(batch, width), (batch, length, width), (width, width)]]
    steps_first = lambda x: ops.transpose(x, axes=(1, 0, 2))
    return Sketch.of(lambda h, x, w: scan(cell, [h, h], [steps_first(x)], [w.T], **options), *arrays)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("length", "batch", "width"), [(1, 5, 19), (7, 1, 1), (6, 33, 3), (4, 16, 64)])
def test_a_scan_equals_its_kernel(length, batch, width, reverse):
    assert recurrent(length, batch, width, reverse=reverse).check().numpy_steps == 0


def test_the_plan_does_not_grow_with_the_length_and_constant_work_is_outside_the_loop():
    short, long = (build(recurrent(length).program) for length in (100, 300))
    assert short.native_kernels == long.native_kernels
    before, inside = long.describe().split("repeat 300 times")
    assert "negative" in before and "negative" not in inside


def test_unused_results_are_not_computed():
    sketch = Sketch.of(
        lambda a, x: scan(lambda a, b, x: (a + x, ops.absolute(b), x * x), [a, a], [x])[0], 1.0, np.ones(4)
    )
    assert "absolute" not in (plan := sketch.check().describe()) and "multiply" not in plan


def test_carries_can_be_swapped_replaced_and_written_over_their_inputs():
    body = lambda a, b, c, d, x, k: (b, a.T, x, k, a + c + d)
    arrays = whole_numbers(np.random.default_rng(0), (3, 9, 9))
    run = lambda a, b, x: scan(body, [a, b, a, b], [x], [a])
    Sketch.of(run, arrays[0], arrays[1], arrays, overwrites={0: 0, 1: 1, 4: 2}).check()


def test_a_body_with_a_numpy_step_is_compiled_and_called_on_each_turn():
    body = lambda a, unused, x: (ops.astype(ops.argsort(a + x), dtype=a.dtype), unused + x, a.sum(), x * x)
    sketch = Sketch.of(lambda a, x: scan(body, [a, a], [x.T], reverse=True)[::2], np.ones(3), np.ones((3, 4)))
    assert "calls its compiled body" in sketch.check().describe()


def test_a_small_body_is_one_kernel():
    body = lambda y, x, a: (ops.sign(ops.concatenate((a @ y)[1:], y[:1], axis=0) + x), y.sum())
    arrays = [whole_numbers(np.random.default_rng(0), shape) for shape in [(4, 1), (50, 4, 1), (4, 4)]]
    plan = Sketch.of(lambda y, x, a: scan(body, [y], [x], [a]), *arrays).check().describe()
    assert "repeat 50 times, as one loop" in plan


def test_a_bad_index_in_a_small_body_raises_before_anything_is_overwritten():
    run = lambda y, at: scan(lambda y, at: (ops.put(y, ops.gather(y, at) + y.sum(), at),), [y], [at])
    sketch = Sketch.of(run, np.ones(3), np.array([0, 2, -1, 1]), overwrites={0: 0})
    assert "as one loop" in (compiled := sketch.check()).describe()
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        compiled.run([y := np.ones(3), np.array([0, 3, 1, 1])])
    assert (y == 1).all()


@pytest.mark.parametrize(("batch", "width", "parts"), [(8, 3, 2), (34, 21, 2), (64, 5, 4), (128, 32, 8)])
def test_a_scan_of_independent_rows_runs_in_parts(batch, width, parts, always_split):
    assert f"in {parts} parts" in recurrent(5, batch, width, reverse=batch == 34).check().describe()


@pytest.mark.parametrize(
    "mix",
    [lambda h, k: h.T, lambda h, k: h[::-1], lambda h, k: h + h.sum(0), lambda h, k: k @ h, lambda h, k: h * k],
    ids=["transposed", "reversed", "summed", "multiplied", "masked"],
)
def test_a_scan_whose_rows_meet_or_differ_runs_whole(mix, always_split):
    x = whole_numbers(np.random.default_rng(0), (3, 16, 16))
    run = lambda h, x, k: scan(lambda h, x, k: (ops.sign(mix(h, k) + x), h), [h], [x], [k])
    assert "parts" not in Sketch.of(run, x[0], x, x[1]).check().describe()


def random_scan(seed, largest=600):
    draw = RandomSketch(seed, largest=largest, constants=1)
    shape, dtype = tuple(size or 1 for size in draw.shape(2)), np.dtype(draw.dtype)

    def body(*inputs):
        draw.made += inputs
        draw.grow(6)
        floats = [ops.astype(x, dtype=dtype) for x in draw.made]
        carries = [ops.sign(draw.pick([x for x in floats if x.shape == shape])), draw.pick(inputs)]
        return *carries, floats[-1], draw.pick(floats)

    arrays = [whole_numbers(draw.rng, full, dtype) for full in (shape, shape, (3, *shape), shape)]
    return Sketch.of(lambda a, b, x, k: scan(body, [a, b], [x], [k], reverse=seed % 2 == 1), *arrays)


def test_random_bodies(always_split):
    assert sum("repeat" in random_scan(seed).check().describe() for seed in range(40)) > 20


def test_random_small_bodies():
    assert sum("as one loop" in random_scan(seed, largest=12).check().describe() for seed in range(100, 160)) > 30
