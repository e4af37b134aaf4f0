"""Installed outside the checkout, the package is whole and the README's first example runs.

Dependencies and the build back end come from the running environment, so nothing is downloaded.
"""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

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
