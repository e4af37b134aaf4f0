"""A settled step writes over its weights unless they are held. Python versions count the holders differently."""

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import nn, optim

pytestmark = pytest.mark.parametrize("trace_once", [False, True])


def settled(trace_once):
    tn.seed(0)
    X, y = tn.datasets.moons(seed=0)
    model = nn.MLP(2, [16, 2], activation="tanh")
    opt = optim.Adam(model.parameters(), lr=0.05)

    @tn.jit(trace_once=trace_once)
    def step(x, y):
        opt.zero_grad()
        scores = model(x)
        nn.cross_entropy(scores, y).backward()
        opt.step()
        return scores

    for _ in range(12):
        step(X, y)
    return lambda: step(X, y), next(iter(model.parameters()))


def test_weights_and_results_that_nothing_holds_stay_at_one_address(trace_once):
    step, weight = settled(trace_once)
    assert len({(step().node.value.ctypes.data, weight.node.value.ctypes.data) for _ in range(4)}) == 1


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        pytest.param(lambda weight, result: weight.detach(), lambda held: held.data, id="value"),
        pytest.param(lambda weight, result: weight.node, lambda held: held.value, id="node"),
        pytest.param(lambda weight, result: weight.node.value, np.asarray, id="array"),
        pytest.param(lambda weight, result: weight.node.value[1:], np.asarray, id="view"),
        pytest.param(lambda weight, result: result, lambda held: held.node.value, id="result"),
    ],
)
def test_what_is_held_is_not_written_over(trace_once, hold, read):
    step, weight = settled(trace_once)
    result = step()
    held, before = hold(weight, result), hold(weight, result)
    before = np.array(read(before))
    del result
    for _ in range(3):
        step()
    np.testing.assert_array_equal(read(held), before)
    assert not np.array_equal(read(hold(weight, step())), before)
