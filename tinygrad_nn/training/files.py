"""Writing a file so that a failure leaves the old one whole."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft beside `path`. Once it is on the disk it is renamed, which either happens wholly or not at all."""
    path = path.expanduser().resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        draft.touch(exist_ok=False)
        permissions = (path if path.is_file() else draft).stat().st_mode  # safetensors sets its own
        draft.chmod(0o600)
        yield draft
        with draft.open("r+b") as file:
            draft.chmod(permissions)
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, f"Nothing was saved or overwritten: {error.strerror}", str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
