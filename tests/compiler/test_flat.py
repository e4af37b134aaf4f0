"""A long eager loop takes quicker paths, which must give the same bits as the first steps do."""

import copy
import pickle

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, optim
from tinygrad_nn.compiler.frontend import flat
from tinygrad_nn.optim import optimizer

RANDOM = np.random.default_rng(0)
X, LABELS, TARGETS = RANDOM.normal(size=(9, 4)), RANDOM.integers(0, 3, 9), RANDOM.uniform(size=(9, 3))


def train(activation, loss_function, target, make_optimizer, dtype=np.float32):
    tn.seed(0)
    model = nn.MLP(4, [5, 3], activation, dtype=dtype)
    opt = make_optimizer(model.parameters(), lr=0.01)
    for _ in range(40):
        opt.zero_grad()
        loss = loss_function(model(X), target)
        loss.backward()
        opt.step()
    return model, opt, loss


@pytest.mark.parametrize(
    "settings",
    [
        ("tanh", nn.cross_entropy, LABELS, optim.Adam),
        ("relu", nn.mse, TARGETS, optim.AdamW, np.float64),
        ("gelu", nn.huber, TARGETS, optim.RMSprop),
        ("elu", nn.binary_cross_entropy_with_logits, TARGETS, optim.SGD),
        ("silu", nn.cross_entropy, TARGETS / TARGETS.sum(1, keepdims=True), optim.Adam, np.float64),
        ("softplus", nn.mae, TARGETS, optim.SGD),
    ],
)
def test_a_warm_loop_gives_the_same_bits_as_op_by_op(settings, monkeypatch):
    model, opt, loss = train(*settings)
    assert loss.node.op.family == "composite" and opt._native_step.native_kernels > 0
    monkeypatch.setattr(flat.FlatComposite, "as_one_node", lambda *args: None)
    monkeypatch.setattr(optimizer, "STEPS_IN_NUMPY", 1000)
    np.testing.assert_equal(model.state_dict(), train(*settings)[0].state_dict())


def test_a_warm_graph_outlives_the_step_and_can_be_copied():
    model, opt, loss = train("tanh", nn.cross_entropy, LABELS, optim.Adam)
    expected = model.layers[0].weight.grad.copy()
    for own_model, own_opt, own_loss in [
        pickle.loads(pickle.dumps((model, opt, loss))),
        copy.deepcopy((model, opt, loss)),
        (model, opt, loss),
    ]:
        own_opt.zero_grad()
        own_loss.backward()
        np.testing.assert_array_equal(own_model.layers[0].weight.grad, expected)
    assert "cross_entropy" in tn.draw(loss).source


@np.errstate(all="ignore")
def test_a_warm_layer_has_second_derivatives_and_drops_what_was_not_selected():
    layer = nn.Layer(2, 2, "tanh", dtype=float)
    hessians = [tn.hessian(lambda x: layer(x).sum())(np.ones((1, 2))).data for _ in range(30)]
    np.testing.assert_array_equal(hessians[-1], hessians[0])
    for _ in range(30):
        x = Value([0.0, 4.0])
        nn.mse(np.log(x), [0.0, 0.0], reduction="none")[1].backward()
        np.testing.assert_allclose(x.grad, [0, np.log(4) / 2])
