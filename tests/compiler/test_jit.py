"""Decorating a function never changes its results. Calls are repeated, so that the quick paths are tested too."""

import copy
import inspect
import pickle
import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_nn as tn
from tests.compiler.twins import CALLS_TO_SETTLE, DECORATORS, assert_as_eager, state_of
from tinygrad_nn import Value, nn, optim

CALLS = range(CALLS_TO_SETTLE)
GLOBAL_FACTOR = 0


@pytest.fixture(params=DECORATORS)
def jit(request):
    return DECORATORS[request.param]


def constant(data):
    return Value(data, requires_grad=False)


def descent(jit, start=(1.0, 2.0), optimizer=optim.SGD, **settings):
    w = nn.Parameter(start, dtype=np.float64)
    opt = optimizer([w], lr=0.1, **settings)

    @jit
    def step():
        opt.zero_grad()
        loss = (w * w).sum()
        loss.backward()
        opt.step()
        return loss

    return w, opt, step


@pytest.mark.parametrize("place", ["captured", "global", "attribute", "dict"])
def test_a_number_that_changes_is_read_anew_and_compiles_once(place, monkeypatch):
    holder, table, k = nn.Module(), {}, 0
    reads = {"captured": lambda: k, "global": lambda: GLOBAL_FACTOR}
    reads |= {"attribute": lambda: holder.k, "dict": lambda: table["k"]}
    f = tn.jit(lambda x: x * reads[place]())
    for k in range(1, 10):
        holder.k = table["k"] = k
        monkeypatch.setitem(globals(), "GLOBAL_FACTOR", k)
        assert f(constant(5.0)).item() == 5 * k
        assert f.native_kernels > 0
    assert f.compiles <= 1  # none if another test has run the same ops


def test_the_learning_rate_stays_live(jit):
    w, opt, step = descent(jit, 1.0)
    for opt.lr in (0.1, 0.1, 0.01, 0):
        step()
    assert w.data == pytest.approx(0.6272)
    assert step.compiles <= 1


def test_a_schedule_needs_no_recompiling(jit):
    def scenario(decorator):
        w, opt, step = descent(decorator, optimizer=optim.Adam)
        schedule = optim.lr_scheduler.ExponentialLR(opt, 0.9)
        for _ in range(20):
            step()
            schedule.step()
        assert getattr(step, "compiles", 0) <= 1
        return w

    assert_as_eager(scenario, jit)


def test_python_side_effects_happen_on_every_call(capsys):
    def scenario(decorator):
        random, log, dropout = np.random.default_rng(0), [], nn.Dropout(0.5)

        @decorator
        def f(x):
            print(len(log))
            log.append(dropout(x + random.normal(size=8)) * len(log))
            return log[-1].sum()

        return [f(constant(np.ones(8))) for _ in CALLS], log, capsys.readouterr().out

    assert_as_eager(scenario, tn.jit)


def test_arguments_arrive_untouched():
    arguments, seen = (np.ones(2), 1.5, [1], Value(1.0)), []
    tn.jit(lambda *args, self: seen.extend([*args, self]))(*arguments, self=None)
    assert all(got is given for got, given in zip(seen, [*arguments, None], strict=True))


def test_a_branch_on_a_result_follows_the_numbers():
    f = tn.jit(lambda x: x * 2 if (x * x).sum() > 1 else x * 3)
    for x in [2.0] * 6 + [0.5, 2.0, 0.5]:
        assert f(constant(x)).item() == x * (2 if x > 1 else 3)


def test_a_boolean_mask_gives_each_calls_length():
    f = tn.jit(lambda x: (x * 2)[x * 2 > 5] + 1)
    for top in [4] * 6 + [5, 0]:
        data = np.minimum(np.arange(6.0), top)
        assert_array_equal(f(constant(data)).data, (data * 2)[data * 2 > 5] + 1)


def test_a_jitted_function_may_call_another_or_itself(jit):
    inner = jit(lambda x: np.sin(x) * 2)
    outer = jit(lambda x, depth: inner(x) if depth == 0 else outer(x + 1, depth - 1))
    for i in CALLS:
        assert inner(constant(float(i))).item() == pytest.approx(2 * np.sin(i))
        assert outer(constant(float(i)), 2).item() == pytest.approx(2 * np.sin(i + 2))


@pytest.mark.parametrize("data", [np.array([True, False]), np.array([1, 200], np.uint8), np.ones(2, np.float32)])
def test_equal_numbers_of_other_types_are_told_apart(jit, data):
    def scenario(decorator):
        f = decorator(lambda x, k: x + k)
        return [f(constant(data), k) for k in (1, True, 1.0, np.float64(1), np.float32(1), 1) for _ in CALLS]

    assert_as_eager(scenario, jit)


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_the_sign_of_zero_is_kept(jit):
    f = jit(lambda x, zero: x / zero)
    for zero in [0.0] * 6 + [-0.0, 0.0]:
        assert f(constant(1.0), zero).item() == np.copysign(np.inf, zero)


def test_axes_exponents_and_slices_that_change_are_followed(jit):
    def scenario(decorator):
        f = decorator(lambda x, axis, power, start: ((x * 2)[start : start + 2] ** power).sum(axis))
        x = constant(np.arange(1.0, 7).reshape(3, 2))
        return [f(x, *kind) for kind in [(0, 2, 0), (1, 2, 0), (1, 3, 0), (1, 3, 1), (1, 0.5, 1)] for _ in CALLS]

    assert_as_eager(scenario, jit)


def test_kept_results_are_never_overwritten(jit):
    f = jit(lambda x: (x * 2, (x + 1)[1:], x.sum()))
    kept = [f(constant(np.full(3, float(i)))) for i in range(12)]
    assert [[part.tolist() for part in parts] for parts in kept] == [
        [[2 * i] * 3, [i + 1] * 2, 3 * i] for i in range(12)
    ]


@pytest.mark.parametrize(
    "take",
    [
        lambda w: w.data,
        lambda w: w.grad,
        lambda w: w.detach(),
        lambda w: w.detach()[:1],
        lambda w: w.detach().reshape(1, 2).T,
        lambda w: w * 1,
        lambda w: tn.jit(lambda: w.detach())(),
        lambda w: tn.jit(lambda: w.detach(), trace_once=True)(),
        lambda w: tn.jit(lambda: w.copy(), trace_once=True)(),
        lambda w: Value(w, requires_grad=False),
        nn.Parameter,
        copy.copy,
        copy.deepcopy,
    ],
)
def test_what_was_taken_from_a_parameter_survives_later_steps(jit, take):
    def scenario(decorator):
        w, _, step = descent(decorator)
        taken = []
        for _ in range(3):
            for _ in CALLS:
                step()
            taken.append(take(w))
        step()
        return taken, w

    assert_as_eager(scenario, jit)


@pytest.mark.parametrize("settings", [{"momentum": 0.9}, {"optimizer": optim.Adam}, {"optimizer": optim.RMSprop}])
def test_eager_and_jitted_steps_share_an_optimizer_but_no_buffer(jit, settings):
    def scenario(decorator):
        w, opt, step = descent(decorator, **settings)
        seen = []
        for _ in range(2):
            opt.zero_grad()
            square = w * w
            square.sum().backward()
            seen += [w.grad, square]
            opt.step()
            seen += [opt.state_dict()["state"], *[step() for _ in CALLS]]
        return seen, w

    assert_as_eager(scenario, jit)


def test_the_same_operand_twice_and_then_two_operands(jit):
    def scenario(decorator):
        @decorator
        def f(a, b):
            (a * b * b).sum().backward()

        a, b, seen = Value([1.0, 2.0]), Value([3.0, 4.0]), []
        for pair in [(a, a), (a, b), (b, a), (b, b)]:
            for _ in CALLS:
                a.zero_grad(), b.zero_grad()
                f(*pair)
                seen.append([a.node.grad, b.node.grad])
        return seen

    assert_as_eager(scenario, jit)


def test_the_same_array_twice_and_then_two_arrays(jit):
    w, a, b = constant(1.0), np.array([1.0, 2.0]), np.array([5.0, 7.0])
    f = jit(lambda a, b: w * a - w * b)
    for first, second in [(a, a)] * 6 + [(a, b), (b, a)]:
        assert_array_equal(f(first, second).data, first - second)


def test_an_argument_that_was_also_captured_may_become_another_value(jit):
    w = constant([1.0, 2.0])
    distance = jit(lambda other: other - w)
    for _ in CALLS:
        assert distance(w).tolist() == [0, 0]
    assert distance(constant([5.0, 5.0])).tolist() == [4, 3]


def test_a_captured_parameter_may_become_the_argument(jit):
    def scenario(decorator):
        w, opt, _ = descent(decorator)

        @decorator
        def step(other):
            opt.zero_grad()
            (w * other).sum().backward()
            opt.step()
            return other * 1

        return [step(other) for other in [Value([3.0, 4.0])] * 6 + [w, w, w[::-1]]], w

    assert_as_eager(scenario, jit)


def test_a_buffer_refilled_inside_is_read_as_it_was(jit):
    w, buffer = constant([1.0, 1.0]), np.zeros(2)

    @jit
    def f():
        total = 0
        for i in range(3):
            buffer[:] = i
            total = total + w * buffer
        return total

    assert [f().tolist() for _ in CALLS] == [[3, 3]] * len(CALLS)


def test_writing_to_an_array_argument_reaches_the_caller(jit):
    def scenario(decorator):
        @decorator
        def f(x, total):
            total += x
            x[0] = 0
            return constant(2.0) * x

        total, x = np.zeros(2), [np.array([1.0, i]) for i in CALLS]
        return [f(each, total) for each in x], total, x

    assert_as_eager(scenario, jit)


def test_writing_to_a_value_argument_or_its_view_reaches_the_caller(jit):
    def scenario(decorator):
        @decorator
        def add(total, x):
            total += x

        whole, other = constant(np.zeros((2, 2))), constant(np.zeros(2))
        for target in (other, whole[0], other, whole.T[1]):
            for i in CALLS:
                add(target, np.array([1.0, i]))
        return whole, other

    assert_as_eager(scenario, jit)


def test_a_method_keeps_its_instances_apart(jit):
    def scenario(decorator):
        class Learner:
            def __init__(self, start):
                self.w = nn.Parameter([start], dtype=np.float64)
                self.opt = optim.Adam([self.w], 0.1)

            @decorator
            def step(self):
                self.opt.zero_grad()
                (self.w**2).sum().backward()
                self.opt.step()

        first, second = Learner(1.0), Learner(-5.0)
        for learner in [first] * 6 + [second] * 7 + [first, second] * 4:
            learner.step()
        return first.w, second.w

    assert_as_eager(scenario, jit)


def test_backward_through_a_jitted_models_output(jit):
    def scenario(decorator):
        model, random = nn.MLP(3, [4, 2], activation="tanh", dtype=np.float64), np.random.default_rng(0)
        forward, x = decorator(model), np.empty((5, 3))
        outputs = []
        for _ in CALLS:
            x[...] = random.normal(size=x.shape)
            outputs.append(forward(x))
        model.layers[0].weight.data *= 0
        (sum(outputs) ** 2).sum().backward()
        return [p.grad for p in model.parameters()], outputs[0].grad

    assert_as_eager(scenario, jit)


def test_a_chain_of_jitted_calls_can_be_differentiated_twice(jit):
    def scenario(decorator):
        cell = decorator(lambda h, w: np.tanh(h * w + 0.1))

        def unrolled(w):
            h = w
            for _ in CALLS:
                h = cell(h, w)
            return h.sum()

        w = np.array([0.5, 1.5])
        return tn.grad(unrolled)(w), tn.hessian(unrolled)(w)

    assert_as_eager(scenario, jit)


@pytest.mark.parametrize("record", [lambda f: f, *DECORATORS.values()], ids=["eager", *DECORATORS])
def test_a_graph_from_before_a_jitted_update_keeps_the_old_weights(jit, record):
    w, _, step = descent(jit)
    for _ in CALLS:
        step()
    before, earlier = np.array(w.tolist()), record(lambda: ((w * w) * w).sum())()
    for _ in CALLS:
        step()
    w.zero_grad()
    earlier.backward()
    assert_allclose(w.grad, 3 * before**2)


def test_the_graph_of_a_call_that_stepped_is_refused(jit):
    _, _, step = descent(jit)
    for _ in CALLS:
        loss = step()
        with pytest.raises(RuntimeError, match="stepped an optimizer"):
            loss.backward()
        with pytest.raises(RuntimeError, match="stepped an optimizer"):
            tn.jit(lambda loss: (loss * 2).backward())(loss)
        assert (loss.detach() * 2).item() == 2 * loss.item()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_results_can_be_pickled_and_copied(jit, clone):
    w, _, step = descent(jit)
    assert clone(step()).item() == 5
    twin, result = clone((w, jit(lambda: nn.softplus(w * 0).sum() + (w * w).sum())()))
    twin.zero_grad()
    result.backward()
    assert_allclose(twin.grad, 2 * w.data)


def test_a_returned_intermediate_has_its_gradient(jit):
    x = Value([1.0, 2.0])

    @jit
    def f():
        h = x * 3
        loss = (h * h).sum()
        loss.backward()
        return h, loss

    for i in CALLS:
        h, loss = f()
        assert (h.grad.tolist(), loss.grad) == ([6, 12], 1)
        assert x.grad.tolist() == [18 * (i + 1), 36 * (i + 1)]


def test_what_was_not_kept_is_recomputed_for_whoever_walks_the_graph():
    x = Value([1.0, 2.0])

    @tn.jit
    def f():
        loss = ((x * 3) ** 2).sum()
        loss.backward()
        return loss

    loss = f()
    x.data = [0.0, 0.0]
    tripled = loss.node.inputs[0].inputs[0]
    assert (tripled.data.tolist(), tripled.grad.tolist()) == ([3, 6], [6, 12])


def test_a_label_belongs_to_the_call_that_gave_it():
    x, kept = constant([1.0, 2.0]), []

    @tn.jit
    def f(label, keeps):
        h = x * 2
        if label:
            h.label = label
        kept.extend([h] * keeps)
        return h.sum()

    for _ in CALLS:
        f("old", keeps=0)
    f(None, keeps=1)
    assert kept[0].label is None


def test_no_grad_around_or_inside_the_call_is_obeyed(jit):
    w = Value([1.0, 2.0])
    f = jit(lambda: (w * 2, tn.no_grad(lambda: w * 3)()))
    for _ in range(2):
        with tn.no_grad():
            assert not any(result.requires_grad for _ in CALLS for result in f())
        assert [result.requires_grad for result in f()] == [True, False]


@pytest.mark.parametrize("order", [1, -1])
def test_a_plain_copy_and_a_transforms_copy_are_told_apart(jit, order):
    x = constant(np.arange(1.0, 14 + order))  # a shape of its own for each order
    plain, gradient = jit(lambda x: (x.copy() ** 2).sum()), jit(tn.grad(lambda x: (x**2).sum()))
    checks = [
        lambda: assert_array_equal(plain(x).requires_grad, False),
        lambda: assert_allclose(gradient(x).data, 2 * x.data),
    ]
    for check in checks[::order]:
        check()


def test_a_leaf_made_inside_gets_each_calls_gradient(jit):
    def scenario(decorator):
        @decorator
        def f(data):
            x = Value(data)
            (x**3).sum().backward()
            return x

        return [x.grad for x in [f(np.array([1.0, i])) for i in CALLS]]

    assert_as_eager(scenario, jit)


def test_a_hand_written_update_works():
    def scenario(decorator):
        w, b = Value([1.0, 2.0]), Value(0.5)

        @decorator
        def step():
            loss = ((w + b) ** 2).sum()
            loss.backward()
            for p in (w, b):
                p.data -= 0.1 * p.grad
                p.grad = 0
            return loss

        return [step() for _ in CALLS], w, b

    assert_as_eager(scenario, tn.jit)


def test_a_training_loop_inside_the_function(jit):
    def scenario(decorator):
        w, opt, step = descent(lambda f: f, optimizer=optim.Adam)
        epoch = decorator(lambda: [step() for _ in range(5)])
        return [epoch() for _ in CALLS], w, opt.state_dict()["state"]

    assert_as_eager(scenario, jit)


def test_an_average_of_the_weights_follows_each_step(jit):
    def scenario(decorator):
        w, _, step = descent(lambda f: f)
        average = constant([0.0, 0.0])

        @decorator
        def step_and_average():
            step()
            with tn.no_grad():
                average[...] = 0.5 * average + 0.5 * w

        for _ in CALLS:
            step_and_average()
        return average, w

    assert_as_eager(scenario, jit)


def test_two_optimizers_in_one_call(jit):
    def scenario(decorator):
        forger, critic = (nn.Layer(2, 2, activation="tanh", dtype=np.float64) for _ in range(2))
        opts = [optim.Adam(layer.parameters(), 0.1) for layer in (forger, critic)]

        @decorator
        def step(z):
            fake = forger(z)
            for opt, loss in [(opts[1], lambda: critic(fake.detach()).mean()), (opts[0], lambda: -critic(fake).mean())]:
                opt.zero_grad()
                loss().backward()
                opt.step()

        for i in CALLS:
            step(np.array([[1.0, i], [-1, 0.5]]))
        return state_of(forger, opts[0]), state_of(critic, opts[1])

    assert_as_eager(scenario, jit)


def test_the_rule_of_a_users_ufunc_reads_its_variables_on_every_call():
    slope, x = [1.0], Value([1.0, 2.0])
    own = tn.Op.elementwise(np.positive, name="own")(lambda y, x: slope[0])
    f = tn.jit(lambda: own(x * 1).sum().backward())
    for slope[0] in [1.0] * 6 + [2.0]:
        x.zero_grad(), f()
        assert x.grad.tolist() == [slope[0]] * 2


def test_a_users_op_reads_its_variables_when_it_is_called():
    def scenario(decorator):
        k = [1.0]
        scaled = tn.Op.elementwise(lambda x: x * k[0], name="scaled")(lambda y, x: k[0])

        @decorator
        def f(x):
            y = scaled(x).sum()
            y.backward()
            return y

        seen = []
        for k[0] in [1.0] * 6 + [2.0, 3.0]:
            x = Value([1.0, 2.0])
            seen += [f(x), x.grad]
        return seen

    assert_as_eager(scenario, tn.jit)


@pytest.mark.parametrize(
    "mistake", [lambda x: x + np.ones(4), lambda x: x @ np.ones((2, 2)), lambda x: x[3], lambda x: x[np.array([0, 3])]]
)
def test_a_mistake_raises_from_the_users_line(jit, mistake):
    with pytest.raises((ValueError, IndexError)) as caught:
        jit(lambda x: mistake(x * 2))(Value(np.ones(3)))
    assert mistake.__code__ in [frame.f_code for frame, _ in traceback.walk_tb(caught.tb)]


def test_a_computed_index_out_of_range_raises_and_steps_nothing(jit):
    w = nn.Parameter([1.0, 2.0], dtype=np.float64)
    opt = optim.SGD([w], 0.125)

    @jit
    def step(index):
        opt.zero_grad()
        w[index + 1].sum().backward()
        opt.step()

    for _ in range(8):
        step(constant(np.array([0])))
    with pytest.raises(IndexError):
        step(constant(np.array([1])))
    assert w.tolist() == [1, 1]
    step(constant(np.array([-1])))
    assert w.tolist() == [0.875, 1]


def test_what_came_before_an_exception_has_run(jit):
    w, _, step = descent(lambda f: f)
    kept = []

    @jit
    def failing():
        kept.append(step())
        raise KeyError("mine")

    for i in CALLS:
        with pytest.raises(KeyError, match="mine"):
            failing()
        assert_allclose(w.tolist(), np.array([1, 2]) * 0.8 ** (i + 1))
        assert kept[-1].item() == pytest.approx(5 * 0.64**i)


def test_an_op_without_native_code_runs_as_a_numpy_step(jit):
    def scenario(decorator):
        a = Value([[2.0, 1.0], [0.5, 3.0]])
        f = decorator(lambda b: np.sum(np.sort(np.linalg.solve(a * 2, b)) ** 2).backward())
        for i in CALLS:
            f(np.array([3.0, i]))
        return a.grad

    assert_as_eager(scenario, jit)


def test_the_decorated_function_keeps_its_name_and_can_be_pickled(jit):
    f = jit(constant)
    assert (f.__name__, inspect.signature(f)) == ("constant", inspect.signature(constant))
    assert pickle.loads(pickle.dumps(jit(np.tanh)))(Value(0.0)).item() == 0


def test_options_by_position_are_refused():
    with pytest.raises(TypeError, match="trace_once=True"):
        tn.jit(True)


def test_explain_says_why_it_recompiled(jit, capsys):
    f = jit(lambda x: np.tanh(x * 3.25 - x).sum())
    assert "Nothing has been recorded" in f.explain()
    f(constant(np.ones(1021)))
    f(constant(np.ones(1031)))
    text = f.explain()
    assert all(part in text for part in ["Compiled 2 times", "1031", "1021", "tanh"])
    assert text in capsys.readouterr().out


@pytest.mark.parametrize("logged_calls", range(1, 7))
def test_logging_that_stops_changes_nothing(logged_calls):
    def scenario(decorator):
        w, opt, _ = descent(decorator)

        @decorator
        def step(logs):
            loss = (w * w).sum()
            loss.backward()
            opt.step()
            number = loss.item() if logs else None
            opt.zero_grad()
            return loss, number

        return [step(i < logged_calls) for i in range(logged_calls + 4)], w

    assert_as_eager(scenario, tn.jit)


@pytest.mark.parametrize("is_recording", [True, False])
def test_saturated_probabilities_remember_their_logits(jit, is_recording):
    z = Value([[0.0, 800.0]])
    for activation, loss, target, expected in [
        (nn.softmax, nn.categorical_cross_entropy, [[1.0, 0.0]], 800),
        (nn.sigmoid, nn.binary_cross_entropy, [[0.0, 0.0]], (800 + np.log(2)) / 2),
    ]:
        predict = lambda z, activation=activation: activation(z * 1)
        f = jit(predict if is_recording else tn.no_grad(predict))
        assert [loss(f(z), target).item() for _ in CALLS] == pytest.approx([expected] * len(CALLS))


def test_a_result_of_a_stepping_call_can_be_edited_and_used_again(jit):
    def scenario(decorator):
        w, opt, _ = descent(decorator)

        @decorator
        def step(hidden):
            opt.zero_grad()
            hidden = np.tanh(hidden.detach() + w)
            hidden.sum().backward()
            opt.step()
            return hidden, hidden.detach()

        hidden, seen = constant([0.0, 0.0]), []
        for i in range(14):
            seen.append(step(hidden))
            hidden = seen[-1][i // 7]
            hidden.data[0] = 0.5
        return seen, w

    assert_as_eager(scenario, jit)


def test_results_that_are_one_value_stay_one_and_the_rest_stay_apart(jit):
    def scenario(decorator):
        @decorator
        def f(x):
            y = x * 2
            return y, y, x * 2, x, x.copy()

        seen = []
        for _ in CALLS:
            x = constant([1.0, 2.0])
            seen.append(results := f(x))
            results[0][0], x[0] = 7, 9
        return seen

    assert_as_eager(scenario, jit)


def test_a_returned_view_follows_its_base(jit):
    def scenario(decorator):
        x, f = constant([1.0, 2.0]), decorator(lambda x: x[:1])
        views = [f(x) for _ in CALLS]
        x[0] = 5
        return views

    assert_as_eager(scenario, jit)


def test_a_label_or_a_cleared_intermediate_is_as_eagerly(jit):
    def scenario(decorator):
        x = Value([1.0, 2.0])

        @decorator
        def f():
            h = x * 3
            h.label = "h"
            h.sum().backward()
            x.zero_grad()
            (h * h).sum().backward()
            return h

        return [(h.label, h.grad, x.node.grad) for h in (f() for _ in CALLS)]

    assert_as_eager(scenario, jit)


def test_lbfgs_calls_a_jitted_closure(jit):
    def scenario(decorator):
        w = nn.Parameter([-1.0, 1.0], dtype=np.float64)
        opt = optim.LBFGS([w], max_iter=8)

        @decorator
        def closure():
            opt.zero_grad()
            loss = (1 - w[0]) ** 2 + (w[1] - w[0] ** 2) ** 2
            loss.backward()
            return loss

        opt.step(closure)
        return w

    assert_as_eager(scenario, jit, 1e-6)


def test_a_frozen_parameter_keeps_the_gradient_that_it_had(jit):
    def scenario(decorator):
        a, b = nn.Parameter([1.0], dtype=np.float64), nn.Parameter([2.0], dtype=np.float64)
        opt = optim.SGD([a, b], 0.01, momentum=0.5)

        @decorator
        def step():
            (a * b).sum().backward()
            opt.step()

        for a.requires_grad in [True] * 5 + [False] * 5 + [True]:
            step()
        return a, b, a.grad, b.grad

    assert_as_eager(scenario, jit)


def test_a_running_total_does_not_keep_a_step_from_being_compiled():
    w, total = nn.Parameter(np.ones(3)), [0]
    opt = optim.SGD([w], lr=0.1)

    @tn.jit
    def step():
        opt.zero_grad()
        (loss := (w * w).sum()).backward()
        opt.step()
        total[0] = total[0] + loss

    step(), step(), step()
    assert step.native_kernels > 0 and total[0].item() == pytest.approx(3 * (1 + 0.64 + 0.64**2))
