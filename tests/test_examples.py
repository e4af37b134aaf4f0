"""Each example runs, the slow ones at a reduced size, reaches what that size allows, and writes its picture."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example in a fresh directory, and gives its variables."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        (picture,) = (tmp_path / "out").glob(f"{name}.*")
        assert picture.stat().st_size > 1000
        return variables

    monkeypatch.chdir(tmp_path)
    yield run
    plt.close("all")


@pytest.fixture
def run_on_data(run, data_dir, monkeypatch):
    monkeypatch.setenv("TINYGRAD_NN_DATA", str(data_dir))
    monkeypatch.setitem(sys.modules, "pooch", None)  # so that nothing can be downloaded
    return run


def test_the_demo_learns_the_bundled_digits_in_native_code(run, capsys):
    found = run("digits")
    assert found["accuracy"] >= 0.96 and found["step"].native_kernels > 0
    printed = capsys.readouterr()
    assert f"{found['accuracy']:.2%}" in printed.out and "%|" not in printed.err


def test_the_demo_learns_the_usps_digits(run_on_data):
    assert run_on_data("digits", "--usps", "--epochs", "10")["accuracy"] >= 0.91


def test_the_first_models_reach_the_known_optima(run_on_data):
    found = run_on_data("first_models")
    assert (found["line"].bias.data, found["line"].weight.item()) == pytest.approx((-3.89578088, 1.19303364))
    assert (round(found["cost"], 6), found["accuracy"]) == (0.203498, 0.89)
    assert found["xor_accuracy"]["one neuron"] < 0.8 < 0.99 < found["xor_accuracy"]["a hidden layer"]


def test_exercise_4_gives_the_courses_figures(run_on_data):
    found = run_on_data("ng_exercise4", "--quick")
    assert [round(cost, 6) for cost in found["costs"]] == [0.287629, 0.383770]
    assert round(found["given_accuracy"], 3) == 0.975 and found["accuracy"] >= 0.95


def test_squared_error_learns_roweiss_digits(run_on_data):
    assert run_on_data("usps_squared_error", "--quick")["accuracy"] > 0.9


def test_both_networks_learn_a_part_of_mnist(run_on_data):
    assert min(run_on_data("mnist", "--quick")["accuracy"].values()) > 0.85


def test_house_prices_beat_a_straight_line(run_on_data):
    assert run_on_data("house_prices", "--quick")["r2"] > 0.72


def test_the_frequency_is_read_from_the_signal(run):
    assert run("frequency", "--quick")["r2"] > 0.9


def test_cross_validation_finds_the_middle_between_under_and_overfitting(run):
    found = run("overfitting", "--quick")
    training, validation = found["training"], found["validation"]
    assert validation.max() > max(validation[0, 0], validation[0, -1], validation[-1, -1]) + 0.02
    assert training[0, -1] > validation[0, -1] + 0.05


def test_the_recurrent_network_beats_the_bigram_model(run_on_data):
    found = run_on_data("names", "--quick")
    assert found["loss"] < found["bigram_loss"]


def test_the_transformer_learns_names_and_says_how_it_compares(run_on_data, capsys):
    found = run_on_data("gpt", "--quick")
    assert found["loss"] < 2.4 and len(set(found["written"])) > 5
    assert ("which beats" in capsys.readouterr().out) == (found["loss"] < found["gru_loss"])


def test_distilgpt2_gives_the_reference_logits_and_learns_by_lora(data_dir, distilgpt2, monkeypatch):
    monkeypatch.setenv("TINYGRAD_NN_DATA", str(data_dir))
    monkeypatch.setattr(sys, "argv", ["finetune", "--quick"])
    found = runpy.run_path(str(EXAMPLES / "finetune.py"), run_name="__main__")
    assert found["error"] < 1e-3 and found["after"] < found["before"] - 0.3


def test_the_phase_is_recovered_from_brightness_alone(run):
    assert run("phase_retrieval", "--quick")["error"] < 0.03
