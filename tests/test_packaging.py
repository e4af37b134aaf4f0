"""Installed outside the checkout, the package is whole and the README's first example runs. Each platform is asked
only for dependencies that have a wheel for it.

Dependencies and the build back end come from the running environment, so nothing is downloaded.
"""

import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parent.parent


def python(*arguments, **options):
    run = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300, **options)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source distribution, which therefore has to be whole too."""
    directory = tmp_path_factory.mktemp("dist")
    python("-m", "build", "--no-isolation", "--outdir", directory, ROOT)
    return next(directory.glob("*.whl"))


@pytest.fixture
def git_url():
    if not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git clone")
    return f"git+{ROOT.as_uri()}"


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(wheel):
    files = [path for path in (ROOT / "tinygrad_nn").rglob("[!.]*") if path.is_file() and path.suffix != ".pyc"]
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {name for name in names if ".dist-info/" not in name} == {f.relative_to(ROOT).as_posix() for f in files}
    assert "tinygrad_nn/py.typed" in names
    assert any(name.endswith("/LICENSE") for name in names)


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_the_first_example_of_the_readme_runs_once_installed(source, request, tmp_path):
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile"]
    python("-m", "pip", "install", *offline, "--target", site, request.getfixturevalue(source))

    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    (tmp_path / "example.py").write_text(
        f"{example}\nimport tinygrad_nn\nprint(tinygrad_nn.__file__)", encoding="utf-8"
    )
    output = python("example.py", cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})
    assert Path(output.splitlines()[-1]).is_relative_to(site)


@pytest.mark.parametrize(
    ("system", "machine", "version", "expected"),
    [
        ("linux", "x86_64", "3.11", "llvmlite pygraphviz safetensors"),
        ("linux", "aarch64", "3.14", "llvmlite pygraphviz safetensors"),
        ("linux", "armv7l", "3.13", "safetensors"),
        ("darwin", "arm64", "3.14", "llvmlite pygraphviz safetensors"),
        ("darwin", "x86_64", "3.13", "llvmlite pygraphviz safetensors"),
        ("darwin", "x86_64", "3.14", "pygraphviz safetensors"),
        ("win32", "AMD64", "3.11", "llvmlite pygraphviz safetensors"),
        ("win32", "ARM64", "3.11", "safetensors"),
        ("win32", "ARM64", "3.13", "llvmlite safetensors"),
        ("emscripten", "wasm32", "3.14", ""),
    ],
)
def test_a_platform_is_asked_only_for_what_has_a_wheel_there(system, machine, version, expected):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    platform = {"sys_platform": system, "platform_machine": machine, "python_version": version}
    needed = {r.name: r.specifier for r in map(Requirement, listed) if not r.marker or r.marker.evaluate(platform)}
    assert needed.keys() == {"numpy", "graphviz", "tqdm", *expected.split()}
    if "llvmlite" in needed:  # 0.45 is the last release with wheels for an Intel Mac
        assert ("0.46.0" in needed["llvmlite"]) == ((system, machine) != ("darwin", "x86_64"))


def test_a_model_trains_without_the_native_dependencies_and_a_checkpoint_says_what_to_install(tmp_path):
    script = """
import sys
sys.modules.update(llvmlite=None, pygraphviz=None, safetensors=None)
import tinygrad_nn as tn

X, y = tn.datasets.moons(seed=0)
tn.seed(0)
model = tn.nn.MLP(2, [16, 2])
tn.fit(model, X, y, tn.nn.cross_entropy, tn.optim.Adam(model.parameters(), lr=0.05), epochs=30)
print(tn.nn.accuracy(model(X), y).item())
try:
    tn.fit(model, X, y, lambda *_: sys.exit("it began to train"), checkpoint="run.safetensors")
except ImportError as error:
    print(error)
"""
    accuracy, error = python("-c", script, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(ROOT)}).splitlines()
    assert float(accuracy) > 0.95
    assert "pip install safetensors" in error
