"""Settings shared by the tests and by the examples in docstrings."""

import os

import pytest

os.environ["MPLBACKEND"] = "Agg"  # no test opens a window, nor does a process that a test starts


@pytest.fixture(autouse=True)
def _prepare_doctest(request, doctest_namespace):
    """Give each docstring example the usual imports, and a directory of its own to write in."""
    if not isinstance(request.node, pytest.DoctestItem):
        return
    import numpy as np

    import tinygrad_nn as tn
    from tinygrad_nn import Value, nn, optim

    doctest_namespace.update(np=np, tn=tn, Value=Value, nn=nn, optim=optim)
    request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
