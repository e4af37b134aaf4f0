import runpy
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[2]


def test_the_notebook_runs_and_shows_its_pictures(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "examples" / "backpropagation.ipynb", as_version=4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/svg+xml" in data for data in shown) == 6
    assert sum("<iframe" in data.get("text/html", "") for data in shown) == 1
    assert float(shown[-1]["text/plain"]) >= 0.97  # the accuracy on fresh points


def test_the_gallery_can_be_read_at_the_width_of_a_page(see):
    page = (ROOT / "docs" / "gallery.md").read_text("utf-8")
    for make in runpy.run_path(str(ROOT / "docs" / "gallery.py"))["PICTURES"]:
        assert see(make()).width < 900, make.__name__
        assert f"images/{make.__name__}.svg" in page and (ROOT / "docs" / "images" / f"{make.__name__}.svg").exists()
