import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    """A decorator that leaves a function as it is, or compiles it."""
    return tn.jit if request.param == "jit" else lambda function: function


@pytest.fixture
def differentiate(mode):
    """`differentiate(f, *points)` gives the value of `f` and then the gradient of its sum at each point."""

    def run(f, *points):
        @mode
        def forward_and_backward(*values):
            result = f(*values)
            result.sum().backward()
            return result

        values = [Value(point) for point in points]
        with np.errstate(all="ignore"):
            return forward_and_backward(*values).data, *[value.grad for value in values]

    return run
