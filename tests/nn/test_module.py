import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import tinygrad_nn as tn
from tinygrad_nn import Value, nn

X = np.arange(6.0).reshape(3, 2)


class Bag(nn.Module):
    def __init__(self, **attributes):
        vars(self).update(attributes)


def network():
    return nn.Sequential(nn.Layer(2, 4, "tanh"), nn.BatchNorm(4), nn.relu, nn.Dropout(0.2), nn.MLP(4, [3, 1]))


def test_parameters_are_found_in_lists_tuples_and_dicts():
    bag = Bag(a=[Value(1.0), (nn.Neuron(2),)], b={"k": nn.Parameter(2.0), 3: [Value(1.0)]}, text="w", data=X)
    assert [name for name, _ in bag.named_parameters()] == ["a.0", "a.1.0.weight", "a.1.0.bias", "b.k", "b.3.0"]
    assert type(bag.parameters()) is list


def test_a_shared_parameter_is_listed_once_and_saved_under_each_name():
    first, second = nn.Layer(2, 2), nn.Layer(2, 2)
    second.weight = first.weight
    model = nn.Sequential(first, second)
    assert len(model.parameters()) == 3
    assert list(model.state_dict()) == ["0.weight", "0.bias", "1.weight", "1.bias"]


def test_a_reference_back_to_the_parent_is_not_followed():
    parent = Bag(child=Bag(w=nn.Parameter(1.0)))
    parent.child.parent = parent
    assert list(parent.eval().state_dict()) == ["child.w"]
    assert "1 parameter" in str(parent)


def test_buffers_are_saved_but_not_learned_and_kept_results_are_neither():
    bag = Bag(w=nn.Parameter(1.0), frozen=nn.Parameter(1.0, requires_grad=False))
    bag.register_buffer("scale", [1.0, 2.0])
    bag.last = bag.w * 2
    assert list(dict(bag.named_parameters())) == ["w", "frozen"]
    assert list(bag.state_dict()) == ["w", "frozen", "scale"]


def test_an_activation_module_brings_its_parameters():
    assert list(nn.Layer(2, 2, nn.LayerNorm(2)).state_dict())[2:] == ["activation.weight", "activation.bias"]


def test_train_and_eval_reach_every_module():
    model = network()
    assert model.eval() is model and not any(module.training for module in model.modules())
    assert all(module.training for module in model.train().modules())
    assert [name for name, _ in model.named_children()] == ["0", "1", "3", "4"]


def test_a_submodules_own_train_method_is_called():
    class StaysFrozen(nn.Dropout):
        def train(self, mode=True):
            return super().train(False)

    assert not nn.Sequential(StaysFrozen()).train()[0].training


def test_a_state_dict_is_a_copy_both_ways():
    model, other = network(), network()
    model(X)
    state = model.state_dict()
    other.load_state_dict(state)
    for array in state.values():
        array[...] = 7
    assert_equal(other.state_dict(), model.state_dict())
    assert_array_equal(other.eval()(X).data, model.eval()(X).data)


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda state: state.pop("4.layers.1.bias"), "Missing.*4.layers.1.bias"),
        (lambda state: state.update(more=X), "Unexpected.*more"),
        (lambda state: state.update({"4.layers.1.bias": X}), r"'4.layers.1.bias' has shape \(3, 2\).*\(1,\)"),
        (lambda state: state.update({"1.num_batches_tracked": 0.5}), "float64"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(spoil, message):
    model, state = network(), network().state_dict()
    before = model.state_dict()
    spoil(state)
    with pytest.raises((ValueError, TypeError), match=message):
        model.load_state_dict(state)
    assert_equal(model.state_dict(), before)


def test_a_partial_state_loads_when_not_strict():
    layer = nn.Layer(2, 1)
    layer.load_state_dict({"bias": [3.0], "other": 1}, strict=False)
    assert layer.bias.data == 3 and layer.bias.dtype == np.float32


def test_loaded_weights_reach_a_compiled_function(compiled):
    model, other = network().eval(), network().eval()
    predict = compiled(lambda x: model(x))
    predict(X)
    model.load_state_dict(other.state_dict())
    np.testing.assert_allclose(predict(X).data, other(X).data, rtol=1e-5)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent_and_works(clone, compiled):
    model = network()
    compiled(lambda x: model(x).sum().backward())(X)
    twin = clone(model.eval())
    assert_array_equal(twin(X).data, model(X).data)
    twin.zero_grad()
    twin[0].weight.data[...] = 0
    assert model[0].weight.data.all() and model[4].layers[1].bias.grad == 3
    assert isinstance(twin[0].weight, nn.Parameter)


def test_a_parameter_is_written_only_under_no_grad():
    p = nn.Parameter(1.0)
    with pytest.raises(RuntimeError, match="no_grad"):
        p -= 0.5
    with tn.no_grad():
        p -= 0.5
    assert isinstance(p, nn.Parameter) and p.data == 0.5


def test_print_gives_layers_shapes_and_counts():
    model = nn.Sequential(nn.Conv2d(1, 8, 5, padding=2), nn.relu, nn.Flatten(), nn.MLP(784, [10]))
    model[0].requires_grad_(False)
    assert str(model).splitlines() == [
        "Sequential(1: relu)",
        "  0: Conv2d(1, 8, (5, 5), padding=(2, 2))  weight (8, 1, 5, 5), bias (8,)    208",
        "  2: Flatten()",
        "  3: MLP(784, [10])",
        "    3.layers.0: Layer(784, 10)             weight (10, 784), bias (10,)    7,850",
        "8,058 parameters, 208 of them frozen",
    ]


def test_a_module_with_no_forward_says_so():
    with pytest.raises(NotImplementedError, match="Bag has no forward"):
        Bag()(X)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("Linear", "Layer"), ("LeakyReLU", "leaky_relu"), ("MSELoss", "mse"), ("BatchNorm2d", "BatchNorm")],
)
def test_a_name_of_pytorchs_leads_to_ours(theirs, ours):
    assert hasattr(nn, ours)
    with pytest.raises(AttributeError, match=rf"no '{theirs}'.* nn\.{ours}\b"):
        getattr(nn, theirs)
