"""Rendering needs nothing but the installed packages."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import graphviz
import numpy as np
import pytest
from matplotlib.image import imread
from pypdf import PdfReader

import tinygrad_nn as tn
from tinygrad_nn import Value


@pytest.fixture(autouse=True)
def no_programs(monkeypatch):
    monkeypatch.setenv("PATH", "")


def product(label="alpha"):
    return Value(2.0, label=label) * 3


def test_a_pdf_holds_the_text(tmp_path):
    tn.draw(product(), tmp_path / "new folder" / "graph.PDF")
    assert "alpha" in PdfReader(tmp_path / "new folder" / "graph.PDF").pages[0].extract_text().replace(" ", "")


def test_a_png_has_real_glyphs(tmp_path):
    """Without a font, every letter would be the same box. Digits are all of one width, so the layout is the same."""
    for label in ["1111", "8888"]:
        tn.draw(product(label), str(tmp_path / f"{label}.png"))
    light, heavy = (imread(tmp_path / f"{label}.png") for label in ["1111", "8888"])
    assert np.sum(1 - heavy) > np.sum(1 - light) + 100


def test_only_the_named_file_is_written(tmp_path):
    picture = tn.draw(product(), tmp_path / "θ.dot")
    assert [path.read_text("utf-8") for path in tmp_path.iterdir()] == [picture.source]


def test_the_result_works_as_a_digraph(tmp_path):
    picture = tn.draw(product())
    assert isinstance(picture, graphviz.Digraph)
    assert "alpha" in picture._repr_mimebundle_()["image/svg+xml"]
    assert picture.pipe().startswith(b"%PDF")
    assert Path(picture.render(tmp_path / "a", format="png", cleanup=True)).read_bytes().startswith(b"\x89PNG")
    picture.node("extra")
    assert "extra" in Path(picture.copy().render(outfile=tmp_path / "b.svg", cleanup=True)).read_text("utf-8")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "b.svg"]


def test_threads_can_draw_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: tn.draw(product()).pipe(format="svg"), range(12)))) == 1


def test_the_first_picture_prints_nothing(tmp_path):
    script = "import tinygrad_nn as tn, os; tn.draw(tn.Value(2.0) * 3, 'a.png'); os.write(2, b'still heard')"
    environment = {**os.environ, "PYTHONPATH": str(Path(tn.__file__).parents[1])}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"still heard")


@pytest.mark.parametrize("show", [tn.draw, tn.explore])
def test_without_any_graphviz_the_error_says_what_to_install(show, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ImportError, match="pip install pygraphviz.*put `dot` on PATH"):
        show(product())


def test_without_pygraphviz_the_dot_program_draws(dot_directory, see, monkeypatch, tmp_path):
    expected = see(tn.draw(product())).cards
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setenv("PATH", dot_directory)
    assert see(tn.draw(product(), tmp_path / "graph.png")).cards == expected
    assert imread(tmp_path / "graph.png").shape[1] == pytest.approx(2 * see(tn.draw(product())).width, abs=2)
    assert 'id="a_n0_value"' in tn.explore(product())
