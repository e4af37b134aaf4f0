"""Random networks train under `jit` as they do eagerly, and in native code."""

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.compiler.twins import DECORATORS, assert_as_eager, eager, state_of
from tinygrad_nn import nn, optim

ACTIVATIONS = ["relu", "tanh", "sigmoid", "gelu", "elu", "silu", "softplus", "leaky_relu"]
OPTIMIZERS = [
    lambda parameters: optim.SGD(parameters, 0.05),
    lambda parameters: optim.SGD(parameters, 0.05, momentum=0.9, nesterov=True, weight_decay=0.01),
    lambda parameters: optim.Adam(parameters, 0.01, eps=1e-3),
    lambda parameters: optim.AdamW([{"params": parameters[:1], "lr": 0.02}, {"params": parameters[1:]}], eps=1e-3),
    lambda parameters: optim.RMSprop(parameters, 0.003, eps=1e-2),
]


def front(kind, random, size, dtype):
    """The first layers, how many features they give, and a maker of batches for them."""
    n, width = map(int, random.integers(2, 19, 2))
    if kind == 0:
        return [], n, lambda: random.normal(size=(size, n))
    if kind == 1:
        return (
            [nn.Embedding(n, width, dtype=dtype), nn.Flatten()],
            3 * width,
            lambda: random.integers(n, size=(size, 3)),
        )
    if kind == 2:
        layers = [nn.Conv2d(2, 3, 3, dtype=dtype), nn.MaxPool2d(2), nn.Flatten()]
        return layers, 18, lambda: random.normal(size=(size, 2, 6, 9))
    recurrent = nn.GRU(n, width, batch_first=True, dtype=dtype)
    last = nn.Module()
    last.recurrent, last.forward = recurrent, lambda x: recurrent(x)[0][:, -1]
    return [last], width, lambda: random.normal(size=(size, 4, n))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("mode", DECORATORS)
def test_a_random_network_trains_as_it_does_eagerly(seed, mode):
    dtype = np.float32 if seed % 3 == 0 else np.float64

    def scenario(decorator):
        random = np.random.default_rng(seed)
        size, width, classes = map(int, random.integers(3, 34, 3))
        layers, features, batch = front(seed % 4, random, size, dtype)
        between = [nn.LayerNorm(width, dtype=dtype), nn.BatchNorm(width, dtype=dtype), nn.Dropout(0.2)][seed % 3]
        hidden = nn.Layer(features, width, activation=ACTIVATIONS[seed % 8], dtype=dtype)
        model = nn.Sequential(*layers, hidden, between, nn.Layer(width, classes, dtype=dtype))
        opt = OPTIMIZERS[seed % 5](model.parameters())
        criterion = nn.cross_entropy if seed % 2 else nn.huber

        @decorator
        def step(x, y):
            opt.zero_grad()
            loss = criterion(model(x), y) + 1e-3 * nn.l2_penalty(model)
            loss.backward()
            opt.step()
            return loss

        targets = [random.integers(classes, size=size) if seed % 2 else random.normal(size=(size, classes))] * 6
        losses = [step(batch(), y) for y in targets]
        if decorator is not eager:
            assert step.native_kernels > 0 and step.compiles <= 1
            assert "numpy" not in step.explain()
        return losses, state_of(model, opt)

    assert_as_eager(scenario, DECORATORS[mode], 2e-4 if dtype is np.float32 else 1e-9)


@pytest.mark.parametrize("mode", DECORATORS)
def test_a_run_repeats_bit_for_bit_whether_or_not_its_code_was_cached(mode):
    def run():
        tn.seed(0)
        model, x = nn.MLP(5, [11, 1]), np.random.default_rng(0).normal(size=(13, 5))
        opt = optim.Adam(model.parameters())

        @DECORATORS[mode]
        def step(x):
            opt.zero_grad()
            nn.mse(model(x), x[:, :1]).backward()
            opt.step()

        for _ in range(10):
            step(x)
        return [p.data.tobytes() for p in model.parameters()]

    assert run() == run()


def test_a_jitted_sequential_can_be_indexed():
    fast = tn.jit(model := nn.Sequential(nn.Layer(2, 3), nn.Layer(3, 2)))
    assert len(fast) == 2 and fast[0] is model[0] and list(fast) == list(model)
    assert tn.jit(nn.Layer(2, 2))
