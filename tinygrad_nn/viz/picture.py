"""A `graphviz.Digraph` that is rendered by `rendering`, so that no `dot` program is needed."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import graphviz

from tinygrad_nn.viz.rendering import rendered

FilePath = str | os.PathLike[str]
IMAGE_FORMATS = ("svg", "png", "pdf", "jpg", "jpeg")
TEXT_FORMATS = ("dot", "gv")


class Picture(graphviz.Digraph):
    """A drawing. It shows itself in a notebook, and `source`, `pipe` and `render` work as on any Digraph."""

    def write(self, path: FilePath) -> None:
        """Save it in the format that the file's suffix names."""
        path = Path(path)
        kind = path.suffix[1:].lower()
        if kind not in IMAGE_FORMATS + TEXT_FORMATS:
            suffixes = ", ".join(f".{name}" for name in IMAGE_FORMATS + TEXT_FORMATS)
            raise ValueError(f"Can't tell which format to write to {str(path)!r}. End the name in one of {suffixes}.")
        save(path, self.source.encode() if kind in TEXT_FORMATS else self.pipe(format=kind))

    def size(self) -> tuple[float, float]:
        """Its width and height in points, once laid out."""
        width, height = self.pipe(format="plain").split(maxsplit=4)[2:4]
        return 72 * float(width), 72 * float(height)

    # A Digraph reaches the `dot` program through these three methods only.

    def _pipe_lines(self, engine: str, format: str, lines: Iterable[str], **options: Any) -> bytes:
        target = ":".join(filter(None, [format, options.get("renderer"), options.get("formatter")]))
        return rendered("".join(lines), engine, target)

    def _pipe_lines_string(self, engine: str, format: str, lines: Iterable[str], encoding: str, **options: Any) -> str:
        return self._pipe_lines(engine, format, lines, **options).decode(encoding)

    def _render(self, engine: str, format: str, source: str, outfile: FilePath | None = None, **options: Any) -> str:
        path = Path(outfile or f"{source}.{format}")
        if options["raise_if_result_exists"] and path.exists():
            raise graphviz.FileExistsError(f"output file exists: {str(path)!r}")
        save(path, self._pipe_lines(engine, format, self, **options))
        return str(path)


def save(path: FilePath, content: bytes) -> None:
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
