"""Settings, frames and exports, without a browser."""

import base64
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import nn
from tinygrad_nn.playground import data
from tinygrad_nn.playground.own_data import own_dataset
from tinygrad_nn.playground.settings import LOSSES_OF_TASK, TABLE
from tinygrad_nn.playground.tab import Tab

SMALL = "layers=3&points=40&test=20"


def content(reply):
    return base64.b64decode(reply["file"]["bytes"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("lr", "nan", "learning rate must be a number from 0 to 100"),
        ("lr", "-1", "from 0 to 100"),
        ("batch_size", "2.5", "whole number from 1 to 10,000"),
        ("points", "1e9", "from 20 to 2,000"),
        ("seed", "", "whole number"),
        ("layers", "4,13", "from 1 to 12"),
        ("layers", "1,1,1,1,1,1,1", "from 0 to 6 hidden layers"),
        ("features", "", "from 1 to 7 features"),
        ("activation", "softmax", "one of tanh, relu"),
        ("loss", "huber", "for classification is one of cross_entropy, hinge, mse"),
        ("data", "own", "playground.launch(X, y)"),
        ("painted", "1_2", "x_y_colour"),
        ("painted", "0_0_3", "from 0 to 2"),
        ("colour", "red", "no setting named"),
    ],
)
def test_a_bad_setting_is_refused_with_its_limits_and_changes_nothing(visit, name, text, message):
    ask = visit(SMALL)
    settings, run = ask.tab.settings, ask.tab.run
    assert message in ask("change", settings={"noise": "5", name: text})["error"]
    assert (ask.tab.settings, ask.tab.run) == (settings, run)


@pytest.mark.parametrize("name", TABLE)
def test_every_setting_has_limits(visit, name):
    ask = visit(SMALL)
    assert all("error" in ask("change", settings={name: value}) for value in ["inf", "1e12", None, {"a": 1}])


@pytest.mark.parametrize(
    "message",
    [
        "",
        "7",
        b"\xff",
        '{"do": "answer"}',
        '{"do": []}',
        '{"do": "step", "epochs": 9}',
        '{"do": "change", "settings": 3}',
        '{"do": "explore", "row": -1}',
        '{"do": "edit", "layer": 2, "unit": 0, "value": 1}',
        '{"do": "edit", "layer": 0, "unit": 0, "source": 0, "value": NaN}',
    ],
)
def test_a_malformed_request_gets_an_error(visit, message):
    assert list(visit(SMALL).tab.answer(message)) == ["error"]


def test_a_url_keeps_its_good_settings_and_names_the_bad_one(visit):
    reply = visit("loss=huber&lr=fast&data=hills&layers=").opened
    assert "learning rate" in reply["error"]
    assert [reply["settings"][name] for name in ["loss", "lr", "data", "layers"]] == ["huber", 0.003, "hills", []]


def test_the_url_restores_every_setting(visit):
    changes = {"data": "painted", "painted": "-1.25_0.5_0,2_1e-05_2", "l1": "1e-5", "features": "sin1,x2", "layers": ""}
    reply = visit()("change", settings=changes)
    assert visit(reply["query"]).opened["settings"] == reply["settings"]


def test_a_new_pace_continues_the_run_and_a_new_network_starts_over(visit):
    ask = visit(SMALL)
    before = ask.train(2)
    ask("change", settings={"lr": "0", "edges": "gradients"})
    after = ask.train(1)
    assert (after["epoch"], after["weights"]) == (3, before["weights"])
    assert ask("change", settings={"layers": "3,2"})["frame"]["epoch"] == 0


@pytest.mark.parametrize("name", data.PRESETS)
def test_every_data_set_has_a_frame_under_each_of_its_losses(visit, name):
    for loss in LOSSES_OF_TASK["classification" if data.PRESETS[name].classes else "regression"]:
        reply = visit(f"{SMALL}&data={name}&loss={loss}").opened
        assert "error" not in reply and reply["scene"]["counts"] == {"train": 32, "test": 8}
        assert 0 < reply["frame"]["train"]["loss"] < 10


def test_the_gradient_of_an_edge_is_the_slope_of_the_train_loss(visit):
    ask = visit(SMALL)
    frame, edge = ask.opened["frame"], {"layer": 0, "unit": 2, "source": 1}
    low, high = (ask("edit", **edge, value=frame["weights"][0][2][1] + h)["frame"] for h in (-0.01, 0.01))
    slope = (high["train"]["loss"] - low["train"]["loss"]) / 0.02
    assert frame["gradients"][0][2][1] == pytest.approx(slope, rel=0.01)


def test_the_flow_through_an_edge_is_the_mean_size_of_each_points_gradient(visit):
    ask = visit(SMALL)
    run, sizes = ask.tab.run, []
    for row in run.train_rows:
        run.model.zero_grad()
        run.sample_loss(row).backward()
        sizes.append(abs(run.model.layers[0].weight.grad))
    assert ask.opened["frame"]["flows"][0] == pytest.approx(np.mean(sizes, axis=0), rel=1e-4)


def test_the_surface_has_x1_to_the_right_and_x2_upwards(visit):
    ask = visit("layers=")
    for source, value in [(0, 1), (1, 0.3), (None, 0)]:
        surface = ask("edit", layer=0, unit=0, source=source, value=value)["frame"]["surface"]
    levels = np.frombuffer(base64.b64decode(surface["bytes"]), np.int8).reshape(surface["side"], -1)
    assert levels[0, -1] > levels[-1, -1] > 0 > levels[0, 0] > levels[-1, 0]


@pytest.mark.parametrize(("activation", "mark"), [("relu", "dead"), ("tanh", "saturated"), ("sigmoid", "saturated")])
def test_a_unit_that_passes_no_gradient_is_marked(visit, activation, mark):
    frame = visit(f"{SMALL}&activation={activation}")("edit", layer=0, unit=1, value=-50)["frame"]
    assert frame["health"] == [["", mark, ""]]
    assert frame["gradients"][0][1] == pytest.approx([0, 0])


def test_a_diverged_run_stops_and_still_answers(visit):
    ask = visit("data=plane&layers=&optimizer=sgd&lr=100&batch_size=10")
    frame = ask.train(3)
    assert frame["hasDiverged"] and frame["epoch"] == 1
    assert "lesson" in ask("explore", row=0) and "file" in ask("script") and "file" in ask("weights")
    assert ask("reset")["frame"] == ask.opened["frame"]


def test_an_empty_canvas_asks_for_points(visit):
    ask = visit("data=painted")
    assert not ask.opened["frame"]["hasDiverged"]
    assert all("paint some" in ask(action)["error"] for action in ["play", "step", "script"])


def test_tabs_in_other_threads_do_not_disturb_a_run(visit):
    run = lambda seed: visit(f"{SMALL}&seed={seed}").train(5)["weights"]
    alone = run(1)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, [1, 2, 1, 3, 1, 4]))
    assert together[::2] == [alone] * 3 and together[1] != alone


@pytest.mark.parametrize(
    ("query", "own"),
    [
        (f"{SMALL}&data=spiral3&loss=hinge&optimizer=momentum&activation=relu&features=x1,x1x2,sin2&seed=7", None),
        (f"{SMALL}&data=hills&loss=huber&optimizer=rmsprop&activation=sigmoid", None),
        ("data=painted&layers=&test=0&painted=1_1_0,-1_0.5_1,0_2_1", None),
        ("layers=2", own_dataset(np.asfortranarray(np.random.default_rng(0).normal(1e6, 9, (20, 2))), np.arange(20))),
    ],
    ids=["three classes", "regression", "painted", "own"],
)
def test_the_script_repeats_the_run_bit_for_bit(visit, query, own):
    ask = visit(query, own)
    ask.train(3)
    ask("edit", layer=0, unit=0, source=1, value=9)
    ask("edit", layer=0, unit=0, source=1, value=0.7)
    ask("edit", layer=0, unit=0, value=-0.2)
    ask("change", settings={"lr": "0.01", "batch_size": "8", "l1": "0.001", "l2": "0.01"})
    ask("explore", row=1)
    frame = ask.train(2)
    names = {}
    exec(content(ask("script")), names)
    assert [layer.weight.tolist() for layer in names["model"].layers] == frame["weights"]
    assert [layer.bias.tolist() for layer in names["model"].layers] == frame["biases"]


def test_the_exported_weights_load_into_an_mlp(visit, tmp_path):
    ask = visit(SMALL)
    frame = ask.train(2)
    (tmp_path / "weights.safetensors").write_bytes(content(ask("weights")))
    model = nn.MLP(2, [3, 1], activation="tanh")
    tn.load(tmp_path / "weights.safetensors", model)
    assert [layer.weight.tolist() for layer in model.layers] == frame["weights"]


def test_a_run_leaves_the_seed_of_later_threads_alone():
    def in_a_new_thread(function):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()

    def drawn_after_a_run(seed):
        tn.seed(seed)
        in_a_new_thread(lambda: Tab().open(SMALL))
        return in_a_new_thread(lambda: nn.Layer(2, 2).weight.tolist())

    assert drawn_after_a_run(1) == drawn_after_a_run(1) != drawn_after_a_run(2)


def test_an_undone_run_goes_on_as_if_nothing_had_happened(visit):
    ask = visit(SMALL)
    ask.train(2)
    ask("change", settings={"layers": "5", "lr": "1"})
    other = ask.train(1)
    assert ask("undo")["frame"]["epoch"] == 2 and ask("redo")["frame"] == other
    ask("undo")
    assert ask.train(2) == visit(SMALL).train(4)
    assert ask("undo")["frame"]["epoch"] == 4  # there is nothing older


def test_many_changes_do_not_push_a_trained_run_out_of_the_history(visit):
    ask = visit(SMALL)
    trained = ask.train(2)
    history = [ask("change", settings={"seed": seed}) for seed in range(1, 41)][-1]["history"]
    assert len(history["past"]) == 30
    assert [ask("undo") for _ in range(30)][-1]["frame"] == trained
