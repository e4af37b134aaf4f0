"""A graph of layers that 07e4a02 pickled still opens, although some of its ops have since moved.

`first_release_graph.pickle` was written by running this file with that commit installed.
"""

import pickle
from pathlib import Path

import numpy as np

import tinygrad_nn as tn
from tinygrad_nn import Value, nn

FILE = Path(__file__).with_name("first_release_graph.pickle")


def test_it_gives_the_gradient_that_it_gave_then():
    loss, x, model, gradient = pickle.loads(FILE.read_bytes())
    loss.backward()
    np.testing.assert_allclose(x.grad, gradient, rtol=1e-4, atol=1e-5)
    assert isinstance(model[0].weight, nn.Parameter) and model(x).shape == (2, 8)


if __name__ == "__main__":
    tn.seed(0)
    layers = [nn.Conv2d(2, 2, 2, padding=1, groups=2), nn.BatchNorm(2), nn.gelu, nn.MaxPool2d(2), nn.AvgPool2d(2, 1)]
    model = nn.Sequential(*layers, nn.Dropout(), nn.Flatten(), nn.LayerNorm(8))
    x = Value(np.random.default_rng(0).normal(size=(2, 2, 5, 5)))
    loss = tn.jit(lambda: nn.cross_entropy(model(x), [0, 5]))()
    twin, leaf = pickle.loads(pickle.dumps((loss, x)))
    twin.backward()
    FILE.write_bytes(pickle.dumps((loss, x, model, leaf.grad), 4))
