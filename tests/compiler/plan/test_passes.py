"""What each pass makes of small programs. That the plans compute the right numbers is tested with the back end."""

import numpy as np
import pytest

from tests.compiler.sketches import AVX2, RandomSketch, Sketch, Traced
from tinygrad_nn import ops
from tinygrad_nn.compiler.plan import Machine, indexing, sharing, tiling
from tinygrad_nn.compiler.plan.fuse import fuse
from tinygrad_nn.compiler.plan.layout import Layout
from tinygrad_nn.compiler.plan.steps import Check, Dim, Loop, Product, Tiling, Transpose
from tinygrad_nn.compiler.plan.translate import translate


def ones(*shape):
    return np.ones(shape, np.float32)


def computed(function, *arrays):
    """The operations that are left after translation."""
    nodes = translate(Sketch.of(function, *arrays).program).nodes
    return [x.detail if x.kind == "map" else x.kind for x in nodes if x.kind not in ("input", "view", "number")]


def steps(function, *arrays, **options):
    return Sketch.of(function, *arrays, **options).plan().steps


# Indexing


def test_composed_views_find_numpys_elements():
    x = np.arange(60).reshape(6, 10)
    view = np.lib.stride_tricks.sliding_window_view(x[::-2, 1:], 3, axis=1)[:, ::2]
    index = indexing.compose(indexing.sliced([range(5, -1, -2), range(1, 10)]), indexing.windowed(2, [2]), 3)
    assert indexing.locate(index, (10, 1), 3) == (view.flat[0], tuple(step // x.itemsize for step in view.strides))


# Translation


def test_equal_work_is_done_once_and_unused_work_not_at_all():
    assert computed(lambda x: (ops.log(x), ops.exp(x) + ops.exp(x.T.T))[1], ones(3, 4)) == ["exp", "add"]


def test_only_identities_that_hold_for_nan_are_used():
    assert computed(lambda x: ops.exp(ops.divide(x * 1, 1)), ones(3)) == ["exp"]
    assert computed(lambda x: (x * 0, x - x, x + 0), ones(3)) == ["multiply", "subtract", "add"]


def test_log1p_is_shortened_only_where_its_argument_must_be_a_fraction():
    tail = lambda power: computed(lambda x: ops.log1p(ops.exp(power(x))), ones(3))[-1]
    folded = lambda limit: lambda x: ops.where(ops.greater(x, limit), ops.negative(x), x)
    assert tail(lambda x: ops.negative(ops.absolute(x))) == tail(folded(0)) == "log1p_of_fraction"
    assert tail(ops.negative) == tail(folded(1)) == "log1p"


def test_work_on_a_broadcast_is_done_before_it():
    nodes = translate(Sketch.of(lambda x: ops.exp(ops.broadcast_to(x, shape=(50, 3))), ones(3)).program).nodes
    assert [node.shape for node in nodes if node.kind == "map"] == [(3,)]


def test_a_product_with_nothing_to_sum_is_elementwise():
    assert computed(lambda a, b: a @ b, ones(5, 1), ones(1, 7)) == ["multiply"]


def test_a_slice_within_one_part_of_a_concatenation_reads_that_part():
    joined = lambda x: ops.concatenate(ops.exp(x), ops.log(x), axis=0)
    assert computed(lambda x: joined(x)[7:4:-1], ones(4, 3)) == ["log"]
    assert computed(lambda x: joined(x)[3:5], ones(4, 3)) == ["exp", "log", "assemble"]


def test_gradients_of_shifted_slices_take_one_pass():
    place = lambda x, span: ops.embed(x, ranges=(span,), shape=(1000,))
    loops = steps(lambda x: place(x[1:] * x[:-1], range(999)) + place(x[1:] * 2, range(1, 1000)), ones(1000))
    assert sorted(loop.shape for loop in loops) == [(), (), (998,)]


def test_a_sum_of_many_small_slices_never_touches_the_zeros_again():
    def gradient(x):
        rows = [ops.embed(x[t : t + 1] * t, ranges=(range(t, t + 1), range(30)), shape=x.shape) for t in range(100)]
        return sum(rows[1:], rows[0])

    assert sum(np.prod(step.shape) for step in steps(gradient, ones(100, 30))) < 3 * 3000


# Biases


def test_a_product_adds_its_bias_and_the_next_loop_is_one_long_row():
    product, loop = steps(lambda x, w, b: ops.tanh(x @ w + b), ones(9, 16), ones(16, 24), ones(24))
    assert "with a bias" in str(product) and loop.shape == (9 * 24,)


def test_a_product_that_is_also_wanted_without_its_bias_is_computed_once():
    found = steps(lambda x, w, b: (y := x @ w, y + b), ones(9, 16), ones(16, 24), ones(24))
    assert [len(step.reads) for step in found if isinstance(step, Product)] == [2]


# Fusion


def adam(p, m, v, g, rate):
    m, v = m * 0.9 + g * 0.1, v * 0.99 + g * g * 0.01
    return p - ops.divide(m * (rate * rate), ops.sqrt(v) + 1e-8), m, v


def test_an_optimizer_update_is_one_loop_in_place():
    plan = Sketch.of(adam, *[ones(7, 9)] * 4, ones(), overwrites={0: 0, 1: 1, 2: 2}).plan()
    scalars, update = plan.steps
    assert (scalars.shape, update.shape) == ((), (63,))
    assert sorted(access.buffer.position for access in update.writes) == [0, 1, 2]


def test_a_reduction_shares_the_loop_of_its_operand():
    (loop,) = steps(lambda x: (y := ops.tanh(x + 1), (y * y).sum(0)), ones(9, 16))
    assert [store.reduction for store in loop.stores] == [None, "add"]


@pytest.mark.parametrize(("op", "shapes"), [(ops.negative, [(7, 9)]), (ops.exp, [(63,), (7, 9)])])
def test_a_column_sum_does_not_cut_dear_work_into_short_rows(op, shapes):
    loops = steps(lambda x: (y := op(x), y.sum(0)), ones(9, 7))
    assert [loop.shape for loop in loops] == shapes


@pytest.mark.parametrize(("size", "loops"), [(9, 1), (900, 2)])
def test_a_long_loop_holds_only_a_few_dear_functions(size, loops):
    assert len(steps(lambda x: (y := ops.log(ops.exp(x) + 1), ops.tanh(y)), ones(size))) == loops


@pytest.mark.parametrize(("op", "stored"), [(ops.negative, False), (ops.exp, True)])
def test_cheap_work_is_repeated_and_dear_work_is_stored(op, stored):
    fusion = fuse(translate(Sketch.of(lambda x: ((y := op(x)).sum(0), y.sum(1)), ones(9, 9)).program))
    assert any(node.kind == "map" for node in fusion.shared) == stored


def test_a_long_chain_becomes_many_short_loops():
    def chain(x):
        for _ in range(3000):
            x = ops.tanh(x) * x
        return x

    assert max(len(loop.body) for loop in steps(chain, ones(5))) < 300


# Layout and tiling


def test_a_narrow_layer_takes_the_batch_as_its_vector_axis():
    flow = translate(Sketch.of(lambda x, w: ops.exp(x @ w.T).sum(), ones(500, 64), ones(3, 64)).program)
    orders = Layout(flow, AVX2).orders
    assert {orders[node] for node in flow.nodes if node.kind in ("contract", "map")} == {(1, 0)}


def test_a_gradient_is_computed_straight_into_its_transposed_output():
    (product,) = steps(lambda x, g: (x.T @ g).T, ones(64, 48), ones(64, 32))
    assert isinstance(product, Product) and product.writes[0].buffer.position == 2


def test_one_row_against_a_matrix_is_summed_along_the_vectors():
    (product,) = steps(lambda x, w: x @ w.T, ones(1, 500), ones(100, 500))
    assert product.tiling.form == "dot"


def test_a_copy_between_layouts_is_a_transposition():
    assert [type(step) for step in steps(lambda x: x.T, ones(40, 50))] == [Transpose]


@pytest.mark.parametrize("machine", [Machine(16, 14), AVX2, Machine(64, 30)])
def test_tiles_fill_the_machines_registers(machine):
    axes = tiling.Axes((), (Dim(960, a=960, c=960),), (Dim(960, b=1, c=1),), (Dim(960, a=1, b=960),))
    height, width = tiling.outer(axes, 4, machine).tile
    assert 0.6 * machine.registers <= height * width * 4 / machine.vector_bytes < machine.registers


def test_a_deep_product_is_cut_into_parts_whatever_its_depth():
    product, _ = steps(lambda x, g: x.T @ g, ones(1009, 48), ones(1009, 32))
    (parts,), (depth,) = product.tiling.tasks, product.tiling.depth
    assert parts.size > 1 and parts.size * depth.size - product.tiling.shortfall == 1009


def test_parts_are_added_up_before_they_are_transposed():
    found = steps(lambda x, g: g.T @ x, ones(200, 20), ones(200, 329))
    assert [type(step) for step in found] == [Product, Loop, Transpose]


def test_one_row_times_a_matrix_is_divided_by_the_rows_of_the_matrix():
    assert steps(lambda g, w: g @ w, ones(1, 300), ones(300, 500))[0].tiling.tasks
    assert not steps(lambda x, w: x @ w.T, ones(1, 1500), ones(300, 1500))[0].tiling.tasks


def test_gathered_rows_stay_rows():
    rows = np.arange(200)
    flow = translate(Sketch.of(lambda x, i, w: (ops.gather(x, i) @ w).sum(), ones(900, 64), rows, ones(64, 3)).program)
    assert [Layout(flow, AVX2).orders[node] for node in flow.nodes if node.kind == "gather"] == [(0, 1)]


def test_half_the_work_of_a_product_ends_within_a_task_if_it_must():
    tiled = Tiling("outer", (), (Dim(40),), Dim(40), (Dim(9),), (4, 16), 40, 0, 9, None, 0)
    assert [sharing.tile_at(tiled, share) for share in (0, 0.4, 0.6, 0.9, 1)] == [0, 10, 15, 25, 30]


# Memory


def test_a_reshape_that_keeps_the_order_copies_nothing():
    assert len(steps(lambda x, w: ops.reshape(x, shape=(16, 64)) @ w, ones(16, 8, 8), ones(64, 32))) == 1


def test_an_input_is_overwritten_after_every_check_and_every_read():
    w, i = Traced(ones(32, 32)), Traced(np.array([1, 2]))
    found = Sketch([w, i], [w + 1, w @ w, ops.gather(w, i)], {0: 0}).plan().steps
    assert any(isinstance(step, Check) for step in found)
    assert [step for step in found if step.writes and step.writes[0].buffer.overwritten] == found[-1:]
    assert isinstance(found[-1], Loop) and "add" in str(found[-1])


def test_an_array_that_is_filled_row_by_row_is_copied_once():
    def fill(y):
        for t in range(49):
            y = ops.put_slice(y, y[t : t + 1] * 2, ranges=(range(t + 1, t + 2), range(3)))
        return y

    assert sum(step.shape == (150,) for step in steps(fill, ones(50, 3))) == 1


def test_a_loop_writes_over_the_buffer_that_it_reads_last():
    _, loop, _ = steps(lambda x, w: ops.tanh(x @ w) @ w, ones(64, 64), ones(64, 64))
    assert loop.reads[0].buffer.address == loop.writes[0].buffer.address


def test_the_arena_is_reused_from_layer_to_layer():
    def deep(x, w):
        for _ in range(30):
            x = ops.tanh(x @ w)
        return x

    assert Sketch.of(deep, ones(64, 64), ones(64, 64)).plan().arena_bytes < 3 * ones(64, 64).nbytes


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_buffers_in_use_at_one_time_never_overlap():
    for seed in range(150):
        uses = {}
        for at, step in enumerate(RandomSketch(seed).sketch().plan().steps):
            for access in step.reads + step.writes:
                uses.setdefault(access.buffer, []).append(at)
        spans = [(b.address, b.size * b.dtype.itemsize, at[0], at[-1]) for b, at in uses.items() if b.in_arena]
        for number, (start, size, first, last) in enumerate(spans):
            for other, other_size, other_first, other_last in spans[:number]:
                assert (
                    start + size <= other or other + other_size <= start or last <= other_first or other_last <= first
                )
