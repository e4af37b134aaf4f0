"""Run one scenario with and without `jit`, and compare all that it saw."""

import functools

import numpy as np

import tinygrad_nn as tn
from tinygrad_nn import Value

DECORATORS = {"jit": tn.jit, "trace_once": functools.partial(tn.jit, trace_once=True)}
CALLS_TO_SETTLE = 8  # by then a call goes the quickest way that it can


def eager(function):
    return function


def plain(thing):
    """A copy of the numbers in `thing`."""
    if isinstance(thing, Value):
        return {"value": np.array(thing.node.data, thing.dtype), "requires_grad": thing.requires_grad}
    if isinstance(thing, dict):
        return {key: plain(item) for key, item in thing.items()}
    if isinstance(thing, list | tuple):
        return [plain(item) for item in thing]
    return thing.copy() if isinstance(thing, np.ndarray) else thing


def state_of(model, optimizer):
    """Everything that training changes, read through nodes so that reading lends nothing out."""
    named = [*model.named_parameters(), *model.named_buffers()]
    return {
        "data": {name: plain(value) for name, value in named},
        "grad": {name: value.node.grad for name, value in model.named_parameters()},
        "optimizer": optimizer.state_dict()["state"],
    }


def assert_same(got, expected, tolerance=1e-9, path="result"):
    if isinstance(expected, dict):
        assert isinstance(got, dict) and got.keys() == expected.keys(), f"{path}: {got!r} is not like {expected!r}"
        for key in expected:
            assert_same(got[key], expected[key], tolerance, f"{path}[{key!r}]")
    elif isinstance(expected, list):
        assert len(got) == len(expected), path
        for i, pair in enumerate(zip(got, expected, strict=True)):
            assert_same(*pair, tolerance, f"{path}[{i}]")
    elif isinstance(expected, np.ndarray | np.number | float):
        assert type(got) is type(expected), f"{path}: {got!r} is not like {expected!r}"
        got, expected = np.asarray(got), np.asarray(expected)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype), path
        if not (abs(got * 1.0 - expected) <= tolerance).all():
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, err_msg=path)
    else:
        assert got == expected, path


def assert_as_eager(scenario, decorator, tolerance=1e-9):
    """`scenario(decorator)` must return what `scenario(eager)` does."""
    results = []
    for each in (decorator, eager):
        tn.seed(0)
        results.append(plain(scenario(each)))
    with np.errstate(invalid="ignore"):
        assert_same(*results, tolerance)
