"""Random expressions: reverse mode agrees with finite differences, with forward mode and with compiled code."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_nn as tn
from tinygrad_nn import Value, testing


def evaluated(f, inputs):
    values = list(map(Value, inputs))
    result = f(*values)
    result.backward()
    return [result.data, *[value.grad for value in values]]


@settings(max_examples=max(100, settings().max_examples))
@given(testing.graphs(min_steps=6, max_steps=16))
def test_gradcheck_raises_no_false_alarm(graph):
    assert tn.gradcheck(graph, *graph.inputs).elements == sum(x.size for x in graph.inputs)


@given(testing.graphs(min_steps=3, max_steps=8))
def test_second_derivatives_raise_no_false_alarm(graph):
    assert tn.gradcheck(graph, *graph.inputs, order=2).order == 2


@given(testing.graphs(min_steps=6, max_steps=16))
def test_forward_mode_agrees(graph):
    tangents = tuple(np.random.default_rng(0).normal(size=x.shape) for x in graph.inputs)
    result, *gradients = evaluated(graph, graph.inputs)
    slope = sum(np.sum(gradient * tangent) for gradient, tangent in zip(gradients, tangents, strict=True))
    assert tn.jvp(graph, graph.inputs, tangents) == pytest.approx((result, slope), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-9), (np.float32, 2e-3)])
@given(data=st.data())
def test_compiled_code_agrees(dtype, tolerance, data):
    graph = data.draw(testing.graphs(min_steps=6, max_steps=16, dtype=dtype))
    # Off the grid, so that no tie depends on the last bit of a result.
    inputs = [
        (x + np.random.default_rng(i).uniform(0, 0.01, x.shape)).astype(dtype) for i, x in enumerate(graph.inputs)
    ]

    @tn.jit
    def with_backward(*values):
        result = graph(*values)
        result.backward()
        return result

    values = list(map(Value, inputs))
    compiled = [with_backward(*values).data, *[value.grad for value in values]]
    for got, wanted in zip(compiled, evaluated(graph, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
