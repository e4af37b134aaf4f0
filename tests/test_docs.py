"""Every Python block of the README and the manual runs. A page is one script, in a process and directory of its own."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"^( *)```(?:python|py)\b.*\n((?:.*\n)*?)\1```", re.MULTILINE)


def script_of(markdown):
    """The page with all but its code blanked out, so that a traceback gives the page's own line numbers."""
    script = ""
    for block in BLOCK.finditer(markdown):
        script += "\n" * (markdown.count("\n", 0, block.start(2)) - script.count("\n")) + textwrap.dedent(block[2])
    return script


SCRIPTS = {
    page.relative_to(ROOT).as_posix(): script_of(page.read_text(encoding="utf-8"))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def test_a_script_keeps_the_python_blocks_on_their_own_lines():
    page = "Text\n```python\na = 1\n```\n```sh\nmake\n```\n- item\n  ```python\n  if a:\n      b = 2\n  ```\n"
    assert script_of(page).splitlines() == ["", "", "a = 1", *[""] * 6, "if a:", "    b = 2"]


@pytest.mark.parametrize("page", [page for page, script in SCRIPTS.items() if script])
def test_the_code_of_a_page_runs(page, tmp_path, request):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}
    if re.search(r"(usps|mnist)\(", SCRIPTS[page]):
        environment["TINYGRAD_NN_DATA"] = str(request.getfixturevalue("data_dir"))
    (tmp_path / "page.py").write_text(SCRIPTS[page], encoding="utf-8")
    run = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8", timeout=300
    )
    assert run.returncode == 0, run.stderr.replace(str(tmp_path / "page.py"), page)
