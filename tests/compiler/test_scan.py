"""`tn.scan` against the Python loop that it stands for."""

import copy
import pickle
import random
import tracemalloc
from collections import namedtuple
from functools import partial

import numpy as np
import pytest
from scipy import stats

import tinygrad_nn as tn
import tinygrad_nn.numpy as tnp
from tinygrad_nn import Value, nn
from tinygrad_nn.scipy import stats as our_stats
from tinygrad_nn.transforms.trees import flatten, unflatten

RANDOM = np.random.default_rng(0)
ROWS, MATRIX, START = RANDOM.normal(size=(5, 3)), RANDOM.normal(size=(3, 3)) / 2, RANDOM.normal(size=3)
State = namedtuple("State", "position count")


def loop(f, carry, xs=None, length=None, reverse=False):
    rows, tree = flatten(xs)
    outputs = []
    for t in range(length or len(rows[0]))[:: -1 if reverse else 1]:
        carry, y = f(carry, unflatten(tree, [row[t] for row in rows]))
        outputs.insert(0 if reverse else t, flatten(y)[0])
    return carry, unflatten(flatten(y)[1], [np.stack(parts) for parts in zip(*outputs, strict=True)])


def assert_same(found, wanted, tolerance=1e-10):
    (found, tree), (wanted, wanted_tree) = flatten(found), flatten(wanted)
    assert tree == wanted_tree
    for a, b in zip(found, wanted, strict=True):
        a, b = (x.data if isinstance(x, Value) else x for x in (a, b))
        np.testing.assert_allclose(a, b, tolerance, tolerance, equal_nan=False)


def recurrence(scan, w):
    h, ys = scan(lambda h, x: (np.tanh(w.T @ h + x), h * x), START * w[0, 0], ROWS * w[1], reverse=True)
    return h.sum() + (ys[1:] ** 2).sum()


def trees(scan, w):
    def body(state, x):
        position = state.position + np.sin(state.position * w[state.count % 3]) * x["rate"]
        return State(position, state.count + 1), {"far": position > 0, "sums": [position.sum(), w[0]]}

    state, ys = scan(body, State(w[2], Value(0, requires_grad=False)), {"rate": ROWS[:, 0], "none": None})
    return np.where(ys["far"], state.position, 0).sum() + ys["sums"][0] @ ys["sums"][1][:, 1] * state.count


def nested(scan, w):
    def outer(h, x):
        h, inner = scan(lambda h, _: (np.cos(h @ w + x), h[0]), h, length=3)
        return h, inner

    h, ys = scan(outer, w[0], ROWS)
    return (h * h).sum() + ys.prod()


def with_numpy_steps(scan, w):
    body = lambda h, x: (np.linalg.solve(3 * np.eye(3) + w * x, np.cumsum(h)), np.sort(h)[0])
    h, ys = scan(body, START + w[0], ROWS)
    return h.sum() + ys.sum()


def with_a_gradient_inside(scan, w):
    force = tn.grad(lambda x: np.sum(np.sin(w @ x) ** 2))
    return scan(lambda x, _: (x - 0.1 * force(x), None), w[1], length=3)[0].prod()


def with_writes(scan, w):
    def body(u, x):
        new = u.copy()
        new[1:] += x[1:] * u[:-1] * w[0, 0]
        return new, None

    return (scan(body, w[1], ROWS)[0] ** 2).sum()


def with_stopped_gradients(scan, w):
    def body(h, x):
        with tn.no_grad():
            scale = np.exp(h / 9)
        clipped = h * 2
        clipped.data = np.clip(clipped, -0.5, 0.5)  # the gradient passes as if nothing had changed
        return np.tanh(clipped * h.detach() + scale * w[0] + x), None

    return scan(body, w[1], ROWS)[0].sum()


def with_complex_numbers(scan, w):
    z, ys = scan(lambda z, x: (z * np.exp(1j * x * w[0]) + 0.1 * z * z, abs(z)), w[1] + 1j * w[2], ROWS)
    return z.imag.sum() + ys.sum()


PROGRAMS = [recurrence, trees, nested, with_numpy_steps, with_a_gradient_inside, with_writes, with_stopped_gradients]
PROGRAMS += [with_complex_numbers]
TRANSFORMS = {
    "value_and_grad": tn.value_and_grad,
    "jvp": lambda f: lambda w: tn.jvp(f, (w,), (MATRIX.T,)),
    "hessian": tn.hessian,
    "vmap of grad": lambda f: lambda w: tn.vmap(tn.grad(f))(np.stack([w, w.T])),
    "grad of vmap": lambda f: tn.grad(lambda w: tn.vmap(f)(np.stack([w, w.T])).prod()),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_transforms_of_a_scan_equal_those_of_a_python_loop(program, transform):
    found, wanted = (TRANSFORMS[transform](lambda w, scan=scan: program(scan, w))(MATRIX) for scan in (tn.scan, loop))
    assert_same(found, wanted)


@pytest.mark.parametrize("trace_once", [False, True])
@pytest.mark.parametrize("program", PROGRAMS)
def test_compiled_gradients(program, trace_once):
    compiled = tn.jit(tn.value_and_grad(lambda w: program(tn.scan, w)), trace_once=trace_once)
    for w in (MATRIX, MATRIX.T, -MATRIX):
        assert_same(compiled(w), tn.value_and_grad(lambda w: program(loop, w))(w))


def tangle(seed):
    """A scan whose carries and outputs are drawn from all that its body has, bare inputs and repeats included."""

    def run(scan, w):
        rng = np.random.default_rng(seed)
        steps, ends, used = rng.integers(100, size=(rng.integers(6), 3)), rng.integers(100, size=4), rng.random(4) < 0.6
        functions = [np.add, np.subtract, np.multiply, lambda a, b: np.sin(a), lambda a, b: np.tanh(w @ a)]
        functions += [lambda a, b: np.where(ROWS[0] > 0, a, b), lambda a, b: a[::-1] * b[0]]

        def body(carry, x):
            made = [*carry, x, w[2], START]
            for function, a, b in steps:
                made.append(functions[function % len(functions)](made[a % len(made)], made[b % len(made)]))
            first, second, *outputs = [made[at % len(made)] for at in ends]
            return (first, second), outputs

        results = flatten(scan(body, (w[0], w[1] if seed % 3 else START), ROWS[:3] * w, reverse=seed % 2 == 0))[0]
        return sum(np.sin(result[1:]).sum() for result, is_used in zip(results, used, strict=True) if is_used) + w.sum()

    return run


@pytest.mark.parametrize(
    ("transform", "seeds"),
    [(tn.grad, range(150)), (tn.hessian, range(150, 180)), (lambda f: tn.jit(tn.grad(f)), range(180, 200))],
)
def test_random_bodies(transform, seeds):
    for seed in seeds:
        assert_same(*[transform(partial(tangle(seed), scan))(MATRIX) for scan in (tn.scan, loop)])


def test_third_derivatives_and_compiled_hessians():
    swing = lambda scan: lambda a: scan(lambda y, x: (np.sin(a * y) + x, None), a, ROWS[:, 0])[0]
    assert_same(*[tn.grad(tn.grad(tn.grad(swing(scan))))(0.7) for scan in (tn.scan, loop)])
    found = tn.jit(tn.hessian(lambda w: recurrence(tn.scan, w)))(MATRIX)
    assert_same(found, tn.hessian(lambda w: recurrence(loop, w))(MATRIX))


def test_arrays_give_arrays_and_values_give_values():
    body = lambda total, x: (total + x, total)
    total, ys = tn.scan(body, 0, np.arange(4))
    assert (total, type(total), ys.tolist(), ys.dtype) == (6, int, [0, 0, 1, 3], np.int64)
    rate = Value(2.0)
    last, nothing = tn.scan(lambda y, _: (y * rate, None), 1.0, length=3)
    last.backward()
    assert (nothing, last.data, rate.grad) == (None, 8, 12)
    assert isinstance(tn.scan(body, 0.0, Value(ROWS[0], requires_grad=False))[1], Value)


def test_a_python_number_takes_the_dtype_that_it_meets():
    body = lambda total, x: (total + x, total)
    for first in (0, 0.0):
        for dtype in (np.float32, np.float64, np.complex64):
            assert tn.scan(body, first, np.ones(3, dtype))[1].dtype == dtype
    assert tn.scan(lambda c, _: (1, c), np.float32(0), length=2)[1].dtype == np.float32


@pytest.mark.parametrize("wrap", [lambda f: f, tn.jit])
def test_no_turns(wrap):
    run = lambda h: tn.scan(lambda h, x: (h * x, h), h, np.ones((0, 3)))
    assert_same(wrap(run)(START), (START, np.ones((0, 3))))
    assert_same(wrap(tn.grad(lambda h: run(h)[0].sum()))(START), np.ones(3))


def test_nothing_that_the_body_reads_goes_stale_and_nothing_is_compiled_again():
    settings, shift = {"rate": 0.5, "op": np.sin}, START.copy()
    run = lambda scan, y: scan(lambda y, _: (settings["op"](y) * settings["rate"] + shift, None), y, length=4)[0].sum()
    compiled = tn.jit(tn.grad(lambda y: run(tn.scan, y)))
    for call in range(30):
        settings["rate"] += 0.01
        shift[call % 3] += 0.1
        if call == 25:
            assert compiled.compiles == 1
            settings["op"] = np.cos
        assert_same(compiled(START), tn.grad(lambda y: run(loop, y))(START))


def test_the_compiled_code_is_the_same_for_any_length():
    def plan(length):
        step = lambda y, _: (y + 0.01 * np.stack([y[1], -np.sin(y[0])]), y[0])
        compiled = tn.jit(tn.grad(lambda y: tn.scan(step, y, length=length)[1].sum()), trace_once=True)
        compiled(START[:2])
        return compiled.native_kernels

    assert 0 < plan(100) <= plan(10_000) <= plan(100) + 2


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("wrap", [lambda f: f, tn.jit])
def test_what_a_selection_dropped_contributes_zero_across_turns(wrap):
    def diverges_later(scan, a):
        return scan(lambda y, x: (np.sqrt(y * a + x), y), a, np.log(a * np.array([2.0, 3, -1, 1])))[1][:3].sum()

    def dropped_in_the_next_turn(scan, a):
        body = lambda y, x: (np.sqrt(np.where(y > 0, y, 1) * x * a), None)
        return scan(body, a, np.array([1.0, -1, 2]))[0]

    def dropped_constant(scan, a):
        signs = np.array([1.0, -1])
        return scan(lambda y, x: (y + np.where(x > 0, np.sqrt(a * signs), 0).sum(), None), a, np.stack([signs] * 2))[0]

    for program in (diverges_later, dropped_in_the_next_turn, dropped_constant):
        for transform in (tn.grad, lambda f: tn.grad(tn.grad(f))):
            found = wrap(transform(lambda a, program=program: program(tn.scan, a)))(1.5)
            assert_same(found, transform(lambda a, program=program: program(loop, a))(1.5))


@pytest.mark.parametrize("wrap", [lambda f: f, tn.jit, lambda f: tn.jit(f, trace_once=True)])
def test_dropout_and_running_statistics_advance_in_every_turn(wrap):
    def train(scan, wrap):
        tn.seed(0)
        model = nn.Sequential(nn.Layer(3, 3, dtype=float), nn.BatchNorm(3, dtype=float), nn.Dropout(0.5))

        def step(x):
            _, ys = scan(lambda h, _: (model(h),) * 2, x, length=3)
            (ys**2).sum().backward()
            return ys

        step = wrap(step)
        return [step(ROWS) for _ in range(3)], list(model.state_dict().values()), model.parameters()[0].grad

    assert_same(train(tn.scan, wrap), train(loop, lambda f: f), 1e-8)


def test_dropout_in_a_scan_under_vmap():
    drop = nn.Dropout(0.5)
    ys = tn.vmap(lambda x: tn.scan(lambda h, _: (h, drop(h)), x, length=2)[1])(np.ones((2, 50)))
    assert len({row.tobytes() for row in ys.reshape(4, 50)}) == 4


@pytest.mark.parametrize("wrap", [lambda f: f, tn.jit, lambda f: tn.jit(f, trace_once=True)])
def test_a_users_kernel_runs_in_every_turn(wrap):
    calls = []
    counted = tn.Op.elementwise(lambda x: calls.append(0) or x * 0 + len(calls), name="counted")(lambda y, x: 0)
    one = Value(1.0)
    assert set(np.diff(wrap(lambda: tn.scan(lambda c, _: (c, counted(one)), one, length=4)[1])().data)) == {1}


def test_a_bad_index_raises():
    run = lambda table, at: tn.scan(lambda total, i: (total + table[i], None), 0.0, at)[0]
    for wrap in (lambda f: f, tn.jit):
        assert_same(wrap(tn.grad(run))(START, np.array([0, 2, 0])), np.array([2.0, 0, 1]))
        with pytest.raises(IndexError, match="index 3 is out of bounds"):
            wrap(tn.grad(run))(START, np.array([0, 3, 0]))


MISTAKES = [
    (
        lambda c, x: ({"h": c["h"][:2]}, None),
        {},
        r"carry\['h'\] goes in with shape \(3,\) and comes out with shape \(2,\)",
    ),
    (
        lambda c, x: ({"h": c["h"] > 0}, None),
        {},
        r"carry\['h'\] goes in with dtype float64 and comes out with dtype bool",
    ),
    (lambda c, x: (c["h"], None), {}, "nested in the same way"),
    (lambda c, x: ({"h": [x[0], x[1], x[2]]}, None), {}, "np.stack makes one"),
    (lambda c, x: c["h"], {}, r"must return a pair \(carry, y\)"),
    (lambda c, x: (c, "done"), {}, "y is 'done'"),
    (lambda c, x: (c, 1 if x[0] > 0 else 0), {}, "Use np.where for a branch"),
    (lambda c, x: (c, x.sum().backward()), {}, "can't run inside tn.scan"),
    (lambda c, x: (c, x), {"length": 4}, "length is 4 and the length of xs is 5"),
    (lambda c, x: (c, x), {"xs": (ROWS, START)}, r"xs\[0\] is 5 and the length of xs\[1\] is 3"),
    (lambda c, x: (c, x), {"xs": None}, "or else length="),
    (lambda c, x: (c, x), {"xs": None, "length": -1}, "0 or more"),
    (lambda c, x: (c, x), {"xs": [1.0, 2.0]}, r"np.array\(items\)"),
]


@pytest.mark.parametrize(("f", "arguments", "message"), MISTAKES)
def test_mistakes_are_named(f, arguments, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        tn.scan(f, {"h": START}, **{"xs": ROWS, **arguments})


def test_a_value_that_escapes_from_the_body_says_so():
    kept = []
    tn.scan(lambda h, x: (kept.append(h * x) or h, None), START, ROWS)
    with pytest.raises(RuntimeError, match="any one turn of tn.scan"):
        kept[0].item(0)


def test_gradcheck_promotes_what_the_body_captures_and_finds_a_wrong_rule_in_it():
    layer = nn.Layer(3, 3)
    tn.gradcheck(lambda xs: tn.scan(lambda h, x: (np.tanh(layer(h) + x), h), np.zeros(3, np.float32), xs)[1], ROWS)
    wrong = tn.Op.elementwise(lambda x: x**3, name="cube")(lambda y, x: 2 * x * x)
    with pytest.raises(tn.GradientError, match="rule of cube"):
        tn.gradcheck(lambda h: tn.scan(lambda h, x: (np.sin(wrong(h) + x), None), h, ROWS)[0], START)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_graph_with_a_scan_can_be_copied_and_names_nothing_of_the_compiler(clone):
    w = Value(MATRIX)
    loss = nested(tn.scan, w)
    assert b"compiler" not in pickle.dumps(loss)
    loss, w = clone((loss, w))
    loss.backward()
    assert_same(w.grad, tn.grad(lambda w: nested(loop, w))(MATRIX))


@pytest.mark.parametrize("wrap", [lambda f: f, tn.jit])
def test_a_checkpointed_body_has_the_same_gradients(wrap):
    xs = np.linspace(0, 1, 12).reshape(3, 2, 2)

    def gradients(checkpoint):
        def loss(w, xs):
            turn = checkpoint(lambda carry, x: (np.tanh(carry @ w + x), np.sin(x @ w) * carry))
            return tn.scan(turn, np.ones((2, 2)), xs)[1].sum()

        return wrap(tn.grad(loss, (0, 1)))(xs[1], xs)

    for ours, theirs in zip(gradients(tn.checkpoint), gradients(lambda f: f), strict=True):
        np.testing.assert_allclose(ours, theirs)


def test_nested_checkpointed_scans_need_memory_for_the_root_of_their_length():
    field = np.linspace(0, 1, 10_000)

    def peak(turns):
        segment = lambda u, _: tn.scan(lambda u, _: (u + 0.01 * np.sin(u), None), u, length=turns)
        tracemalloc.start()
        tn.grad(lambda u: tn.scan(tn.checkpoint(segment), u, length=turns)[0].sum())(field)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(24) < 3.3 * peak(8) and peak(24) < 24**2 * field.nbytes / 5


def test_an_element_that_no_input_moves_has_the_tangent_zero():
    roots = lambda scan: lambda a: scan(lambda c, _: (np.sqrt(c), c), a, length=3)[1]
    assert_same(*[tn.jacobian(roots(scan))(np.array([0.0, 1.0])) for scan in (tn.scan, loop)])


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.source = np.random.default_rng(0)

    def forward(self, x):
        return x + self.source.normal()


def global_noise():
    return RANDOM.normal()


def adding(draw):
    return lambda x: x + draw()


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x + np.random.normal(),
        lambda x: x + tnp.random.laplace(),
        lambda x: x + random.random(),
        lambda x: x + stats.norm.rvs(),
        lambda x: x + global_noise(),
        adding(np.random.default_rng(0).normal),
        adding(np.random.RandomState(0).randn),
        partial(lambda x, settings: x + settings["rng"].normal(), settings={"rng": np.random.default_rng(0)}),
        Noisy(),
        nn.Sequential(Noisy()),
        tn.checkpoint(Noisy()),
        tn.jit(adding(global_noise)),
    ],
)
def test_a_draw_that_every_turn_would_share_is_refused(step):
    with pytest.raises(RuntimeError, match="pass them as xs, or use nn.random"):
        tn.scan(lambda x, _: (step(x), None), np.zeros(2), length=3)


def test_a_generator_that_the_body_does_not_draw_from_is_no_obstacle():
    def step(x, _, noise=0):
        return x + (RANDOM.normal() if noise else 1), nn.random.normal(())

    total, draws = tn.scan(step, 0.0, length=3)
    assert total == 3 and len(set(draws.tolist())) == 3


def substeps(y, x):
    inner = lambda state, weight: ((np.sin(state[0] * weight + x), state[1] * 1j + x), state[0].sum())
    (y, turned), sums = tn.scan(inner, (y, y[0] + 0j), np.arange(1.0, 5), reverse=True)
    return y + 0.1 * sums[:3] + turned.imag


NATIVE_BODIES = {
    "an inner scan": substeps,
    "running sums and products": lambda y, x: np.cumsum(np.cos(y))[::-1] * x + np.prod(np.tanh(y)),
    "a table": lambda y, x: np.interp(y, np.linspace(-3, 3, 11), np.arange(11.0) ** 0.5) % 1.3 + x // 0.4,
    "a likelihood": lambda y, x: np.cos(y) + 0.1 * our_stats.poisson.logpmf(np.floor(5 * x), np.exp(y)),
}


@pytest.mark.parametrize("name", NATIVE_BODIES)
def test_python_is_not_needed_for_a_body_with(name):
    def loss(start):
        return tn.scan(lambda y, x: (NATIVE_BODIES[name](y, x), y), start, np.linspace(0, 1, 6))[1].sum()

    compiled, start = tn.jit(tn.grad(loss), trace_once=True), np.array([0.3, -0.2, 0.9])
    np.testing.assert_allclose(compiled(start), tn.grad(loss)(start), 1e-10)
    assert "repeat 6 times" in compiled.explain() and "numpy" not in compiled.explain()
