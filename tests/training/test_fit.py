"""`tn.fit` against the loop that a user would write by hand."""

import gc
import pickle
import re
import sys
import tracemalloc
import weakref
from functools import partial, wraps

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tinygrad_nn as tn
from tinygrad_nn import Value, datasets, nn, optim
from tinygrad_nn.compiler.frontend.runner import Runner
from tinygrad_nn.training import DivergenceError, History, predict
from tinygrad_nn.training.objective import Objective
from tinygrad_nn.training.state import Learner

fit = partial(tn.fit, progress=False)
X, y = datasets.moons(64, seed=0)


def network():
    tn.seed(0)
    return nn.MLP(2, [8, 2], activation="tanh")


def assert_same_weights(a, b, rtol=0):
    for name, array in a.state_dict().items():
        np.testing.assert_allclose(array, b.state_dict()[name], rtol=rtol, atol=rtol / 10, err_msg=name)


class Spy(nn.Module):
    """Remembers the rows of each training batch."""

    def __init__(self, inner):
        self.inner, self.seen = inner, []

    def forward(self, x):
        if self.training:
            self.seen.append(tuple(x.data[:, 0].astype(int).tolist()))
        return self.inner(x)


def batches_of(rows, inner=None, **options):
    spy = Spy(inner or nn.Layer(1, 1))
    fit(spy, np.arange(rows, dtype=float)[:, None], np.zeros(rows), nn.mse, **options)
    return spy.seen


@pytest.mark.parametrize("batch_size", [24, None])
def test_fit_is_the_plain_loop(batch_size):
    model, twin, weights = network(), network(), np.linspace(0, 2, 64)
    opt, twin_opt = optim.SGD(model.parameters(), 0.5, 0.9), optim.SGD(twin.parameters(), 0.5, 0.9)
    options = {"shuffle": False, "l2": 0.01, "max_grad_norm": 0.2, "sample_weight": weights}
    schedule = optim.ExponentialLR(opt, 0.5)
    history = fit(model, X, y, nn.cross_entropy, opt, epochs=3, batch_size=batch_size, schedule=schedule, **options)
    for epoch in range(3):
        total = 0
        for rows in np.split(np.arange(64), [24, 48] if batch_size else []):
            twin_opt.zero_grad()
            loss = nn.cross_entropy(twin(X[rows]), y[rows], sample_weight=weights[rows])
            (loss * weights[rows].mean() / weights.mean() + nn.l2_penalty(twin, 0.01)).backward()
            optim.clip_grad_norm(twin.parameters(), 0.2)
            twin_opt.step()
            total += loss.item() * weights[rows].sum()
        assert history["loss"][epoch] == pytest.approx(total / weights.sum(), rel=1e-5)
        twin_opt.lr /= 2
    assert history["lr"] == [0.5, 0.25, 0.125]
    assert_same_weights(model, twin, rtol=1e-4)


def test_each_epoch_takes_every_row_once_in_a_new_order():
    tn.seed(0)
    seen = batches_of(10, epochs=2, batch_size=4)
    first, second = sum(seen[:3], ()), sum(seen[3:], ())
    assert list(map(len, seen)) == [4, 4, 2] * 2
    assert sorted(first) == sorted(second) == list(range(10)) and first != second


def test_batch_normalisation_never_gets_a_last_batch_of_one_row():
    assert list(map(len, batches_of(9, nn.BatchNorm(1), epochs=1, batch_size=4))) == [4, 5]
    assert list(map(len, batches_of(9, epochs=1, batch_size=4))) == [4, 4, 1]


def test_a_held_out_share_is_never_trained_on_even_by_a_later_fit():
    first, second = (sum(batches_of(20, epochs=1, validation=0.25), ()) for _ in range(2))
    assert len(first) == 15 and set(first) == set(second) != set(range(15))


def test_a_batch_with_no_weight_is_passed_over():
    assert batches_of(4, epochs=1, batch_size=2, shuffle=False, sample_weight=[0, 0, 1, 1]) == [(2, 3)]


def test_a_model_that_changes_between_steps_is_not_stale():
    class Annealed(nn.Module):
        def __init__(self):
            self.w, self.k = nn.Parameter(1.0), 0

        def forward(self, x):
            self.k += 1
            return self.w * self.k * x

    model = Annealed()
    assert fit(model, [1.0], [0.0], nn.mse, optim.SGD([model.w], lr=0), epochs=3)["loss"] == [1, 4, 9]


class Wrapped(nn.Module):
    """The same model, but as a user's class."""

    def __init__(self, inner):
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


IMAGES, TOKENS = np.random.default_rng(0).normal(size=(64, 1, 6, 6)), np.arange(192).reshape(64, 3) % 7
STOCK = {
    "dropout and statistics": lambda: (
        nn.Sequential(nn.Layer(2, 5), nn.BatchNorm(5, momentum=None), "gelu", nn.Dropout(0.3), nn.Layer(5, 2)),
        X,
        nn.cross_entropy,
    ),
    "images": lambda: (
        nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Layer(8, 2), nn.softmax),
        IMAGES,
        nn.categorical_cross_entropy,
    ),
    "tokens": lambda: (
        nn.Sequential(nn.Embedding(7, 2, 0), nn.Flatten(), nn.LayerNorm(6), nn.Neuron(6, "sigmoid")),
        TOKENS.astype(float),
        nn.binary_cross_entropy,
    ),
}


@pytest.mark.parametrize("kind", STOCK)
def test_a_model_of_stock_parts_trains_as_a_users_class_does(kind):
    def trained(wrap):
        tn.seed(0)
        inner, inputs, loss = STOCK[kind]()
        model, opt = wrap(inner), optim.SGD(inner.parameters(), 0.1, 0.9)
        assert Objective(Learner(model, opt), loss, 0, None).is_stock() == (model is inner)
        options = {"l2": 0.01, "max_grad_norm": 1, "sample_weight": 1 + y, "schedule": optim.StepLR(opt, 1, 0.5)}
        return inner, fit(model, inputs, y, loss, opt, epochs=3, batch_size=16, validation=0.25, **options)

    (stock, history), (own, expected) = trained(lambda model: model), trained(Wrapped)
    np.testing.assert_allclose(list(history.values()), list(expected.values()), rtol=1e-4)
    assert_same_weights(stock, own, rtol=1e-3)


@pytest.mark.parametrize("place", ["activation", "step", "forward", "optimizer", "added by a callback"])
def test_a_users_function_runs_for_every_batch_wherever_it_is(place):
    calls, model = [], nn.Sequential(network())
    opt, layer, options = optim.SGD(model.parameters()), model[0].layers[0], {"epochs": 1}

    def counted(function):
        return wraps(function)(lambda *args: (calls.append(1), function(*args))[1])

    if place == "activation":
        layer.activation = counted(nn.tanh)
    elif place == "step":
        model.append(counted(nn.tanh))
    elif place == "forward":
        layer.forward = counted(layer.forward)
    elif place == "optimizer":
        opt.step = counted(opt.step)
    else:
        options = {"epochs": 2, "callback": lambda _: model.append(counted(nn.tanh))}
    fit(model, X, y, nn.cross_entropy, opt, batch_size=16, **options)
    assert len(calls) == 4


def test_a_callback_can_freeze_a_layer_of_a_stock_model():
    model, seen = network(), []

    def freeze(history):
        seen.append(model.layers[0].requires_grad_(False).weight.tolist())

    fit(model, X, y, nn.cross_entropy, epochs=3, callback=freeze)
    assert seen[0] == seen[2] != network().layers[0].weight.tolist()


@pytest.mark.parametrize("batch_size", [2, None])
def test_a_model_that_writes_to_its_input_changes_no_later_epoch(batch_size):
    class Doubling(Scale):
        def forward(self, x):
            x *= 2
            return self.w * x

    model, x = Doubling(1.0), np.ones(4)
    opt = optim.SGD([model.w], lr=0)
    history = fit(model, x, 0 * x, nn.mse, opt, epochs=3, batch_size=batch_size, validation=(x, 0 * x))
    assert history["loss"] == history["val_loss"] == [4, 4, 4] and (x == 1).all()


@pytest.mark.parametrize("columns", [slice(None), slice(1, None)], ids=["whole", "sliced"])
def test_a_large_array_is_read_where_it_lies(tmp_path, columns):
    np.save(tmp_path / "X.npy", np.ones((20_000, 100), np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")[:, columns]
    model = nn.Neuron(mapped.shape[1])
    train = partial(fit, model, mapped, np.zeros(20_000), nn.mse, epochs=1, batch_size=500, validation=0.1)
    train()  # which compiles
    tracemalloc.start()
    train(), predict(model, mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 4


@pytest.mark.parametrize("wrap", [lambda model: model, Wrapped], ids=["stock", "a user's class"])
def test_fit_lets_go_of_the_data_without_the_cycle_collector(wrap):
    model, data = wrap(network()), X.copy()
    alive = weakref.ref(data)
    gc.disable()
    try:
        fit(model, data, y, nn.cross_entropy, epochs=5, batch_size=16, validation=(data, y))
        del data
        assert alive() is None
    finally:
        gc.enable()


def test_data_of_another_length_and_other_settings_need_no_new_code(monkeypatch):
    fit(network(), X, y, nn.cross_entropy, epochs=1, batch_size=16, l2=0.1, max_grad_norm=1)
    compiled, compile_ = [], Runner.compile
    monkeypatch.setattr(Runner, "compile", lambda runner: (compiled.append(runner), compile_(runner))[1])
    fit(network(), X[:48], y[:48], nn.cross_entropy, epochs=1, batch_size=16, l2=0.2, max_grad_norm=2)
    assert not compiled


def test_predict_compiles_many_images_and_gives_the_same(monkeypatch):
    model = STOCK["images"]()[0]
    monkeypatch.setattr("tinygrad_nn.training.evaluation._SIZE_WORTH_COMPILING", IMAGES.size)
    np.testing.assert_allclose(predict(model, IMAGES), model(IMAGES).data, rtol=1e-4)


def test_the_validation_loss_of_a_saturated_sigmoid_is_exact():
    model = nn.Neuron(1, "sigmoid", bias=False)
    model.weight.data, opt = [50.0], optim.SGD(model.parameters(), lr=0)
    assert fit(model, [[1]], [0], nn.binary_cross_entropy, opt, epochs=1, validation=([[2]], [0]))["val_loss"] == [100]


def test_validation_and_metrics_are_exact_over_many_chunks_with_dropout_off():
    tn.seed(0)
    model = nn.Sequential(nn.Layer(2, 4), nn.Dropout(0.5), nn.Layer(4, 1))
    X_val, y_val = datasets.moons(2500, seed=1)
    worst = lambda prediction, target: np.abs(prediction[:, 0] - target).max()
    history = fit(model, X, y, "mse", epochs=1, validation=(X_val, y_val), metrics={"r2": nn.r2, "worst": worst})
    assert not model.training
    assert history["val_loss"] == [pytest.approx(nn.mse(model(X_val), y_val).item())]
    assert history["val_r2"] == [pytest.approx(nn.r2(model(X_val), y_val).item(), rel=1e-5)]
    assert history["worst"] == [pytest.approx(worst(model(X).data, y))]


def test_predict_turns_dropout_off_only_meanwhile():
    model = nn.Sequential(nn.Dropout(0.5))
    np.testing.assert_array_equal(predict(model, X), X)
    assert all(module.training for module in model.modules())


def test_predict_refuses_a_model_with_several_results():
    with pytest.raises(TypeError, match="gave a tuple"):
        predict(nn.GRU(2, 3), X)


def test_early_stopping_goes_back_to_the_best_epoch():
    model, states = network(), []
    noise = np.random.default_rng(0).integers(2, size=64)
    options = {"validation": (X, y), "patience": 3, "callback": lambda _: states.append(model.state_dict())}
    history = fit(model, X, y * noise, nn.cross_entropy, optim.Adam(model.parameters(), 0.02), epochs=200, **options)
    assert 1 < history.best_epoch == history.epochs - 3 < 197
    np.testing.assert_equal(model.state_dict(), states[history.best_epoch - 1])


def test_a_plateau_schedule_watches_the_validation_loss():
    model = network()
    schedule = optim.ReduceLROnPlateau(optim.Adam(model.parameters(), 0.01), patience=0)
    history = fit(model, X, y, nn.cross_entropy, epochs=3, validation=(X, 1 - y), schedule=schedule)
    assert history["lr"] == pytest.approx([0.01, 0.01, 0.001])


def test_a_callback_stops_training_by_returning_true():
    assert fit(network(), X, y, nn.cross_entropy, callback=lambda history: history.epochs == 2).epochs == 2
    assert fit(network(), X, y, nn.cross_entropy, epochs=3, callback=lambda history: "a figure").epochs == 3


def test_lbfgs_takes_the_full_batch_and_finds_the_ridge_solution():
    model = nn.Neuron(2, bias=False, dtype=np.float64)
    history = fit(model, X, y, nn.mse, optim.LBFGS(model.parameters()), epochs=1, l2=0.1)
    np.testing.assert_allclose(model.weight.data, np.linalg.solve(X.T @ X + 6.4 * np.eye(2), X.T @ y), rtol=1e-4)
    assert history["loss"] == [pytest.approx(nn.mse(model(X), y).item())]


def test_a_log_gets_a_plain_line_and_no_bar(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    tn.fit(network(), X, y, nn.cross_entropy, epochs=3, metrics="accuracy")
    assert re.fullmatch(r"epoch 3/3: loss=[\d.]+, accuracy=[\d.]+\n", capsys.readouterr().err)


@pytest.mark.parametrize("data", [(X, y), (lambda: iter([(X, y)]),)], ids=["arrays", "batches"])
def test_the_progress_bar_shows_the_epoch_and_the_scores(data, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    tn.fit(network(), *data, loss=nn.cross_entropy, epochs=2, metrics="accuracy")
    shown = capsys.readouterr().err
    assert "epoch 2/2: 100%" in shown and "accuracy=" in shown
    fit(network(), X, y, nn.cross_entropy, epochs=1)
    assert capsys.readouterr() == ("", "")


TABLE = pd.DataFrame(X, columns=["a", "b"], index=np.arange(64)[::-1])
FORMS = {
    "lists": (X.tolist(), y.tolist()),
    "frames": (TABLE, pd.DataFrame({"y": y}, TABLE.index)),
    "nullable": (TABLE.astype("Float64"), pd.Series(y, TABLE.index, "Int64")),
    "categories": (TABLE.astype(object), pd.Series(y, TABLE.index + 99, "category")),
    "other dtypes": (np.asfortranarray(X).astype(">f8"), y.astype(np.uint8)),
    "float labels": (Value(X), y.astype(float)),
    "bool labels": (tuple(X), y == 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_data_in_any_form_trains_the_same(form):
    fit(expected := network(), X, y, nn.cross_entropy, epochs=1)
    with tn.no_grad():
        fit(model := network(), *FORMS[form], nn.cross_entropy, epochs=1)
    assert_same_weights(model, expected, rtol=1e-6)


def test_a_table_may_mix_numbers_and_booleans():
    table = pd.DataFrame({"size": [1.5, 2.5], "count": pd.array([3, None], "Int64"), "is_red": [True, False]})
    np.testing.assert_array_equal(predict(lambda x: x, table), [[1.5, 3, 1], [2.5, np.nan, 0]], strict=True)


def test_validation_columns_are_matched_by_name():
    run = lambda table: fit(network(), TABLE, y, nn.cross_entropy, epochs=1, validation=(table, y))["val_loss"]
    assert run(TABLE[["b", "a"]]) == run(TABLE)


def spoilt(array, at, value):
    array = array.astype(float)
    array[at] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoilt(X, (17, 1), np.nan)}, "X has NaN in row 17, column 1"),
        ({"y": spoilt(y, 5, np.inf)}, "y has infinity in row 5"),
        ({"X": TABLE.astype("Float64").mask(X[9, 0] == TABLE)}, "X has NaN in row 9, column 0"),
        ({"validation": (spoilt(X, 3, np.nan), y)}, "validation X has NaN in row 3"),
        ({"y": y[:-1]}, "X has 64 rows, but y has 63"),
        ({"X": X[:0], "y": y[:0]}, "at least one"),
        ({"y": ["cat"] * 64}, "y can't be used.*cat.*np.unique"),
        ({"X": [[1, 2], [3]] * 32}, "X can't be used.*differ in length"),
        ({"X": sparse.csr_array(X)}, "sparse"),
        ({"sample_weight": -np.ones(64)}, "0 or more"),
        ({"validation": (TABLE.rename(columns={"b": "c"}), y), "X": TABLE}, r"\['b', 'c'\]"),
        ({"validation": 0.001}, "hold out 0 of 64"),
        ({"validation": X}, "a pair"),
        ({"validation": 0.5, "sample_weight": np.arange(64) == 0}, "only rows whose sample_weight is 0"),
        ({"patience": 3}, "validation"),
        ({"resume": True}, "checkpoint"),
        ({"checkpoint": True}, "path of a file"),
        ({"loss": "Layer"}, "'Layer' is no loss"),
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": 1.5}, "epochs"),
        ({"metrics": ["acuracy"]}, "'acuracy' is no loss or metric"),
        ({"metrics": [lambda p, t: 0, lambda p, t: 1]}, "same name"),
        ({"optimizer": optim.SGD([nn.Parameter(1.0)])}, "none of this model's parameters"),
        ({"optimizer": optim.SGD}, "optimizer can't be a type"),
        ({"loss": lambda p, t: 1.0}, "no gradient"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_before_any_weight_changes(change, message):
    model = network()
    with pytest.raises((ValueError, TypeError), match=message):
        fit(model, **{"X": X, "y": y, "loss": nn.cross_entropy, **change})
    assert_same_weights(model, network())


def test_a_metric_must_give_one_number():
    with pytest.raises(ValueError, match="error must give one number"):
        fit(network(), X, y, nn.cross_entropy, metrics={"error": lambda p, t: p[:, 0] - t})


def test_a_label_out_of_range_raises():
    with pytest.raises(IndexError, match="label 2"):
        fit(network(), X, y + 1, nn.cross_entropy)


def test_ctrl_c_leaves_the_weights_of_the_last_whole_step():
    calls = iter(range(3))

    def interrupted(prediction, target):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return nn.cross_entropy(prediction, target)

    fit(expected := network(), X, y, nn.cross_entropy, epochs=1)
    with pytest.raises(KeyboardInterrupt):
        fit(model := network(), X, y, interrupted)
    assert not model.training
    assert_same_weights(model, expected)
    assert fit(model, X, y, nn.cross_entropy, epochs=1).epochs == 1


class Scale(nn.Module):
    def __init__(self, w):
        self.w = nn.Parameter(w)
        self.register_buffer("mask", [-np.inf, 0])

    def forward(self, x):
        return self.w * x


def test_divergence_names_the_step_and_the_op_and_keeps_the_last_finite_weights():
    model = Scale(1.0)  # each step multiplies w by 1 - 2 lr = -1e20, and the ninth loss is (1e160)²
    with pytest.raises(DivergenceError, match=r"(?s)epoch 3, step 1: the loss was inf.*in mse.*too large") as caught:
        fit(model, np.ones(4), np.zeros(4), nn.mse, optim.SGD([model.w], lr=5e19), batch_size=1)
    assert model.w.data == pytest.approx(1e160)
    assert pickle.loads(pickle.dumps(caught.value)).history.epochs == 2


@pytest.mark.parametrize("position", [1, 3])
def test_a_bad_gradient_under_a_finite_loss_is_caught_even_in_the_last_step(position):
    model, x = Scale(1.0), np.arange(4.0) != position
    opt = optim.Adam([model.w], lr=0.1)
    with pytest.raises(DivergenceError, match=rf"(?s)epoch 1, step {position + 1}: 'w' stopped being finite.*sqrt"):
        fit(model, x, x, lambda p, t: np.sqrt(p).sum(), opt, epochs=1, batch_size=1, shuffle=False)
    assert model.w.data == pytest.approx(1 - 0.1 * position, abs=0.01)
    assert opt.state_dict()["state"][0]["step"] == position


def test_divergence_is_replayed_with_the_same_dropout_and_order():
    tn.seed(0)
    model = nn.Sequential(nn.Layer(2, 8), nn.Dropout(0.3), nn.Layer(8, 1))
    with pytest.raises(DivergenceError, match=r"step \d+: the loss was"):
        fit(model, 10 * X, y, nn.mse, optim.SGD(model.parameters(), lr=1), batch_size=4)
    assert 1e3 < max(np.abs(array).max() for array in model.state_dict().values()) < np.inf


@pytest.mark.parametrize("batch_size", [32, None])
def test_a_divergence_after_many_short_epochs_ends_as_it_does_with_a_copy_for_each(batch_size):
    def diverged(**options):
        tn.seed(0)
        model = nn.Sequential(nn.Dropout(0.1), nn.Layer(2, 1))
        opt = optim.SGD(model.parameters(), lr=2, momentum=0.5)
        with pytest.raises(DivergenceError) as caught:
            fit(model, X, y, nn.mse, opt, epochs=999, batch_size=batch_size, validation=(X, y), **options)
        assert caught.value.history.epochs > 10
        return str(caught.value), model.state_dict(), opt.state_dict(), nn.random.get_state()

    with np.errstate(all="ignore"):
        np.testing.assert_equal(diverged(), diverged(callback=lambda _: None))


def test_a_failure_that_cannot_be_replayed_goes_back_to_the_start_of_the_epoch():
    model, factors = Scale(1.0), iter([1, np.nan])
    with pytest.raises(DivergenceError, match="by step 2. A replay did not"):
        fit(model, np.ones(4), np.zeros(4), lambda p, t: nn.mse(p, t) * next(factors, 1), batch_size=1)
    assert model.w.data == 1


def test_a_history_stays_aligned_when_its_names_change():
    history = History()
    history.add({"loss": 2, "a": 1})
    history.add({"loss": 1, "b": 3})
    np.testing.assert_equal(dict(history), {"loss": [2, 1], "a": [1, np.nan], "b": [np.nan, 3]})
    assert repr(history) == "History(epochs=2, loss=1, a=nan, b=3)"
