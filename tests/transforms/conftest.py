import pytest

import tinygrad_nn as tn

MODES = {
    "eager": lambda function: function,
    "jit": lambda function: tn.jit(function),
    "trace_once": lambda function: tn.jit(function, trace_once=True),
}


@pytest.fixture(params=MODES)
def mode(request):
    """A decorator that runs a function eagerly, or under one of the two kinds of jit."""
    return MODES[request.param]
