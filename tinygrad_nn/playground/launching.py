"""Starting and stopping. The server has a thread and an event loop of its own, so that a notebook stays free."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import threading
import time
import webbrowser
from typing import Any, Self

from tinygrad_nn.playground.own_data import own_dataset


class Playground:
    """A running playground at `url`. It serves until `close()`, or the end of a `with` block.

    >>> with tn.playground.Playground() as server:
    ...     server.url.startswith("http://127.0.0.1:")
    True
    """

    url: str
    _stop: threading.Event
    _thread: threading.Thread

    def __init__(self, X: Any = None, y: Any = None, *, task: str | None = None, port: int = 0) -> None:
        try:
            from tinygrad_nn.playground import server
        except ModuleNotFoundError as error:
            raise ImportError(f"The playground needs {error.name}: pip install {error.name}") from error
        if port not in range(65536):
            raise ValueError(f"The port is a whole number up to 65535, or 0 for any free one, not {port!r}.")
        own = None if X is None and y is None else own_dataset(X, y, task)
        listener = server.listen(int(port))
        self.port: int = listener.getsockname()[1]
        self.url = f"http://{server.LOOPBACK}:{self.port}/"
        self._stop = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[server.serve(listener, own, self._stop)], daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Disconnect every tab and free the port."""
        self._stop.set()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Playground at {self.url}>"

    def _repr_html_(self) -> str:
        return f'<a href="{self.url}" target="_blank">Open the playground</a>'


def launch(
    X: Any = None,
    y: Any = None,
    *,
    task: str | None = None,
    port: int = 0,
    browser: bool = True,
    block: bool | None = None,
) -> Playground:
    """Open the playground, on your own data if you pass it: `X` with two columns, and a class or number in `y`.

    `task` is "classification" or "regression", and follows from `y` if left out. In a script the call waits for Ctrl-C.
    In a notebook or at a prompt it returns at once. `block` overrules that.

    >>> X, y = tn.datasets.moons(100)
    >>> server = tn.playground.launch(X, y, browser=False, block=False)  # doctest: +ELLIPSIS
    The playground is at http://127.0.0.1:...
    >>> server.close()
    """
    playground = Playground(X, y, task=task, port=port)
    if block is None:
        block = not (hasattr(sys, "ps1") or sys.flags.interactive)  # IPython and Jupyter set ps1 too
    print(f"The playground is at {playground.url}" + " (Ctrl-C stops it)" * block, flush=True)
    if browser:
        webbrowser.open(playground.url)
    if block:
        with playground, contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(3600)  # on Windows, Ctrl-C ends a sleep but not a wait for a thread
    return playground
