"""Run one of the project's tasks, after installing what it needs into .venv. It needs only Python.

Further arguments go to the task's program: `python3 run.py demo --usps`, `python3 run.py test tests/ops`.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# For each task: the extra of pyproject.toml that it needs, and the arguments of each Python that it starts.
TASKS = {
    "demo": ("sklearn", ["examples/digits.py"]),
    "test": ("dev", ["-m pytest -n 2 --dist worksteal"]),
    "lint": ("dev", ["-m ruff check", "-m ruff format --check", "-m mypy"]),
    "docs": ("docs", ["-m mkdocs build --strict"]),
    "benchmark": ("benchmarks", ["-m benchmarks"]),
}


def call(*command: str | Path) -> None:
    """Run a program in the project's directory, and stop with its status if it fails."""
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def install(extra: str) -> None:
    """A file in .venv marks each step that has finished, so an interrupted step is done again."""
    created, installed = VENV / "created", VENV / f"installed-{extra}"
    if not created.exists():
        call(sys.executable, "-m", "venv", VENV)
        created.touch()
    if not installed.exists() or installed.stat().st_mtime < (ROOT / "pyproject.toml").stat().st_mtime:
        print(f"Installing .[{extra}] into .venv", flush=True)
        options = ["--quiet", "--disable-pip-version-check", "--prefer-binary"]
        call(PYTHON, "-m", "pip", "install", *options, "--editable", f".[{extra}]")
        installed.touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the task's program")
    options = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036  (macOS comes with an older Python)
        sys.exit(f"tinygrad_nn needs Python 3.11 or later, but {sys.executable} is {sys.version.split()[0]}.")
    extra, commands = TASKS[options.task]
    install(extra)
    for command in commands:
        call(PYTHON, *command.split(), *options.arguments)


if __name__ == "__main__":
    main()
