import copy

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import nn


def tiny():
    model = nn.MLP(2, [2, 1], activation="relu")
    weights = {"layers.0.weight": [[1, 2], [-4, 0.5]], "layers.1.weight": [[3, -1]]}
    model.load_state_dict({**weights, "layers.0.bias": [0.5, 0], "layers.1.bias": [1]})
    return model


def test_neurons_show_their_activation_and_gradient(see):
    cards = see(tn.draw_network(tiny(), [2, 1])).cards
    for value_and_gradient in [["2", "3"], ["1", "6"], ["4.5", "3"], ["0", "−1"], ["14.5", "1"]]:
        assert value_and_gradient in cards


def test_a_loss_sets_what_the_gradients_are_of(see):
    seen = see(tn.draw_network(tiny(), [[2, 1], [0, 0]], loss=lambda output: nn.mse(output, [[14.0]])))
    assert ["14.5", "1"] in seen.cards and "derivative of the loss" in seen.text and "first of 2 examples" in seen.text
    assert ["14.5", "−3"] in see(tn.draw_network(tiny(), [2, 1], loss=lambda output: (output - 16) ** 2)).cards


def test_lines_are_coloured_and_sized_by_weight(see):
    pens = see(tn.draw_network(tiny(), [2, 1])).pens  # by the activations at the two ends
    assert pens["2", "0"][1] > pens["1", "4.5"][1] > pens["2", "4.5"][1] > pens["1", "0"][1]
    is_blue = lambda colour: colour[5:] > colour[1:3]
    assert is_blue(pens["2", "0"][0]) and not is_blue(pens["1", "4.5"][0])


def test_wide_layers_are_elided(see):
    seen = see(tn.draw_network(nn.MLP(784, [128, 10])))
    assert {"775 more", "119 more", "128 neurons, relu", "783"} <= set(seen.words)
    assert len(seen.arrows) == 9 * 9 + 9 * 10


def test_a_neuron_opens_up(see):
    neuron = nn.Neuron(2, activation="sigmoid")
    neuron.load_state_dict({"weight": [2, -1], "bias": -1})
    seen = see(tn.draw_network(neuron, [3, 5]))
    for card in [["w0 = 2", "grad 0.75"], ["bias b = −1", "grad 0.25"], ["0", "0.25"], ["sigmoid(z)"], ["0.5", "1"]]:
        assert card in seen.cards
    assert "identity(z)" in see(tn.draw_network(nn.Neuron(50, bias=False))).words


def test_the_model_is_left_as_it_was(see):
    tn.seed(0)
    model = nn.Sequential(nn.Layer(2, 4), nn.BatchNorm(4), nn.Dropout(0.5), nn.Layer(4, 1))
    model.modules()[1].requires_grad_(False)
    x, twin = np.arange(8.0).reshape(4, 2), copy.deepcopy(model)
    tn.seed(1)
    expected = twin(x).data
    tn.seed(1)
    with tn.no_grad():
        assert "Not drawn: BatchNorm, Dropout." in see(tn.draw_network(model, x)).words
    assert all(p.node.gradient() is None for p in model.parameters())
    assert np.array_equal(model(x).data, expected)
    assert all(np.array_equal(array, twin.state_dict()[path]) for path, array in model.state_dict().items())


class Residual(nn.Module):
    def __init__(self):
        self.a, self.b = nn.Layer(2, 2), nn.Layer(2, 2)

    def forward(self, x):
        return self.b(x + self.a(x))


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (Residual(), None, "branch or skip"),
        (nn.Dropout(0.5), None, "no Layer or Neuron"),
        (tn.Value(1.0), None, "use tn.draw"),
        (nn.Layer(3, 1), [1.0, 2.0], "takes 3 features"),
        (nn.Sequential(nn.Conv2d(1, 1, 2), nn.Flatten(), nn.Layer(4, 1)), None, "Give it an input"),
    ],
    ids=range(5),
)
def test_what_cannot_be_drawn_truthfully_is_refused(model, x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tn.draw_network(model, x)
