"""The web server: static files, and one WebSocket for each tab.

Any site that the user visits can send requests to loopback, so each request must name this server as its Host (which
defeats DNS rebinding) and, if it has an Origin, come from this server's own page.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import socket
import threading
from pathlib import Path
from typing import Any

from tornado import httpserver, web, websocket

from tinygrad_nn.playground.data import Dataset
from tinygrad_nn.playground.tab import Tab

LOOPBACK = "127.0.0.1"
MOST_TABS = 32
LONGEST_MESSAGE = 1 << 20
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# `explore` writes its page with the script and style inline, and a frame inherits the policy of the page around it.
POLICY = "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'"


class Guarded(web.RequestHandler):
    def prepare(self) -> None:
        port, headers = self.settings["port"], self.request.headers
        names = [LOOPBACK, "localhost"]
        hosts = [f"{name}:{port}" for name in names] + (names if port == 80 else [])
        host = headers.get("Host", "").lower()
        if host not in hosts or headers.get("Origin", f"http://{host}") != f"http://{host}":
            self.set_status(403)
            self.set_header("Content-Type", "text/plain")
            raise web.Finish(f"The playground answers only its own page. Open http://{hosts[0]}/")


class Files(Guarded, web.StaticFileHandler):
    def get_content_type(self) -> str:
        suffix = Path(self.absolute_path or "").suffix
        return f"{CONTENT_TYPES[suffix]}; charset=utf-8"  # Windows' own table errs on .js

    def set_extra_headers(self, path: str) -> None:
        self.set_header("Content-Security-Policy", POLICY)
        self.set_header("Cache-Control", "no-cache")


class Socket(Guarded, websocket.WebSocketHandler):
    """Answers a tab's requests in turn. The work is done in a thread, so one tab's long epoch holds up no other."""

    def open(self, *args: str, **kwargs: str) -> None:
        if len(self.settings["sockets"]) >= MOST_TABS:
            self.close(1013, f"The playground serves {MOST_TABS} tabs at most. Close one, and reload this one.")
            return
        self.set_nodelay(True)
        self.settings["sockets"].add(self)
        self.tab = Tab(self.settings["own"])

    async def on_message(self, message: str | bytes) -> None:
        if self in self.settings["sockets"]:
            reply = await asyncio.to_thread(self.tab.answer, message)
            with contextlib.suppress(websocket.WebSocketClosedError):
                await self.write_message(json.dumps(reply, separators=(",", ":"), allow_nan=False))

    def on_close(self) -> None:
        self.settings["sockets"].discard(self)
        vars(self).pop("tab", None)


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise OSError(f"Port {port} can't be used: {error.strerror}. Choose another, or 0 for any free one.") from error
    listener.setblocking(False)
    return listener


async def serve(listener: socket.socket, own: Dataset | None, stop: threading.Event) -> None:
    """Serve until `stop` is set."""
    sockets: set[Socket] = set()
    routes: Any = [
        ("/socket", Socket),
        ("/(.*)", Files, {"path": str(Path(__file__).parent / "static"), "default_filename": "index.html"}),
    ]
    application = web.Application(
        routes,
        port=listener.getsockname()[1],
        own=own,
        sockets=sockets,
        websocket_max_message_size=LONGEST_MESSAGE,
        log_function=lambda handler: None,
    )
    server = httpserver.HTTPServer(application, max_body_size=LONGEST_MESSAGE)
    server.add_socket(listener)
    while not stop.is_set():  # a thread that waited for it would keep Python from exiting
        await asyncio.sleep(0.1)
    server.stop()
    for connection in list(sockets):
        if stream := getattr(connection.ws_connection, "stream", None):
            stream.close()
    await server.close_all_connections()
