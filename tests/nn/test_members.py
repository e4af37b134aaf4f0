"""No parameter or buffer drops out of a module in silence."""

import contextlib
import copy
import pickle
from collections import deque
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, optim

X = np.arange(6.0).reshape(3, 2)


class Holder(nn.Module):
    def __init__(self, held):
        self.held = held

    def forward(self, x):
        return self.held(x)


WRAPPERS = {
    "jit": tn.jit,
    "trace_once": lambda module: tn.jit(module, trace_once=True),
    "twice": lambda module: tn.jit(tn.jit(module)),
    "forward": lambda module: tn.jit(module.forward),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_jitted_module_is_trained_saved_and_switched(wrapper, compiled):
    def trained(wrap, compiled):
        tn.seed(0)
        model = Holder(wrap(nn.Sequential(nn.Layer(2, 4), nn.Dropout(), nn.Layer(4, 1))))
        opt = optim.SGD(model.parameters(), lr=0.01)
        step = compiled(lambda x: (model.zero_grad(), nn.mse(model(x), 1.0).backward(), opt.step()))
        for _ in range(3):
            step(X)
        return model.eval()

    model, twin = trained(WRAPPERS[wrapper], compiled), trained(lambda module: module, lambda f: f)
    assert list(model.state_dict()) == list(twin.state_dict())
    assert_allclose(model(X).data, twin(X).data, rtol=1e-5)
    assert str(model) == str(twin)


def test_a_jitted_step_of_a_sequential_and_a_jitted_model_are_modules():
    layer = nn.Layer(2, 2)
    assert str(nn.Sequential(tn.jit(layer))) == str(nn.Sequential(layer))
    assert nn.l2_penalty(tn.jit(layer)).data == nn.l2_penalty(layer).data


class Tracker(nn.Module):
    def __init__(self):
        self.gain = nn.Parameter(1.0)
        self.mu, self.total = Value(np.zeros(2), requires_grad=False), Value(np.zeros(2), requires_grad=False)
        self.register_buffer("n", 0)
        self.register_buffer("last", [0.0, 0.0])
        self.extremes = {}
        self.extremes["high"] = Value(0.0, requires_grad=False)

    def forward(self, x):
        before = self.mu
        self.mu = 0.5 * self.mu + 0.5 * x.mean(0)
        self.total += self.gain * x.sum(0)
        self.n += 1
        self.last = x[-1]
        self.extremes = {"high": np.maximum(self.extremes["high"], x.max())}
        return self.mu - before


def test_a_reassigned_buffer_stays_a_buffer(compiled):
    model = Tracker()
    run = compiled(lambda x: model(x))
    changes = [run(X).data for _ in range(6)]
    assert_allclose(changes[-1], X.mean(0) / 64)
    state = {"gain": 1, "mu": X.mean(0) * 63 / 64, "total": 6 * X.sum(0), "n": 6, "last": X[-1], "extremes.high": 5}
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_equal(twin.state_dict(), state)
        assert len(twin.parameters()) == 1 and len(twin.buffers()) == 5
    model.load_state_dict(Tracker().state_dict())
    assert_allclose(run(X).data, changes[0])


def test_a_buffer_that_is_replaced_inside_a_list_stays_live(compiled):
    class Counter(Holder):
        def forward(self, x):
            self.held[0] = self.held[0] + x.sum()

    model = Counter([Value(0.0, requires_grad=False)])
    run = compiled(lambda x: model(x))
    for _ in range(6):
        run(X)
    assert model.state_dict() == {"held.0": 90}


def test_an_item_of_a_list_or_dict_keeps_its_role():
    model = Tracker()
    model.extremes["high"] = model.extremes["high"] + 2
    assert model.state_dict()["extremes.high"] == 2
    for number in (3, np.float64(3)):
        model.extremes["high"] = number
        with pytest.raises(TypeError, match="'extremes.high' is a buffer of Tracker"):
            model.state_dict()
    model = Holder([nn.Parameter(X)])
    model.held[0] = np.clip(model.held[0], -1, 1)
    with pytest.raises(TypeError, match="'held.0' is a parameter of Holder"):
        model.parameters()


@pytest.mark.parametrize("replacement", [lambda w: np.clip(w, -1, 1), lambda w: X[:2], lambda w: w.T, lambda w: 0.0])
@pytest.mark.parametrize("is_recording", [True, False])
def test_a_parameter_is_replaced_only_by_a_parameter(replacement, is_recording, compiled):
    layer = nn.Layer(2, 2)
    weight, assign = layer.weight, lambda: setattr(layer, "weight", replacement(layer.weight))
    with pytest.raises(TypeError, match=r"'weight' is a parameter of Layer.*\.data"):
        compiled(assign if is_recording else tn.no_grad(assign))()
    assert layer.weight is weight


def test_a_parameter_may_be_updated_swapped_or_removed():
    layer = nn.Layer(2, 2)
    with tn.no_grad():
        layer.weight -= 1
    layer.weight, layer.bias = nn.Parameter(layer.weight * 2), None
    assert list(layer.state_dict()) == ["weight"]
    weight = layer.weight
    del layer.weight
    layer.weight = weight * 2
    assert not layer.state_dict()


@pytest.mark.parametrize("make", [nn.Parameter, Value])
@pytest.mark.parametrize("put", [lambda w: w, lambda w: [w], lambda w: {"w": w}])
def test_arithmetic_on_a_new_parameter_is_refused(make, put):
    class Scaled(nn.Module):
        def __init__(self):
            self.w = put(make(X) * 0.01)

    with pytest.raises(TypeError, match=r"of Scaled .* nn.Parameter\(a \* 0.01\)"):
        Scaled()


def test_arithmetic_on_a_new_parameter_is_refused_outside_init_too():
    @dataclass
    class Scaled(nn.Module):
        def __post_init__(self):
            self.w = nn.Parameter(X) * 0.01

    with pytest.raises(TypeError, match="neither trained nor saved"):
        Scaled()


def test_a_result_of_someone_elses_parameter_may_be_kept():
    shared = nn.Parameter(X)
    assert Holder(shared * 2).parameters() == []


def test_a_buffer_may_start_empty_or_go_unsaved():
    model = nn.Module()
    model.register_buffer("cache", None)
    model.register_buffer("mask", X, persistent=False)
    assert not model.state_dict()
    model.cache, model.mask = model.mask * 2, model.mask + 1
    assert_equal(model.state_dict(), {"cache": 2 * X})


def test_a_modules_own_parameters_come_before_its_childrens():
    model = Holder(nn.Layer(2, 2))
    model.more, model.gain = [nn.Parameter(1.0)], nn.Parameter(1.0)
    assert list(dict(model.named_parameters())) == ["gain", "held.weight", "held.bias", "more.0"]


def test_loading_gives_the_names_that_only_one_side_has():
    layer = nn.Layer(2, 1)
    keys = layer.load_state_dict({"module.weight": X[:1]}, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["weight", "bias"], ["module.weight"])
    assert layer.load_state_dict(layer.state_dict()) == ([], [])


def test_a_tied_weight_loads_from_one_name_and_refuses_two_that_differ():
    model = nn.Sequential(nn.Embedding(3, 2), nn.Layer(2, 3, bias=False))
    model[1].weight = model[0].weight
    assert model.load_state_dict({"0.weight": X}) == ([], [])
    with pytest.raises(ValueError, match="one tied weight"):
        model.load_state_dict({"0.weight": X + 1, "1.weight": X + 2})
    assert_equal(model[1].weight.data, X)


def test_apply_visits_children_before_their_parent():
    seen, model = [], Holder(nn.MLP(2, [2, 1]))
    assert model.apply(lambda module: seen.append(type(module).__name__)) is model
    assert seen == ["Layer", "Layer", "MLP", "Holder"]
    assert model.get_submodule("held.layers.1") is model.held.layers[1]


def test_hooks_change_arguments_and_results_until_they_are_removed(compiled):
    model = nn.MLP(2, [2, 1], activation=None, bias=False)
    run, plain = compiled(lambda x: model(x)), model(X).data
    check = lambda factor: [assert_allclose(run(X).data, factor * plain, rtol=1e-5) for _ in range(8)]
    check(1)
    before = model.layers[0].register_forward_pre_hook(lambda module, args: args[0] * 2)
    with model.layers[1].register_forward_hook(lambda module, args, result: result * 3):
        check(6)
    check(2)
    before.remove()
    check(1)


@pytest.mark.parametrize("wrap", [lambda f: f, tn.jit])
def test_a_hook_sees_every_call(wrap):
    model, seen = nn.MLP(2, [2, 1]), []
    model.layers[0].register_forward_hook(lambda module, args, kwargs, y: seen.append(y), with_kwargs=True)
    run = wrap(lambda x: model(x))
    for i in range(12):
        run(X * i)
    assert len(seen) == 12
    assert_allclose(seen[5].data, model.layers[0](X * 5).data, rtol=1e-5)


def test_moving_a_module_to_a_device_names_the_way_out():
    with pytest.raises(AttributeError, match="Layer has no 'to'.*dtype="):
        nn.Layer(2, 2).to("cpu")


def test_l2_penalty_counts_a_matrix_whatever_its_name():
    model = nn.Module()
    model.b, model.bias_table = nn.Parameter(np.ones((2, 3))), nn.Parameter(np.ones((2, 2)))
    model.b1, model.out_bias = nn.Parameter(np.ones((1, 3))), nn.Parameter(np.ones(3))
    assert nn.l2_penalty(model).data == 10


ORPHANS = {
    "a transposed parameter": lambda: nn.Parameter(X).T,
    "a slice of a parameter": lambda: nn.Parameter(X)[0],
    "a parameter times a kept one": lambda: nn.Parameter(X) * SHARED,
    "a scaled Value": lambda: Value(X) * 0.01,
    "a transposed Value": lambda: Value(X).T,
    "a longer formula": lambda: ((Value(X) - 0.5) / np.sqrt(2)).T,
    "a scalar": lambda: Value(1.0) / 3,
}
SHARED = nn.Parameter(2.0)


@pytest.mark.parametrize("make", ORPHANS.values(), ids=ORPHANS)
def test_a_dropped_leaf_is_noticed_in_any_assignment(make):
    model = nn.Module()
    with pytest.raises(TypeError, match="neither trained nor saved"):
        model.w = make()


@pytest.mark.parametrize("change", [lambda w: w * 0.01, lambda w: w.T, lambda w: np.tanh(w / 3) + 1])
def test_a_dropped_parameter_is_noticed_under_no_grad(change):
    model = nn.Module()
    with tn.no_grad(), pytest.raises(TypeError, match="neither trained nor saved"):
        model.w = change(nn.Parameter(X))


def test_a_dropped_parameter_is_noticed_if_it_is_frozen():
    with pytest.raises(TypeError, match="neither trained nor saved"):
        nn.Module().w = nn.Parameter(X, requires_grad=False) * 0.01


@pytest.mark.parametrize("recording", [contextlib.nullcontext, tn.no_grad])
def test_results_that_lose_no_parameter_may_be_kept(recording):
    class Remembers(nn.Module):
        def forward(self, x):
            self.scaled, self.flat = Value(x) / 255, Value(x).reshape(-1)

    model, kept, parameter = Remembers(), Value(X), nn.Parameter(X)
    with recording():
        nn.init.zeros_(nn.Parameter(X))
        model(X)
        model.a, model.b, model.c, model.d = kept * 2, kept.T, parameter.T, parameter * Value(X)
        model.e = nn.Layer(X.shape[-1], 1)(Value(X))
        model.f = nn.Parameter(X).detach()
    assert not model.state_dict()


@pytest.mark.parametrize("form", [list, tuple, pd.Series])
def test_numbers_in_any_form_keep_a_buffer_and_are_refused_for_a_parameter(form):
    norm = nn.BatchNorm(2)
    norm.running_mean = form([1.0, 2.0])
    assert norm.state_dict()["running_mean"].tolist() == [1, 2]
    with pytest.raises(TypeError, match="neither trained nor saved"):
        norm.weight = form([1.0, 2.0])


def test_a_module_inside_a_partial_is_found():
    model = Holder(partial(nn.GRU(1, 1), lengths=[2]))
    assert len(model.parameters()) == 4 and not model.eval().held.func.training


@pytest.mark.parametrize("make", [nn.Parameter, Value])
def test_a_loss_may_be_kept_after_its_parameter_has_moved_on(make):
    model = Holder(make(X))
    loss = (model.held * 2).sum()
    model.held.data = X + 1
    model.last_loss = loss
    assert list(model.state_dict()) == ["held"]


def test_a_layer_may_compute_with_a_transforms_argument():
    layer = nn.Layer(2, 1)
    del layer.weight

    def output(w):
        w = w.reshape(1, 2)
        layer.weight = w
        layer.weight = w = w * 2
        return layer([3, 4]).sum()

    assert tn.grad(output)(np.ones(2)).tolist() == [6, 8] and tn.hessian(output)(np.ones(2)).shape == (2, 2)


def test_two_weights_under_one_path_are_refused():
    with pytest.raises(ValueError, match="'held.1'"):
        Holder({1: nn.Parameter(1.0), "1": nn.Parameter(2.0)}).state_dict()


def test_a_modules_own_train_decides_for_a_part_that_it_shares():
    class Frozen(Holder):
        def train(self, mode=True):
            return super().train(False)

    part = nn.Dropout()
    Holder([Holder(Holder(part)), Frozen(part)]).train()
    assert not part.training


@dataclass(slots=True)
class Parts:
    layer: object
    data: object


HOLDERS = {
    "held.0": lambda layer: deque([layer, Value(X)]),
    "held.part": lambda layer: SimpleNamespace(part=layer, data=Value(X)),
    "held.layer": lambda layer: Parts(layer, Value(X)),
    "held.args.0": lambda layer: partial(lambda module, x: module(x), layer),
    "held.module": lambda layer: tn.jit(partial(lambda x, module: module(x), module=layer)),
    "held": lambda layer: tn.jit(partial(layer)),
}


@pytest.mark.parametrize("path", HOLDERS)
def test_a_module_is_found_in_other_holders_and_their_data_is_not(path):
    model = Holder(HOLDERS[path](layer := nn.Layer(2, 2)))
    assert list(model.state_dict()) == [f"{path}.weight", f"{path}.bias"]
    assert not model.eval().training and not layer.training


def test_a_namespace_may_refer_to_itself_and_to_its_owner():
    model = Holder(SimpleNamespace(gain=nn.Parameter(1.0)))
    model.held.again, model.held.owner = [model.held], model
    assert list(model.state_dict()) == ["held.gain"]
