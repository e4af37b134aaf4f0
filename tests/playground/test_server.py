"""Who the server answers, and how it starts and stops. Every request goes to the test's own server."""

import http.client
import socket
import sys

import pytest

from tinygrad_nn import playground
from tinygrad_nn.playground.server import listen

HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def status(server, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=10)
    headers = {name: value.format(port=server.port) for name, value in headers.items()}
    try:
        connection.request("GET", path, headers=headers | (HANDSHAKE if path == "/socket" else {}))
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.parametrize("host", ["127.0.0.1:{port}", "localhost:{port}"])
def test_its_own_page_is_answered(server, host):
    assert status(server, "/", Host=host) == 200
    assert status(server, "/socket", Host=host, Origin=f"http://{host}") == 101


@pytest.mark.parametrize("path", ["/", "/main.js", "/socket"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example:{port}"},
        {"Host": "localhost.other.example:{port}", "Origin": "http://localhost.other.example:{port}"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused(server, path, headers):
    assert status(server, path, **headers) == 403


def test_only_the_files_of_the_page_are_served(server):
    assert [status(server, path) for path in ["/../server.py", "/missing.js"]] == [403, 404]


def test_it_listens_on_loopback_only():
    with listen(0) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


def test_a_busy_or_impossible_port_is_explained(server):
    with pytest.raises(OSError, match=f"Port {server.port} can't be used.*0 for any free one"):
        playground.Playground(port=server.port)
    with pytest.raises(ValueError, match="up to 65535"):
        playground.Playground(port=70_000)


def test_at_a_prompt_launch_opens_the_browser_and_returns(monkeypatch):
    opened = []
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    monkeypatch.setattr("webbrowser.open", opened.append)
    with playground.launch([[0, 0], [1, 1]], ["a", "b"]) as server:
        assert opened == [server.url] and status(server, "/") == 200
    socket.create_server(("127.0.0.1", server.port)).close()  # the port is free again
