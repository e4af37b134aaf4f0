import pytest

import tinygrad_nn as tn

WAYS = {"eager": lambda f: f, "jit": lambda f: tn.jit(f), "trace_once": lambda f: tn.jit(f, trace_once=True)}


@pytest.fixture(params=WAYS)
def compiled(request):
    """Each way of running a function."""
    return WAYS[request.param]


@pytest.fixture(autouse=True)
def _seeded():
    tn.seed(0)
