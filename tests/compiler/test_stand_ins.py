"""`trace_once` hands a function stand-ins for its arguments. The caller must not be able to tell."""

import signal

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.compiler.twins import DECORATORS
from tinygrad_nn import Value, nn, optim

once = DECORATORS["trace_once"]


def test_a_dict_of_parameters_is_updated_in_place():
    @once
    def step(params):
        params["w"] = params["w"] - 0.1 * tn.grad(lambda p: (p["w"] ** 2).sum())(params)["w"]

    params = {"w": np.ones(2)}
    step(params), step(params)
    assert params["w"] == pytest.approx([0.64, 0.64])
    assert "changes a list or a dict" in step.explain()


def test_a_list_is_appended_to_once_for_each_step():
    w, losses = nn.Parameter(np.ones(1)), []
    opt = optim.SGD([w], lr=0.1)

    @once
    def step(log):
        opt.zero_grad()
        (loss := (w * w).sum()).backward()
        opt.step()
        log.append(loss)

    step(losses), step(losses)
    assert [loss.item() for loss in losses] == pytest.approx([1, 0.64])


def test_a_change_that_can_be_neither_passed_on_nor_taken_back_raises():
    w = nn.Parameter(np.ones(1))
    older = w * 2

    with pytest.raises(RuntimeError, match="changes a list or a dict.*plain tn.jit"):
        once(lambda log: (older.sum().backward(), log.append(1)))([])


def test_an_attribute_of_an_argument_is_read_anew():
    class State:
        w = None

    state, double = State(), once(lambda state: state.w * 2)
    for w in 1.0, 2.0:
        state.w = Value(w)
        assert double(state).item() == 2 * w


def test_an_argument_that_the_optimizer_steps():
    y = Value([1.0, 2.0])
    opt = optim.SGD([y], lr=0.1)

    @once
    def step(v):
        opt.zero_grad()
        (v * v).sum().backward()
        opt.step()
        return (v * v).sum()

    assert [step(y).item() for _ in range(3)] == pytest.approx([5 * 0.64**n for n in (1, 2, 3)])


@pytest.mark.parametrize("earlier_calls", [0, 2])
def test_an_argument_that_is_written_to_and_also_captured(earlier_calls):
    y = Value([1.0, 2.0], requires_grad=False)

    @once
    def f(v):
        v += 1
        return y * v

    for _ in range(earlier_calls):
        f(y.copy())
    assert f(y).tolist() == [4, 9]


@pytest.mark.parametrize("earlier_calls", [0, 2])
def test_an_argument_that_views_a_value_which_is_written_to(earlier_calls):
    y = Value([1.0, 2.0], requires_grad=False)

    @once
    def f(v):
        y[0] = y[0] + 1
        return v.sum()

    for _ in range(earlier_calls):
        f(y.copy()[:1])
    assert f(y[:1]).item() == 2 + earlier_calls


class Net(nn.Module):
    def __init__(self):
        self.table, self.scale = nn.Embedding(2, 2), 1.0

    @once
    def forward(self, x):
        return x * self.table.weight * self.scale


def test_a_jitted_forward_sees_changes_to_settings_and_to_parts_that_it_only_reads():
    net, x = Net(), np.ones(2, "f")
    net(x), net(x)
    net.table.weight = nn.Parameter(np.ones((2, 2), "f"))
    assert net(x).sum() == 4
    net.scale = 2.0
    assert net(x).sum() == 8


def test_a_replaced_parameter_of_a_captured_module_that_is_never_called():
    layer, x = nn.Layer(2, 2), np.ones((1, 2), "f")
    f = once(lambda x: x @ layer.weight)
    f(x), f(x)
    layer.weight = nn.Parameter(np.zeros((2, 2), "f"))
    assert not f(x).data.any()


def test_a_function_is_not_taken_for_the_signal_handler_whose_decorator_it_shares():
    earlier = signal.signal(signal.SIGTERM, tn.no_grad(lambda *_: None))
    try:
        with pytest.raises(RuntimeError, match="no numbers"):
            once(tn.no_grad(lambda x: x * 2 if x.sum() > 0 else x))(Value([1.0]))
    finally:
        signal.signal(signal.SIGTERM, earlier)
