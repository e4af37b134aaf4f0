"""The benchmark catches wrong answers and failures, and reports what it measured. No test here depends on a time."""

import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import models, report, rows
from benchmarks.__main__ import main
from benchmarks.harness import Contender, Harness, Measurement, Workload, disagreement
from benchmarks.models import MODELS
from benchmarks.rows import Row
from benchmarks.verdicts import judge, sweep_summary


def measured(**times):
    return {name: Measurement({"time": samples}) for name, samples in times.items()}


def row(name="tiny", peers=("jax", "torch"), **target):
    return Row(name, Workload({}), "jit", peers, **target)


def test_a_name_picks_its_row_and_those_under_it():
    names = lambda *picks: {each.name for each in rows.named(rows.all_rows(), picks)}
    assert names("tiny") == {"tiny"}
    assert names("scalar", "gradient/1000") == {"scalar", "scalar/memory", "gradient/1000"}
    assert len(names("sweep/03")) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["tinny"], "Choose from: tiny, digits"), (["--only", "jax"], "no row is left"), (["--rounds", "0"], "1 or more")],
)
def test_a_bad_command_says_what_to_change(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


def test_a_row_without_its_peers_claims_no_target():
    [alone] = rows.among([row(at_least=3)], {"jit"})
    verdict = judge(alone, measured(jit=[1e-5]))
    assert (verdict.ours, verdict.ratio, verdict.holds) == ("10 us", "", "")


def test_the_ratio_is_between_our_median_and_the_fastest_peers():
    times = measured(jit=[1, 2, 90], jax=[1, 8, 9], torch=[5, 5, 5])
    assert judge(row(at_least=2.5), times).speedup == 2.5
    assert [judge(row(at_least=target), times).holds for target in (2.5, 2.6)] == ["yes", "NO"]
    assert [judge(row(at_most=target), times).holds for target in (0.4, 0.39)] == ["yes", "NO"]


def test_a_failed_peer_is_not_left_out_of_the_comparison():
    verdict = judge(row(at_least=2), measured(jit=[1], torch=[9]) | {"jax": Measurement(failure="crashed")})
    assert (verdict.holds, verdict.speedup) == ("FAILED", None)


def test_the_sweep_gives_its_geometric_mean_and_both_extremes():
    verdicts = [judge(row("sweep/0", ("jax",), at_least=1), measured(jit=[1], jax=[time])) for time in (2, 0.5, 8)]
    assert [each.speedup for each in sweep_summary(verdicts)] == pytest.approx([2, 0.5, 8])
    assert sweep_summary(verdicts)[0].holds == "NO"
    assert sweep_summary([*verdicts, replace(verdicts[0], holds="FAILED")])[0].holds == "FAILED"


def test_the_sweep_is_seeded_and_covers_every_choice():
    sweep = models.random_models(0, 24)
    assert sweep == models.random_models(0, 24) != models.random_models(1, 24)
    assert {word for name in sweep for word in name.split()} >= {
        *models.ACTIVATIONS,
        *models.LOSSES,
        *models.OPTIMIZERS,
        "float32",
        "float64",
    }
    assert {len(model.layers) for model in sweep.values()} == {1, 2, 3, 4, 5}
    assert np.mean([layer.n_out % 8 != 0 for model in sweep.values() for layer in model.layers]) > 0.75


def test_the_arithmetic_of_a_step_leaves_out_the_gradient_of_the_data():
    assert MODELS["mnist"].flops() == 2 * 64 * (2 * 784 * 128 + 3 * 128 * 10)


@pytest.mark.parametrize("wrong", [[1.0, 2.01], [1.0, math.nan], [1.0, math.inf], [1.0]])
def test_a_wrong_answer_disagrees_on_whichever_side_it_is(wrong):
    right = [1.0, 2.0]
    assert disagreement([right, [1.0, 2.000001]], [right, right], 1e-4) is None
    assert "call 2" in disagreement([right, wrong], [right, right], 1e-4)
    assert "call 2" in disagreement([right, right], [right, wrong], 1e-4)


def test_a_contender_that_is_wrong_or_raises_fails_alone_and_is_not_timed():
    [tiny, _] = rows.named(rows.all_rows(), ["tiny"])
    contenders = {
        "wrong": Contender("ours.training", ("eager", replace(MODELS["tiny"], optimizer="SGD"))),
        "raises": Contender("ours.training", ("no such mode", MODELS["tiny"])),
        **{name: tiny.workload.contenders[name] for name in ["jit", "eager"]},
    }
    with Harness() as harness:
        result = harness.measure(replace(tiny.workload, contenders=contenders, round_seconds=0.001), contenders, 2)
    assert result["wrong"].failure.startswith("disagrees with eager")
    assert "no such mode" in result["raises"].failure
    assert [len(result[name].samples["time"]) for name in contenders] == [0, 0, 2, 2]


def test_a_failure_shows_in_the_table_and_in_the_exit_code(monkeypatch, capsys):
    broken = Workload({"jit": Contender("others.no_such_builder")})
    monkeypatch.setattr(rows, "all_rows", lambda *_: [Row("broken", broken, "jit")])
    assert main([]) == 1
    output = capsys.readouterr()
    assert "FAILED" in output.out
    assert "no_such_builder" in output.err


def test_our_side_keeps_up_with_the_public_api(tmp_path, monkeypatch):
    from benchmarks.sides import ours

    monkeypatch.chdir(tmp_path)
    losses = lambda mode, model: [step() for step in [ours.training(mode, model)] for _ in range(3)]
    for name in ["cnn", "lstm"]:
        assert losses("trace_once", MODELS[name]) == pytest.approx(losses("eager", MODELS[name]), rel=1e-4)
    assert ours.scalar("trace_once", 2)()[0] == pytest.approx(ours.scalar("eager", 2)()[0])
    assert ours.gradient("trace_once", 10)()[1].shape == ours.chain()().shape == (10,)
    assert ours.jacobian("eager")().shape == (200, 5)
    assert next(ours.fit(MODELS["tiny"], 200, 1)()) > 0
    for call in [ours.gradcheck(3), ours.picture("draw", 1), ours.checkpoint("load", MODELS["tiny"])]:
        call()
    assert {"graph.svg", "run.safetensors"} <= {path.name for path in tmp_path.iterdir()}


def test_writing_a_page_replaces_the_results_and_keeps_the_prose(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(f"Before\n{report.START}\nstale\n{report.END}\nAfter\n", encoding="utf-8")
    report.write_page(page, [judge(row(at_least=3), measured(jit=[1], jax=[4], torch=[5]))], "python -m benchmarks")
    text = page.read_text(encoding="utf-8")
    assert text.startswith("Before\n") and text.endswith("After\n") and "stale" not in text
    assert "4.00x the speed" in text and f"numpy {np.__version__}" in text
    assert (tmp_path / "performance.png").read_bytes().startswith(b"\x89PNG")
