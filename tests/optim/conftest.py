import pytest

import tinygrad_nn as tn


@pytest.fixture(params=[None, False, True], ids=["eager", "jit", "trace_once"])
def compiled(request):
    """Each way of running a function."""
    return lambda f: f if request.param is None else tn.jit(f, trace_once=request.param)
