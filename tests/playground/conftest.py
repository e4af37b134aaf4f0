"""A server on a free loopback port, its page in Chromium, and tabs that talk to no browser."""

import json

import pytest

from tests.playground.pages import PATIENCE
from tinygrad_nn.playground import Playground
from tinygrad_nn.playground.tab import Tab


class Visitor:
    """Sends a tab the requests that a page would, and checks that every reply is strict JSON."""

    def __init__(self, query="", own=None):
        self.tab = Tab(own)
        self.opened = self("open", query=query)

    def __call__(self, do, **arguments):
        return json.loads(json.dumps(self.tab.answer(json.dumps({"do": do, **arguments})), allow_nan=False))

    def train(self, epochs):
        return [self("step") for _ in range(epochs)][-1]["frame"]


@pytest.fixture
def visit():
    return Visitor


@pytest.fixture(scope="module")
def server():
    with Playground() as playground:
        yield playground


@pytest.fixture
def open_page(chromium, server):
    """Opens tabs, and fails the test if one of them has a script error or asks another host for anything."""
    context, faults = chromium.new_context(has_touch=True), []
    context.set_default_timeout(PATIENCE)
    context.on("weberror", lambda error: faults.append(error.error))
    is_icon = lambda message: message.location["url"].endswith("icon.svg")  # it may be asked of a server just stopped
    context.on("console", lambda message: message.type == "error" and (is_icon(message) or faults.append(message.text)))
    context.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))

    def open_page(query="", url=server.url, width=1366, height=650):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": height})
        page.goto(f"{url}#{query}")
        page.wait_for_selector(".unit")
        return page

    yield open_page
    context.close()
    assert faults == []
