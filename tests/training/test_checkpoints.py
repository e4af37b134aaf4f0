"""Saving, loading and resuming. `python test_checkpoints.py FILE` is the new process that goes on from FILE."""

import errno
import os
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import tinygrad_nn as tn
from tinygrad_nn import datasets, nn, optim
from tinygrad_nn.training.state import Learner

X, y = datasets.moons(48, seed=0)
fit = partial(tn.fit, X=X, y=y, loss=nn.cross_entropy, batch_size=16, progress=False)
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(tn.__file__).parents[1])}


def build(seed=0, width=6):
    tn.seed(seed)
    model = nn.Sequential(nn.Layer(2, width), nn.BatchNorm(width), nn.tanh, nn.Dropout(0.3), nn.Layer(width, 2))
    opt = optim.Adam(model.parameters(), lr=0.05)
    return model, opt, optim.CosineAnnealingLR(opt, 40)


def train(model, opt, schedule, **options):
    return fit(model, optimizer=opt, schedule=schedule, **options)


def state(*parts):
    return Learner(*parts).state()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.fixture
def saved(path):
    train(*(parts := build()), epochs=2)
    tn.save(path, *parts)
    return path


def test_a_new_process_goes_on_bit_for_bit(saved):
    subprocess.run([sys.executable, __file__, saved], check=True, env=ENVIRONMENT)
    train(*(uninterrupted := build()), epochs=5)
    expected = state(*uninterrupted)
    tn.load(saved, *(resumed := build(seed=2)))
    np.testing.assert_equal(state(*resumed), expected)


@pytest.mark.parametrize("options", [{}, {"patience": 4, "validation": (X, y[::-1])}], ids=["plain", "early stopping"])
def test_fit_resumes_its_own_checkpoint_after_ctrl_c(path, options):
    def interrupt(history):
        if history.epochs == expected_history.epochs - 1:
            raise KeyboardInterrupt

    expected_history = train(*(whole := build()), epochs=12, **options)
    expected = state(*whole)
    with pytest.raises(KeyboardInterrupt):
        train(*build(), epochs=12, checkpoint=path, resume=True, callback=interrupt, **options)
    for _ in range(2):  # the second time, nothing is left to do
        assert train(*(resumed := build(1)), epochs=12, checkpoint=path, resume=True, **options) == expected_history
        np.testing.assert_equal(state(*resumed), expected)
    tn.load(path, model := build(2)[0])
    np.testing.assert_equal(model.state_dict(), expected["model"])


@pytest.mark.parametrize(
    "schedule_for",
    [
        lambda opt: optim.OneCycleLR(opt, 0.1, 8),
        lambda opt: optim.SequentialLR(opt, [optim.LinearLR(opt, 0, total_iters=3), optim.StepLR(opt, 2)], [3]),
    ],
    ids=["one cycle", "sequential"],
)
def test_a_run_on_batches_resumes_bit_for_bit(path, schedule_for):
    def run(seed, epochs, **options):
        model = build(seed)[0]
        parts = model, (opt := optim.Adam(model.parameters())), schedule_for(opt)
        options |= {"X": [(X[i::3], y[i::3]) for i in range(3)], "y": None, "batch_size": "auto"}
        return train(*parts, epochs=epochs, accumulate=2, schedule_every="batch", **options), state(*parts)

    run(0, 1, checkpoint=path)
    np.testing.assert_equal(run(1, 4, checkpoint=path, resume=True), run(0, 4))


def test_the_last_epoch_is_saved_whatever_the_interval(path):
    exists = []
    train(
        *(parts := build()),
        epochs=3,
        checkpoint=path,
        checkpoint_every=2,
        callback=lambda _: exists.append(path.exists()),
    )
    tn.load(path, model := build(1)[0])
    assert exists == [False, False, True]
    np.testing.assert_equal(model.state_dict(), parts[0].state_dict())


def test_loading_weights_alone_leaves_the_random_numbers(saved):
    model = build(seed=5)[0]
    before = nn.random.get_state()
    tn.load(saved, model)
    assert nn.random.get_state() == before


def test_scalars_shared_weights_groups_and_parameters_outside_the_model_come_back(path):
    def make(start):
        model, outside = nn.Module(), nn.Parameter([start, start])
        model.a = model.b = nn.Parameter(start)
        model.matrix = nn.Parameter(start * np.arange(6.0).reshape(2, 3).T)
        groups = [{"params": model.parameters()}, {"params": [outside], "lr": start / 10}]
        return model, optim.SGD(groups, momentum=0.9)

    model, opt = make(1.0)
    sum((p * p).sum() for p in opt.parameters).backward()
    opt.step()
    tn.save(path, model, opt)
    tn.load(path, *(loaded := make(7.0)))
    np.testing.assert_equal(state(*loaded), state(model, opt))


def rewritten(path, **changes):
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    for key, change in changes.items():
        metadata[f"tinygrad_nn.{key}"] = change(metadata[f"tinygrad_nn.{key}"])
    save_file(load_file(path), path, metadata)


DAMAGE = {
    "truncated": (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
    "empty": (lambda path: path.write_bytes(b""), "truncated"),
    "a pickle": (lambda path: path.write_bytes(pickle.dumps({"weight": [1.0]})), "not a safetensors file"),
    "newer": (lambda path: rewritten(path, version=lambda _: "3"), "version 3.*upgrade"),
    "foreign": (lambda path: save_file({"embedding": np.ones(3)}, path), "no optimizer"),
    "another width": (lambda path: tn.save(path, *build(width=7)), r"shape \(7, 2\)"),
    "another optimizer": (lambda path: tn.save(path, m := build()[0], optim.AdamW(m.parameters())), "AdamW, not Adam"),
    "no schedule": (lambda path: tn.save(path, *build()[:2]), "no schedule"),
    "bad random state": (lambda path: rewritten(path, state=lambda s: s.replace("PCG64", "?")), "random state"),
    "bad optimizer state": (lambda path: rewritten(path, state=lambda s: s.replace('"exp_avg"', '"?"')), "exp_avg"),
    "a missing part": (lambda path: rewritten(path, state=lambda s: s.replace('"kind"', '"?"')), "damaged"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_raises_and_changes_nothing(saved, damage):
    spoil, message = DAMAGE[damage]
    spoil(saved)
    before = state(*(parts := build(seed=1)))
    with pytest.raises(ValueError, match=f"run.safetensors, so nothing was changed.*{message}"):
        tn.load(saved, *parts)
    np.testing.assert_equal(state(*parts), before)


@pytest.mark.parametrize("part", [0, 1, 2], ids=["model", "optimizer", "schedule"])
def test_ctrl_c_cannot_leave_a_file_half_loaded(saved, part, monkeypatch):
    def interrupted(loaded, **options):
        monkeypatch.undo()
        parts[part].load_state_dict(loaded)
        raise KeyboardInterrupt

    tn.load(saved, *(parts := build()))
    expected, parts = state(*parts), build(seed=1)
    monkeypatch.setattr(parts[part], "load_state_dict", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tn.load(saved, *parts)
    np.testing.assert_equal(state(*parts), expected)


def test_mistaken_calls_are_named(saved):
    with pytest.raises(FileNotFoundError, match="elsewhere"):
        tn.load(saved.with_name("elsewhere"), build()[0])
    with pytest.raises(TypeError, match="path comes first"):
        tn.save(build()[0], saved)
    with pytest.raises(ValueError, match="Missing.*'weight'"):
        tn.load(saved, nn.Layer(2, 2))
    with pytest.raises(ValueError, match="no history"):
        train(*build(), checkpoint=saved, resume=True)


def test_a_full_disk_leaves_the_old_file_whole_and_no_draft(saved, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left.*run.safetensors"):
        tn.save(saved, *build(seed=1))
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_a_process_that_dies_while_saving_leaves_the_old_file_whole(saved):
    before = saved.read_bytes()
    script = (
        "import os, sys, tinygrad_nn as tn; os.fsync = lambda _: os._exit(9); tn.save(sys.argv[1], tn.nn.Layer(9, 9))"
    )
    assert subprocess.run([sys.executable, "-c", script, saved], env=ENVIRONMENT).returncode == 9
    assert saved.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="links and permission bits")
def test_saving_again_keeps_a_link_and_the_permissions(saved):
    saved.chmod(0o600)
    (link := saved.with_name("latest")).symlink_to(saved)
    tn.save(link, nn.Layer(1, 1))
    assert link.is_symlink() and saved.stat().st_mode & 0o777 == 0o600 and set(load_file(saved)) == {"weight", "bias"}


@pytest.mark.skipif(os.name != "posix", reason="limits and permission bits")
def test_a_new_file_has_the_usual_permissions_and_a_failed_write_leaves_it_whole(saved):
    (plain := saved.with_name("plain")).touch()
    assert saved.stat().st_mode == plain.stat().st_mode
    before = saved.read_bytes()
    script = (
        "import resource, sys, tinygrad_nn as tn; model = tn.nn.Layer(99, 99); save = tn.save;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999)); save(sys.argv[1], model)"
    )
    errors = subprocess.run([sys.executable, "-c", script, saved], env=ENVIRONMENT, capture_output=True).stderr
    assert b"OSError: Nothing was saved" in errors
    assert saved.read_bytes() == before and set(saved.parent.iterdir()) == {saved, plain}


def test_a_version_1_file_still_loads():
    model = nn.Layer(2, 1)
    opt = optim.SGD(model.parameters())
    schedule = optim.StepLR(opt, 5)
    tn.load(Path(__file__).with_name("version_1.safetensors"), model, opt, schedule)
    np.testing.assert_equal(model.state_dict(), {"weight": [[0.5, 1.0]], "bias": [2.5]})
    np.testing.assert_equal(opt.state_dict()["state"][0], {"momentum_buffer": [[1.0, 2.0]]})
    assert (opt.lr, opt.momentum, schedule.last_epoch, schedule.gamma) == (0.25, 0.9, 1, 0.5)
    assert nn.random.streams.shuffling.permutation(5).tolist() == [4, 3, 2, 0, 1]


def test_a_plain_safetensors_file_of_weights_loads(path):
    save_file({"weight": np.array([[1, 2]], np.float16), "bias": np.array([3.0])}, path)
    tn.load(path, layer := nn.Layer(2, 1))
    assert layer([1, 1]).item() == 6 and layer.weight.dtype == np.float32


def test_bfloat16_weights_load(path):
    save_file({"weight": np.array([[1.5, -2e30]], ml_dtypes.bfloat16), "bias": np.ones(1, ml_dtypes.bfloat16)}, path)
    script = "import sys, tinygrad_nn as tn; tn.load(sys.argv[1], m := tn.nn.Layer(2, 1)); tn.save(sys.argv[1], m)"
    assert tn.training.read_weights(path)["weight"].dtype == np.float32
    subprocess.run([sys.executable, "-c", script, path], check=True, env=ENVIRONMENT)  # with ml_dtypes not yet imported
    np.testing.assert_allclose(load_file(path)["weight"], [[1.5, -2e30]], rtol=2**-8)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_complex_model_trains_and_resumes(path, dtype):
    class Rotation(nn.Module):
        def __init__(self):
            self.by = nn.Parameter(np.ones(1, dtype))

        def forward(self, z):
            return self.by * z

    def run(epochs, **options):
        tn.seed(0)
        model, z, loss = Rotation(), X[:, 0] + 1j * X[:, 1], lambda p, t: (abs(p - t) ** 2).mean()
        opt = optim.Adam(model.parameters(), lr=0.1)
        fit(model, X=z, y=1j * z, loss=loss, optimizer=opt, epochs=epochs, validation=0.25, **options)
        return model.by.item()

    run(2, checkpoint=path)
    assert run(30, checkpoint=path, resume=True) == run(30) == pytest.approx(1j, abs=0.05)


def test_a_loose_load_reports_the_names_that_did_not_match(path):
    save_file({"weight": np.ones((1, 2)), "other": np.ones(1)}, path)
    assert tuple(tn.load(path, layer := nn.Layer(2, 1), strict=False)) == (["bias"], ["other"])
    assert layer.weight.tolist() == [[1, 1]]


def test_a_tied_weight_that_is_stored_once_loads(path):
    model = nn.Sequential(nn.Embedding(3, 2), nn.Layer(2, 3, bias=False))
    model[1].weight = model[0].weight
    save_file({"0.weight": np.ones((3, 2))}, path)
    tn.load(path, model)
    assert (model[1].weight.data == 1).all()


def test_a_loaded_model_predicts_as_the_fitted_one_did(path):
    fit(model := build()[0], epochs=1, checkpoint=path.with_name("by_fit"))
    tn.save(path, model)
    for file in (path, path.with_name("by_fit")):
        tn.load(file, fresh := build(1)[0])
        np.testing.assert_array_equal(fresh(X).data, model(X).data)


def test_loading_never_turns_dropout_on(path):
    tn.save(path, build()[0])
    tn.load(path, model := build()[0].eval())
    assert not any(module.training for module in model.modules())


def two_parts(order):
    """Its parameters have one shape, so only their names can tell them apart."""
    model = nn.Module()
    parts = {"child": nn.LayerNorm(2, bias=False), "gain": nn.Parameter(np.float32([1, 1]))}
    for name in order:
        setattr(model, name, parts.get(name, nn.Parameter(np.float32([1, 1]))))
    return model, optim.Adam(model.parameters())


def first_moments(model, opt):
    moments = opt.state_dict()["state"]
    return {name: round(float(moments[i]["exp_avg"][0]), 4) for i, (name, _) in enumerate(model.named_parameters())}


def test_moments_follow_their_parameters_into_a_model_with_another_order(path):
    model, opt = two_parts(["child", "gain", "shift"])
    (model.child.weight + 2 * model.gain + 3 * model.shift).sum().backward()
    opt.step()
    tn.save(path, model, opt)
    tn.load(path, *(other := two_parts(["shift", "gain", "child"])))
    assert first_moments(*other) == {"child.weight": 0.1, "gain": 0.2, "shift": 0.3}


def test_moments_of_a_version_1_file_follow_a_parameter_that_comes_after_a_child():
    """Version 0.2.0 wrote the file, after the same step as in the test above."""
    parts = two_parts(["child", "gain", "shift"])
    tn.load(Path(__file__).with_name("version_1_adam.safetensors"), *parts)
    assert first_moments(*parts) == {"child.weight": 0.1, "gain": 0.2, "shift": 0.3}


def test_a_run_that_version_1_saved_resumes(path):
    """Version 0.2.0 wrote the file, after two epochs of this `train`."""
    path.write_bytes(Path(__file__).with_name("version_1_fit.safetensors").read_bytes())
    options = {"epochs": 4, "patience": 4, "validation": (X, y)}
    history = train(*build(1), checkpoint=path, resume=True, **options)
    np.testing.assert_allclose(history["loss"], train(*build(), **options)["loss"], rtol=1e-4)
    assert history["val_loss"][:2] == pytest.approx([0.484715, 0.30761], rel=1e-5)


def test_an_optimizer_of_other_parameters_is_refused(path):
    model, _ = two_parts(["gain", "shift"])
    tn.save(path, model, optim.Adam([model.gain]))
    with pytest.raises(ValueError, match="has 'gain' in group 0, but this one does not"):
        tn.load(path, model, optim.Adam([model.shift]))


if __name__ == "__main__":
    tn.load(sys.argv[1], *(parts := build(seed=1)))
    train(*parts, epochs=3)
    tn.save(sys.argv[1], *parts)


def test_a_models_own_load_state_dict_need_not_take_strict(path):
    class Renaming(nn.Layer):
        def load_state_dict(self, state):
            return super().load_state_dict({"weight": state["kernel"], "bias": state["bias"]})

    save_file({"kernel": np.ones((1, 2)), "bias": np.ones(1)}, path)
    tn.load(path, model := Renaming(2, 1))
    assert model([1, 1]).item() == 3
