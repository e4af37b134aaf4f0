"""A server on a free loopback port, and tabs that talk to no browser."""

import json

import pytest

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
