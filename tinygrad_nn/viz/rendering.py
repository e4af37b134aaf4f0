"""DOT to an image: by the Graphviz inside pygraphviz or, where that has no wheel, by Graphviz's `dot` program."""

from __future__ import annotations

import functools
import os
import sys
import tempfile
import threading
from types import ModuleType

import graphviz

PIXELS_PER_INCH = 144  # twice the size in points: sharp on a slide
NO_GRAPHVIZ = (
    "Drawing needs Graphviz. Install it with `pip install pygraphviz`. Where that fails, as on Windows on Arm, install "
    "the Graphviz programs (https://graphviz.org/download/) and put `dot` on PATH."
)

_lock = threading.Lock()  # Graphviz keeps its state in globals


def rendered(source: str, engine: str, target: str) -> bytes:
    """`target` is a format, such as "svg" or "png:cairo"."""
    if target.startswith(("png", "jpg", "jpeg")):  # first in the graph, so that a dpi of the user's overrules it
        source = source.replace("{\n", f"{{\n\tdpi={PIXELS_PER_INCH}\n", 1)
    try:
        import pygraphviz
    except ImportError:
        return _by_program(source, engine, target)
    with _lock:
        _load_fonts(pygraphviz)
        return _by_library(pygraphviz, source, engine, target)


def _by_program(source: str, engine: str, target: str) -> bytes:
    format, renderer, formatter = [*target.split(":"), None, None][:3]
    try:
        return graphviz.pipe(engine, format, source.encode(), renderer=renderer, formatter=formatter)
    except graphviz.ExecutableNotFound:
        raise ImportError(NO_GRAPHVIZ) from None


def _by_library(pygraphviz: ModuleType, source: str, engine: str, target: str) -> bytes:
    graph = pygraphviz.AGraph().from_string(source)
    try:
        return graph.draw(format=target, prog=engine)
    finally:
        graph.close()


@functools.cache
def _load_fonts(pygraphviz: ModuleType) -> None:
    """The Linux wheel's Fontconfig is older than the system's font settings, and warns of the parts it doesn't know.

    It reads them once, for the first text that is measured, and writes to the C stderr. Other output is passed on.
    """
    if sys.platform != "linux" or sys.__stderr__ is None:
        return
    with tempfile.TemporaryFile() as caught, open(os.dup(2), "wb") as stderr:
        os.dup2(caught.fileno(), 2)
        try:
            _by_library(pygraphviz, "graph { text }", "dot", "svg")
        finally:
            os.dup2(stderr.fileno(), 2)
        caught.seek(0)
        stderr.writelines(line for line in caught if not line.startswith(b"Fontconfig warning"))
