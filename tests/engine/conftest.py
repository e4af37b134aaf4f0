import pytest

import tinygrad_nn as tn


@pytest.fixture(params=["eager", "jit"])
def run(request):
    """Calls a function of no arguments, eagerly or under `jit`."""
    return lambda function: function() if request.param == "eager" else tn.jit(function)()
