"""`trace_once` skips the Python where that is safe, and otherwise raises or runs it. It never goes stale in silence."""

import collections
import dataclasses
import re
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_nn as tn
from tests.compiler.twins import DECORATORS, assert_as_eager, state_of
from tinygrad_nn import Value, nn, optim

once = DECORATORS["trace_once"]
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Box:
    content: object


def test_the_python_runs_once_for_each_kind_of_arguments():
    calls = []

    @once
    def f(x, scale, *, mode):
        calls.append(mode)
        return x * scale if mode == "times" else x + scale

    for i in range(4):
        assert_array_equal(f(np.full(2, i), i + 0.5, mode="times"), [i * (i + 0.5)] * 2)
        assert_array_equal(f(np.full(2, i), i + 0.5, mode="plus"), [2 * i + 0.5] * 2)
    assert calls == ["times", "plus"]
    assert f.native_kernels > 0


FUNCTIONS = {
    "scaled image": lambda x, k: x.astype(np.uint8) / 255,
    "array": lambda x, k: np.tanh(x) * k,
    "NumPy scalar": lambda x, k: x.sum(),
    "float": lambda x, k: k * 2 + 1,
    "NumPy of a float": lambda x, k: np.exp(k),
    "abs of a float": lambda x, k: abs(k),
    "integers": lambda x, k: x.argmax(axis=1),
    "booleans": lambda x, k: x > k,
    "its arguments": lambda x, k: (x, k),
    "a view": lambda x, k: x.T[1:],
    "constants": lambda x, k: (None, "text", 3, np.ones(2)),
    "containers": lambda x, k: {"pair": Pair(x + 1, [x * 2]), "k": k},
    "a Value": lambda x, k: Value(x, requires_grad=False) * k,
    "a Value with a graph": lambda x, k: Value(x) * k,
    "a gradient": lambda x, k: tn.value_and_grad(lambda x: (x * x).sum() * k)(x),
    "an activation": lambda x, k: nn.softmax(x),
    "a loss": lambda x, k: nn.mse(x, x * k),
    "filled in": lambda x, k: np.concatenate([np.zeros_like(x), x]),
    "float32 beside a float": lambda x, k: np.where(x > 1, x * (1 - k), k),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_have_the_types_and_numbers_of_the_plain_function(name):
    def scenario(decorator):
        f, random = decorator(FUNCTIONS[name]), np.random.default_rng(0)
        results = [f(random.uniform(0, 9, (2, 3)).astype(np.float32), i + 0.5) for i in range(3)]
        return results, [type(result) for result in results]

    assert_as_eager(scenario, once, 1e-5)


def test_a_returned_array_is_the_callers_to_change():
    f = once(lambda x: (x * 2, x * 2, np.ones(2), x + 0))
    for _ in range(3):
        x = np.ones(2)
        results = f(x)
        assert [result.tolist() for result in results] == [[2, 2], [2, 2], [1, 1], [1, 1]]
        for result in results:
            assert result[0] != -1
            result[...] = -1
        assert x.tolist() == [1, 1]


def test_a_returned_array_shares_nothing_with_a_returned_value():
    @once
    def f(x):
        doubled = x * 2
        return doubled, Value(doubled, requires_grad=False)

    array, value = f(np.ones(2))
    array[...] = 0
    assert value.tolist() == [2, 2]


NEEDS = {
    "item": lambda w, x: (w * x).sum().item(),
    "data": lambda w, x: w.data,
    "grad": lambda w, x: w.grad,
    "if": lambda w, x: 1 if x.sum() > 0 else 2,
    "mask": lambda w, x: w[x > 0],
    "format": lambda w, x: f"{x.sum():.2f}",
    "print": lambda w, x: print(w),
    "asarray": lambda w, x: np.asarray(x),
    "int": lambda w, x: int(x[0]),
    "node": lambda w, x: w.node.data,
    "freeze": lambda w, x: setattr(w, "requires_grad", False),
    "set grad": lambda w, x: setattr(w, "grad", [1.0, 2.0]),
}


@pytest.mark.parametrize("name", NEEDS)
def test_needing_a_number_raises_and_names_the_line(name):
    w, need = Value([1.0, 2.0]), NEEDS[name]
    line = re.escape(f"line {need.__code__.co_firstlineno} of {__file__}")
    with pytest.raises(RuntimeError, match=line):
        once(lambda x: need(w, x))(np.ones(2))
    assert (w * 2).tolist() == [2, 4]


def test_data_that_was_lent_out_earlier_is_no_way_round():
    w = Value([1.0, 2.0])
    lent = w.data
    with pytest.raises(RuntimeError, match="trace_once"):
        once(lambda: w.data * 2)()
    f = once(lambda: w * 2)
    for lent[0] in (3.0, 4.0, 5.0):
        assert f().tolist() == [2 * lent[0], 4]


def appends(state, x):
    state.log.append(state.w * x)


def rebinds_an_attribute(state, x):
    state.total = state.total + x


def rebinds_and_returns(state, x):
    state.total = state.total + x
    return state.total


def rebinds_a_scalar(state, x):
    state.count += x.sum()
    return state.count


def swaps_two_values(state, x):
    state.total[...], state.other[...] = state.other + x, state.total * 2


def keeps_a_graph(state, x):
    state.total += state.w * x


def returns_an_object(state, x):
    return Box(state.w * x)


def builds_its_state_once(state, x):
    if not hasattr(state, "lazy"):
        state.lazy = Value(np.zeros(2), requires_grad=False)
    state.lazy += x
    return state.lazy * 1


def differentiates_an_outer_graph(state, x):
    (state.square * x).sum().backward()


def reads_a_view(state, x):
    state.total += x
    return state.head * 2


def writes_through_a_view(state, x):
    state.head += x[1:]


def resets_from_an_array(state, x):
    y = state.total + x
    state.total.data = np.ones(2)
    return y


def stores_its_argument(state, x):
    earlier = state.other * 1
    state.other.data = x
    return earlier


@pytest.mark.parametrize(
    "function",
    [appends, rebinds_an_attribute, rebinds_and_returns, rebinds_a_scalar, swaps_two_values, keeps_a_graph]
    + [returns_an_object, builds_its_state_once, differentiates_an_outer_graph, reads_a_view, writes_through_a_view]
    + [resets_from_an_array, stores_its_argument],
)
def test_state_in_values_stays_live(function):
    def scenario(decorator):
        state = types.SimpleNamespace(log=[], w=Value([1.0, 2.0]), count=Value(0.0, requires_grad=False))
        state.total, state.other = (Value([0.0, i], requires_grad=False) for i in (1, 2))
        state.square, state.head = state.w * state.w, state.total[:1]
        f, seen = decorator(lambda x: function(state, x)), []
        for i in range(5):
            result = f(np.array([1.0, i]))
            seen.append(getattr(result, "content", result))
        return seen, vars(state), state.w.grad

    assert_as_eager(scenario, once)


def test_a_hidden_state_that_is_carried_in_an_attribute_stays_live():
    def scenario(decorator):
        state = types.SimpleNamespace(h=Value([0.0], requires_grad=False))
        start = state.h

        @decorator
        def advance(x):
            state.h = state.h * 0.5 + x
            return state.h

        return [advance(np.ones(1)) for _ in range(4)], start

    assert_as_eager(scenario, once)


@pytest.mark.parametrize("wrap", [Box, lambda x: types.SimpleNamespace(content=x)])
def test_an_array_inside_an_unhashable_argument_is_read_on_every_call(wrap):
    w = Value(2.0)
    f = once(lambda box: w * box.content)
    assert [f(wrap(np.array([i]))).tolist() for i in range(3)] == [[0], [2], [4]]
    assert "runs on every call" in f.explain()


def test_a_data_frame_is_read_on_every_call():
    pandas = pytest.importorskip("pandas")
    w = Value(2.0)
    f = once(lambda table: (w * table).sum())
    assert [f(pandas.DataFrame({"a": [i, 1.0]})).item() for i in range(3)] == [2, 4, 6]


CHANGES = {
    "a layer": lambda model: model.layers.__setitem__(1, nn.Layer(4, 2, dtype=np.float64)),
    "a parameter": lambda model: setattr(model.layers[1], "bias", nn.Parameter([5.0, 6.0], dtype=np.float64)),
    "an activation": lambda model: setattr(model.layers[0], "activation", "sigmoid"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_replacing_a_part_of_the_model_is_noticed(name):
    def scenario(decorator):
        model, x = nn.MLP(3, [4, 2], dtype=np.float64), np.ones((2, 3))
        f = decorator(lambda x: model(x))
        before = [f(x) for _ in range(2)]
        CHANGES[name](model)
        return before, f(x)

    assert_as_eager(scenario, once)


def test_dropout_its_rate_the_seed_and_eval_stay_live():
    def scenario(decorator):
        dropout, x, seen = nn.Dropout(0.5), np.ones(32), []
        f = decorator(lambda x: dropout(x))
        for change in (lambda: None, lambda: tn.seed(0), lambda: setattr(dropout, "p", 0.1), dropout.eval):
            change()
            seen += [f(x), f(x)]
        return seen

    assert_as_eager(scenario, once)


def test_switching_modes_inside_the_function_is_repeated():
    def scenario(decorator):
        dropout, seen = nn.Dropout(0.5), []

        @decorator
        def evaluate(x):
            dropout.eval()
            return dropout(x)

        for _ in range(3):
            dropout.train()
            seen += [evaluate(np.ones(8)), dropout.training]
        return seen

    assert_as_eager(scenario, once)


def test_a_rate_that_is_an_argument_is_traced():
    def scenario(decorator):
        model = nn.Layer(2, 1, dtype=np.float64)
        opt = optim.SGD(model.parameters(), 0.1)

        @decorator
        def step(x, lr):
            opt.lr = lr
            opt.zero_grad()
            (model(x) ** 2).sum().backward()
            opt.step()

        for lr in (0.1, 0.05, 0.0, 0.01):
            step(np.ones((1, 2)), lr)
        return state_of(model, opt), float(opt.lr)

    assert_as_eager(scenario, once)


def test_a_schedule_that_is_stepped_inside_goes_on_or_is_refused():
    w = nn.Parameter(1.0)
    opt = optim.SGD([w], 1.0)
    schedule = optim.lr_scheduler.ExponentialLR(opt, 0.5)
    advance = once(lambda: schedule.step())
    try:
        for _ in range(3):
            advance()
    except RuntimeError as error:
        assert "trace_once" in str(error)
    else:
        assert float(opt.lr) == 0.125


def test_a_value_argument_may_change_its_shape_dtype_and_need_for_a_gradient():
    def scenario(decorator):
        f = decorator(lambda x: (x * x).sum())
        kinds = [{}, {"requires_grad": False}, {"dtype": np.float32}]
        return [f(Value(np.arange(1.0, n), **kind)) for _ in range(2) for n in (3, 4) for kind in kinds]

    assert_as_eager(scenario, once)


@pytest.mark.parametrize(("setting", "new"), [("momentum", 0.9), ("momentum", None), ("eps", 0.5)])
def test_a_modules_settings_stay_live(setting, new):
    def scenario(decorator):
        norm, x = nn.BatchNorm(1, dtype=np.float64), np.array([[1.0], [4.0]])
        f = decorator(lambda x: norm(x))
        f(x), f(x)
        setattr(norm, setting, new)
        return [f(x) for _ in range(3)], norm.state_dict()

    assert_as_eager(scenario, once)


def test_a_function_that_evaluates_and_switches_back_to_training():
    def scenario(decorator):
        dropout = nn.Dropout(0.5)

        @decorator
        def evaluate(x):
            y = dropout.eval()(x) * 2
            dropout.train()
            return y

        return [(evaluate(np.ones(8)), dropout.training) for _ in range(3)]

    assert_as_eager(scenario, once)


def test_a_function_that_changes_a_setting_after_using_it():
    def scenario(decorator):
        dropout = nn.Dropout(0.5)

        @decorator
        def f(x):
            y = dropout(x)
            dropout.p = 0.25
            return y

        return [f(np.ones(8)) for _ in range(3)]

    assert_as_eager(scenario, once)


def test_weights_that_are_reset_inside_start_afresh_on_every_call():
    def scenario(decorator):
        w = nn.Parameter([0.0, 0.0])
        opt = optim.SGD([w], 0.25)

        @decorator
        def adapt(target):
            w.data = np.ones(2)
            opt.zero_grad()
            ((w - target) ** 2).sum().backward()
            opt.step()
            return w.detach()

        return [adapt(np.full(2, 3.0)) for _ in range(4)]

    assert_as_eager(scenario, once)


@pytest.mark.parametrize("start", [0.0, [0.0, 0.0]])
def test_an_optimizer_that_is_made_inside_starts_afresh_on_every_call(start):
    def scenario(decorator):
        outer = nn.Parameter(start)

        @decorator
        def solve(target, is_inner):
            w = nn.Parameter(start) if is_inner else outer
            opt = optim.SGD([w], 0.25, momentum=0.5)
            for _ in range(2):
                opt.zero_grad()
                ((w - target) ** 2).sum().backward()
                opt.step()
            return w.detach()

        return [solve(np.full(2, 3.0), is_inner) for is_inner in (True, False) for _ in range(4)]

    assert_as_eager(scenario, once, 1e-6)


def test_a_leaf_that_is_made_inside_starts_without_a_gradient_on_every_call():
    def scenario(decorator):
        @decorator
        def gradient_norm(x):
            w = Value([1.0, 2.0])
            (w * x).sum().backward()
            return optim.clip_grad_norm([w], 100.0)

        return [gradient_norm(np.array([3.0, 4.0])) for _ in range(3)]

    assert_as_eager(scenario, once)


def test_a_write_to_an_array_that_was_passed_twice_shows_in_both():
    def f(x, y):
        x *= 2
        return Value(1.0) * y

    assert once(f)(a := np.ones(2), a).tolist() == [2, 2]


def test_a_function_that_returns_a_view_is_replayed():
    layer, calls = nn.Layer(2, 2), []
    f = once(lambda x: calls.append(1) or layer(x)[0])
    assert [f(np.full((1, 2), i, np.float32)).shape for i in range(4)] == [(2,)] * 4 and len(calls) == 1
