import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_nn as tn
from tinygrad_nn import nn

FAN_IN, FAN_OUT = 20 * 9, 100 * 9


@pytest.mark.parametrize(
    "name, options, mean, std",
    [
        ("normal_", {"mean": 1, "std": 0.02}, 1, 0.02),
        ("uniform_", {"a": -1, "b": 3}, 1, 4 / 12**0.5),
        ("trunc_normal_", {"a": 0, "b": 99}, (2 / np.pi) ** 0.5, (1 - 2 / np.pi) ** 0.5),
        ("xavier_uniform_", {"gain": 2}, 0, 2 * (2 / (FAN_IN + FAN_OUT)) ** 0.5),
        ("xavier_normal_", {}, 0, (2 / (FAN_IN + FAN_OUT)) ** 0.5),
        ("kaiming_uniform_", {"a": 5**0.5}, 0, (1 / 3 / FAN_IN) ** 0.5),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}, 0, (2 / FAN_OUT) ** 0.5),
    ],
)
def test_a_scheme_has_its_mean_and_spread_and_follows_the_seed(name, options, mean, std):
    weight, fill = nn.Conv2d(20, 100, 3).weight, getattr(nn.init, name)
    tn.seed(1)
    assert fill(weight, **options) is weight and weight.dtype == np.float32 and weight.requires_grad
    assert_allclose([weight.data.mean(), weight.data.std()], [mean, std], atol=0.025 * std)
    tn.seed(1)
    assert_array_equal(fill(np.zeros(weight.shape, np.float32), **options), weight.data)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal_weights_keep_lengths(shape):
    assert_allclose(np.linalg.svd(nn.init.orthogonal_(np.zeros(shape), gain=2))[1], 2)


def test_a_slice_or_the_data_of_a_parameter_is_filled_in_place():
    layer = nn.Layer(3, 3)
    nn.init.eye_(layer.weight.data)
    nn.init.zeros_(layer.weight[0])
    nn.init.ones_(layer.bias[1:])
    assert_array_equal(layer([5, 6, 7]).data, [0, 7, 8])


def test_mistakes_are_named():
    layer = nn.Layer(3, 3, bias=False)
    with pytest.raises(TypeError, match="not NoneType"):
        nn.init.zeros_(layer.bias)
    with pytest.raises(ValueError, match="two axes or more"):
        nn.init.xavier_uniform_(np.zeros(3))
