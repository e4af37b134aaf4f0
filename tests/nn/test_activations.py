import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_nn as tn
from tinygrad_nn import Value, nn

pytestmark = pytest.mark.filterwarnings("error")

X = np.array([[-2.5, -0.3, 0.7], [1.9, 0.2, -1.1]])
DEFINITIONS = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "softplus": lambda x: np.log(1 + np.exp(x)),
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
    "log_softmax": lambda x: x - np.log(np.exp(x).sum(-1, keepdims=True)),
    "logsumexp": lambda x: np.log(np.exp(x).sum(-1)),
}


def value_and_gradient(compiled, function, data):
    def run(x):
        y = function(x)
        y.sum().backward()
        return y

    x = Value(data)
    return compiled(run)(x).data, x.grad


@pytest.mark.parametrize("name", DEFINITIONS)
def test_matches_its_definition_to_second_order(name):
    assert_allclose(getattr(nn, name)(X).data, DEFINITIONS[name](X), rtol=1e-12)
    assert not tn.gradcheck(getattr(nn, name), X, order=2).kinks


@pytest.mark.parametrize("name", DEFINITIONS)
def test_stays_finite_and_float32_at_the_extremes(name, compiled):
    y, gradient = value_and_gradient(compiled, getattr(nn, name), np.float32([-1000, 0, 1000]))
    assert np.isfinite(y).all() and np.isfinite(gradient).all()
    assert getattr(nn, name)(np.float32([1, 2])).dtype == gradient.dtype == np.float32


@pytest.mark.parametrize("name", DEFINITIONS)
def test_nan_is_passed_on(name):
    assert np.isnan(getattr(nn, name)([np.nan]).data)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_uint8_does_not_wrap(name):
    assert_allclose(getattr(nn, name)(np.uint8([0, 3, 200])).data, getattr(nn, name)([0.0, 3.0, 200.0]).data)


def test_softplus_and_elu_are_smooth_at_zero():
    assert (tn.grad(nn.softplus)(0.0), tn.grad(tn.grad(nn.softplus))(0.0), tn.grad(nn.elu)(0.0)) == (0.5, 0.25, 1)


def test_small_results_keep_their_relative_accuracy():
    assert_allclose(nn.softplus(np.float32(-80)).data, math.exp(-80), rtol=1e-6)
    assert_allclose(nn.elu(np.float32(-1e-10)).data, -1e-10, rtol=1e-6)


def test_tanh_gelu_is_close_to_gelu_and_does_not_overflow():
    x = np.float32([-1e20, -2, 0.5, 1e20])
    assert_allclose(nn.gelu(x, approximate="tanh").data, [0, -0.045402, 0.345714, 1e20], rtol=1e-4)


def test_logsumexp_of_huge_ties_splits_the_gradient(compiled):
    assert_array_equal(value_and_gradient(compiled, nn.logsumexp, [1e17, 1e17])[1], [0.5, 0.5])


def test_logsumexp_of_a_row_of_minus_infinity(compiled):
    y, gradient = value_and_gradient(compiled, nn.logsumexp, [[-np.inf, -np.inf], [0, -np.inf]])
    assert_array_equal(y, [-np.inf, 0])
    assert_array_equal(gradient, [[0, 0], [1, 0]])


@pytest.mark.parametrize("axis", [None, 0, (0, 1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_logsumexp_takes_numpys_axes(axis, keepdims):
    assert_allclose(nn.logsumexp(X, axis, keepdims).data, np.log(np.exp(X).sum(axis, keepdims=keepdims)), strict=True)


def test_training_through_heaviside_says_why_nothing_learns(compiled, request):
    width = len(request.node.name)  # the rule warns when it is compiled, so each mode needs a structure of its own
    model = nn.MLP(3, [width, 1], activation="heaviside")
    with pytest.warns(UserWarning, match="heaviside is flat.*sigmoid"):
        compiled(lambda x: nn.mse(model(x), [0.0, 1.0]).backward())(X)
    assert not model.layers[0].weight.grad.any()


def test_heaviside_is_silent_when_no_gradient_is_asked_of_it():
    model = nn.MLP(3, [40, 1], activation="heaviside")
    model.layers[0].requires_grad_(False)
    nn.mse(model(X), [5.0, 1.0]).backward()
    assert model.layers[1].weight.grad.any()
