"""Saving, loading and resuming. `python test_checkpoints.py FILE` is the new process that goes on from FILE."""

import errno
import os
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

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
    "newer": (lambda path: rewritten(path, version=lambda _: "2"), "version 2.*upgrade"),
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
    def interrupted(loaded):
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


def test_weights_pass_to_and_from_pytorch(path):
    torch = pytest.importorskip("torch", reason="PyTorch comes with the benchmarks extra")
    import safetensors.torch

    t, x = torch.nn, np.random.default_rng(0).normal(size=(5, 1, 6, 6)).astype(np.float32)
    theirs = t.Sequential(t.Conv2d(1, 2, 3), t.BatchNorm2d(2), t.ReLU(), t.Flatten(), t.Linear(32, 3))
    ours = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm(2), nn.relu, nn.Flatten(), nn.Layer(32, 3))
    agree = lambda: np.allclose(ours.eval()(x).data, theirs.eval()(torch.tensor(x)).detach(), atol=1e-5)
    safetensors.torch.save_file(theirs.state_dict(), path)
    tn.load(path, ours)
    assert agree()
    ours.train()(x)  # which moves the running statistics
    assert not agree()
    tn.save(path, ours)
    theirs.load_state_dict(safetensors.torch.load_file(path))
    assert agree()
    safetensors.torch.save_file(theirs.bfloat16().state_dict(), path)
    with pytest.raises(ValueError, match=r"BF16.*float\(\)"):
        tn.load(path, ours)


if __name__ == "__main__":
    tn.load(sys.argv[1], *(parts := build(seed=1)))
    train(*parts, epochs=3)
    tn.save(sys.argv[1], *parts)
