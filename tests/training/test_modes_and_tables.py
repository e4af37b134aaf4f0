"""Which modules `fit` trains, and how it matches the names in a DataFrame."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, datasets, nn
from tinygrad_nn.training import predict

X, y = datasets.moons(32, seed=0)
TABLE = pd.DataFrame(X, columns=["a", "b"])
fit = partial(tn.fit, loss=nn.cross_entropy, epochs=2, progress=False)


def normalised():
    return nn.Sequential(nn.BatchNorm(2), nn.Layer(2, 2))


def steps_seen(model):
    return next(module for module in model.modules() if isinstance(module, nn.BatchNorm)).num_batches_tracked.item()


@pytest.mark.parametrize(
    "hold",
    [
        lambda model: model[0].requires_grad_(False).eval(),
        lambda model: model.eval()[0].requires_grad_(False),
        lambda model: model[0].eval(),
    ],
    ids=["frozen", "frozen in a model that is in eval", "only in eval"],
)
@pytest.mark.parametrize("earlier_epochs", [0, 1])
def test_statistics_that_the_user_holds_stay_through_every_fit(hold, earlier_epochs):
    fit(model := normalised(), X, y, epochs=earlier_epochs)
    hold(model)
    for _ in range(2):
        fit(model, X, y, validation=(X, y), callback=lambda _: None)
    assert steps_seen(model) == earlier_epochs


def test_what_fit_or_load_or_a_whole_eval_switched_off_trains_again(tmp_path):
    fit(model := normalised(), X, y)
    tn.save(tmp_path / "model", model)
    tn.load(tmp_path / "model", model := normalised())
    fit(outer := nn.Sequential(model, nn.Layer(2, 2)), X, y)
    fit(outer.eval(), X, y)
    assert steps_seen(model) == 6


def test_a_callback_can_freeze_the_statistics():
    model = normalised()
    fit(model, X, y, epochs=3, callback=lambda _: model[0].requires_grad_(False))
    assert steps_seen(model) == 1


def test_columns_are_matched_by_name_after_fit_and_after_load(tmp_path):
    fit(model := nn.Layer(2, 2), TABLE, y)
    tn.save(tmp_path / "model", model)
    tn.load(tmp_path / "model", loaded := nn.Layer(2, 2))
    expected, swapped = model(X).data, TABLE[["b", "a"]]
    for each in (model, loaded, tn.jit(loaded), tn.jit(loaded, trace_once=True)):
        for table in (TABLE, swapped):
            np.testing.assert_allclose(each(table).data, expected, rtol=1e-4)
            np.testing.assert_allclose(predict(each, table), expected, rtol=1e-4)
    np.testing.assert_allclose(model(swapped.iloc[0]).data, expected[0], rtol=1e-4)
    with pytest.raises(ValueError, match=r"\['b', 'c'\].*to_numpy"):
        model(TABLE.rename(columns={"b": "c"}))


def test_a_later_fit_matches_the_columns_of_inputs_and_targets():
    def weights(second):
        tn.seed(0)
        fit(model := nn.Layer(2, 2), TABLE, 2 * TABLE, loss=nn.mse)
        fit(model, second, 2 * second, loss=nn.mse)
        return model.weight.tolist()

    assert weights(TABLE[["b", "a"]]) == weights(TABLE)


@pytest.mark.parametrize("place", ["y", "sample_weight", "validation"])
def test_the_same_index_labels_in_another_order_raise(place):
    shuffled = pd.Series(y).sample(frac=1, random_state=0)
    options = {"y": y, place: (TABLE, shuffled) if place == "validation" else shuffled}
    with pytest.raises(ValueError, match=r"different orders.*y\.loc\[X\.index\]"):
        fit(nn.Layer(2, 2), TABLE, **options)


@pytest.mark.parametrize("fitted_on", [TABLE, {"x": TABLE}], ids=["by position", "by keyword"])
def test_columns_are_matched_however_the_table_is_passed(fitted_on):
    model, swapped = nn.Layer(2, 1), TABLE[["b", "a"]]
    tn.fit(model, fitted_on, TABLE["a"], nn.mse, epochs=1, progress=False)
    tn.fit(model, {"x": swapped}, TABLE["a"], nn.mse, epochs=1, progress=False)
    for output in model(swapped).data, model(x=swapped).data, tn.training.predict(model, swapped):
        np.testing.assert_allclose(output, model(TABLE.to_numpy()).data, atol=1e-6)


def test_a_model_around_a_fitted_one_takes_its_order_of_columns():
    inner, swapped = nn.MLP(2, [4, 2]), TABLE[["b", "a"]]
    fit(inner, TABLE, y)
    outer, expected = nn.Sequential(inner.requires_grad_(False), nn.Layer(2, 2)), inner(X).data
    np.testing.assert_array_equal(predict(outer[:1], swapped), expected)
    found = fit(outer, swapped, y, validation=(swapped, y))["val_loss"][-1]
    assert found == pytest.approx(nn.cross_entropy(outer[1](expected), y).item())


STRIPPING = {
    "vmap": lambda model, table: tn.vmap(model)(table),
    "grad": lambda model, table: tn.grad(lambda x: model(x).sum())(table),
    "jacobian": lambda model, table: tn.jacobian(model)(table),
    "predict": lambda model, table: predict(lambda x: model(x), table),
}


@pytest.mark.parametrize("call", STRIPPING.values(), ids=STRIPPING)
def test_columns_that_lose_their_names_must_be_in_the_fitted_order(call):
    model = nn.MLP(2, [4, 2])
    fit(model, TABLE, y)
    np.testing.assert_array_equal(Value(call(model, TABLE)).data, Value(call(model, X)).data)
    with pytest.raises(ValueError, match="not in the order"):
        call(model, TABLE[["b", "a"]])


GLOBAL_BLOCK = nn.Layer(2, 2)
HIDING = {
    "closure": lambda block: lambda x: x + block(x),
    "jit": lambda block: tn.jit(lambda x: x + block(x)),
    "parameter": lambda block: (lambda bias: lambda x: x + bias)(block.bias),
    "activation": lambda block: nn.Layer(2, 2, activation=lambda x: block(x)),
}


@pytest.mark.parametrize("hide", HIDING.values(), ids=HIDING)
def test_weights_that_only_a_function_holds_are_refused_unless_frozen_or_held_too(hide):
    block = nn.Layer(2, 2)
    model = nn.Sequential(hide(block), nn.Layer(2, 2))
    with pytest.raises(ValueError, match=r"'0(.activation)?' of the model hides the weights of '(block|bias)'"):
        fit(model, X, y)
    assert fit(nn.Sequential(model, block), X, y).epochs == 2
    block.requires_grad_(False)
    assert fit(model, X, y).epochs == 2


def test_weights_in_a_global_or_a_set_are_refused():
    with pytest.raises(ValueError, match="hides the weights of 'GLOBAL_BLOCK'"):
        fit(nn.Sequential(lambda x: GLOBAL_BLOCK(x), nn.Layer(2, 2)), X, y)
    model = nn.Layer(2, 2)
    model.others = {nn.Layer(2, 2)}
    with pytest.raises(ValueError, match=r"'others' of the model hides .* in a set"):
        fit(model, X, y)
