"""The benchmark catches wrong answers and failures, and reports what it measured. No test here depends on a time."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import arithmetic, models, networks, page, programs, rows
from benchmarks.__main__ import main
from benchmarks.harness import Contender, Harness, Measurement, Workload, disagreement
from benchmarks.models import MODELS
from benchmarks.results import Results
from benchmarks.rows import Row
from benchmarks.verdicts import judge, judge_all, sweep_summary


def measured(**times):
    return {name: Measurement({"time": samples}) for name, samples in times.items()}


def row(name="tiny", peers=("jax", "torch"), **target):
    return Row(name, Workload({}), "jit", peers, **target)


def test_a_name_picks_its_row_and_those_under_it():
    names = lambda *picks: {each.name for each in rows.named(rows.all_rows(), picks)}
    assert names("tiny") == {"tiny"}
    assert names("scalar", "gradient/1000") == {"scalar", "scalar/memory", "gradient/1000"}
    assert len(names("sweep/03")) == 1
    assert names("programs") > names("ode", "stencil", "spectrum")
    assert names("networks") > names("gpt", "lengths", "eager")


def test_rows_have_names_of_their_own_and_contenders_that_exist():
    every = rows.all_rows()
    assert len({(each.name, each.ours) for each in every}) == len(every)
    assert all(set(each.contenders) <= set(each.workload.contenders) for each in every)
    assert {(name, side) for side, names in page.FEATURED.items() for name in names} <= {
        (each.name, each.ours) for each in every
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tinny"], "Choose from: tiny, digits"),
        (["--only", "jax"], "no row is left"),
        (["--rounds", "0"], "1 or more"),
        (["--against", "nowhere"], "root of a checkout"),
    ],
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


def test_a_step_near_the_peak_rate_holds_its_target():
    holds = lambda peak: judge(row(at_least=3, or_near_peak=True), measured(jit=[1], jax=[2], torch=[2], **peak)).holds
    assert [holds({"peak rate": [time]}) for time in (0.69, 0.75)] == ["NO", "yes, at 75% of peak"]


def test_we_may_lose_a_quarter_or_three_microseconds_to_another_checkout():
    paired = list(rows.against(rows.named(rows.all_rows(), ["tiny", "wide", "eager-step", "first-call"]), "elsewhere"))
    assert [each.name for each in paired] == ["against/tiny"] * 2 + ["against/wide"] * 2
    holds = lambda ours, theirs: judge(paired[0], measured(jit=[ours], **{"checkout jit": [theirs]})).holds
    assert [holds(6e-6, 4e-6), holds(8e-6, 4e-6), holds(1.2, 1), holds(1.3, 1)] == ["yes", "NO", "yes", "NO"]


def test_the_other_checkout_is_the_one_that_runs(tmp_path):
    (tmp_path / "tinygrad_nn").mkdir()
    (tmp_path / "tinygrad_nn/__init__.py").write_text("raise ImportError('the other one')", encoding="utf-8")
    [paired] = rows.against(rows.named(rows.all_rows(), ["gradient/10"]), tmp_path)
    with Harness() as harness:
        result = harness.measure(paired.workload, paired.contenders, 0)
    assert [each.failure for each in result.values()] == [None, "ImportError: the other one"]


def test_a_row_measured_again_replaces_itself_and_no_other(tmp_path):
    results, both = Results(tmp_path / "new/results.json"), [row("tiny", at_least=3), row("mnist", at_least=3)]
    results.save(both, measured(jit=[1], jax=[2], torch=[4]), "One machine.")
    results.save(rows.among(both[1:], {"jit", "torch"}), measured(jit=[1], torch=[5]), "Another.")
    verdicts = judge_all(Results(results.path).of([*both, row("never measured")]))
    assert [(each.name, each.speedup, each.holds) for each in verdicts] == [("tiny", 2, "NO"), ("mnist", 5, "yes")]
    assert results.setting(both) == "One machine. Other rows: Another."


def test_an_interrupted_run_keeps_the_rows_that_it_measured(tmp_path, monkeypatch, capsys):
    def measure(self, workload, names, rounds):
        if "casadi" in names:
            raise KeyboardInterrupt
        return measured(**{name: [1] for name in names})

    monkeypatch.setattr(Harness, "measure", measure)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="Leave out --saved"):
        main(["--saved"])
    with pytest.raises(KeyboardInterrupt):
        main(["tiny", "ode"])
    assert main(["--saved"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines() if "the speed" in line] == ["tiny"] * 2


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
    tokens, dense, causal = 16 * 64, 4 * 12 * 128**2 + 128 * networks.VOCABULARY, 4 * 64 * 128
    assert arithmetic.flops(networks.NETWORKS["gpt"]) == 6 * tokens * (dense + causal)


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


def test_a_contender_that_fails_on_the_exact_twin_is_not_timed():
    sound, broken = Contender("others.blas_products", (MODELS["tiny"],)), Contender("others.no_such_builder")
    with Harness() as harness:
        [result] = harness.measure(Workload({"jit": sound}, exact_twin=Workload({"jit": broken})), ["jit"], 1).values()
    assert "no_such_builder" in result.failure and not result.samples


def test_a_failure_shows_in_the_table_and_in_the_exit_code(monkeypatch, capsys, tmp_path):
    broken = Workload({"jit": Contender("others.no_such_builder")})
    monkeypatch.setattr(rows, "all_rows", lambda *_: [Row("broken", broken, "jit")])
    assert main(["--results", str(tmp_path / "results.json")]) == 1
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


@pytest.mark.parametrize(
    "program", [("ode", 40), ("stencil", "slices", 6, 3), ("stencil", "roll", 6, 3), ("density",), ("particles", 5)]
)
def test_our_programs_give_the_value_and_slope_of_plain_numpy(program):
    from benchmarks.sides import ours

    function, start = getattr(programs, program[0])(SimpleNamespace(xp=np, scan=programs.python_loop), *program[1:])
    value, gradient = ours.program("eager", "loop", *program)()
    slope = (function(start + 1e-6 * start) - function(start - 1e-6 * start)) / 2e-6
    assert (value, np.sum(gradient * start)) == pytest.approx((function(start), slope), rel=1e-5)


@pytest.mark.parametrize(
    "network",
    [
        networks.Transformer(depth=1, width=8, context=6, batch=2, dropout=0.1, lengths=3),
        *[kind(batch=2, side=8) for kind in (networks.ResNet, networks.MobileNet, networks.UNet)],
    ],
)
def test_our_networks_train(network):
    from benchmarks.sides import our_networks

    batches = len(list(network.data()))
    losses = our_networks.many_steps("eager", network, 2 * batches)()
    assert sum(losses[batches:]) < sum(losses[:batches])


def test_sampling_with_a_cache_gives_the_logits_of_the_whole_input():
    from benchmarks.sides import our_networks

    network = networks.Transformer(depth=2, width=8, context=6)
    cached = our_networks.cached_sampling("trace_once", network, 5)
    np.testing.assert_allclose(
        [cached(), cached()], [our_networks.growing_sampling("eager", network, 5)()] * 2, atol=1e-5
    )


def test_the_page_keeps_its_rows_when_they_lose_and_adds_failures_and_the_worst_losses():
    times = {"gpt": 0.9, "a": 9, "b": 0.1, "c": 0.3, "d": 0.2}
    verdicts = [judge(row(name, ("jax",)), measured(jit=[1], jax=[time])) for name, time in times.items()]
    failed = judge(row("e", ()), {"jit": Measurement(failure="crashed")})
    assert [each.name for each in page.featured([*verdicts, failed])] == ["gpt", "b", "d", "e"]


def test_writing_a_page_replaces_the_results_and_keeps_the_prose(tmp_path):
    path = tmp_path / "performance.md"
    path.write_text(f"Before\n{page.START}\nstale\n{page.END}\nAfter\n", encoding="utf-8")
    page.write(path, [judge(row(at_least=5), measured(jit=[1], jax=[4], torch=[5]))], "one machine.")
    text = path.read_text(encoding="utf-8")
    assert text.startswith("Before\n") and text.endswith("After\n") and "stale" not in text
    assert "| tiny | jit | 1 s | jax 4 s | 4.00x | ≥ 5x: missed |" in " ".join(text.split()) and "one machine." in text
    assert (tmp_path / "performance.png").read_bytes().startswith(b"\x89PNG")
