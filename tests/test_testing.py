"""The strategies draw what they promise, and `check` shrinks a failure."""

import hypothesis
import numpy as np
import pytest
from hypothesis import given

import tinygrad_nn as tn
from tinygrad_nn import Value, testing


@given(testing.values((2, 3), low=0.11, high=0.37, dtype=np.float32))
def test_values_keep_to_their_shape_range_and_dtype(value):
    assert (value.shape, value.dtype, value.requires_grad) == ((2, 3), np.float32, True)
    assert np.float32(0.11) <= value.data.min() <= value.data.max() <= np.float32(0.37)


@given(testing.broadcastable_values(3))
def test_broadcastable_values_broadcast(values):
    assert len(values) == 3 and sum(values).shape == np.broadcast_shapes(*[value.shape for value in values])


@given(testing.graphs())
def test_a_graph_prints_as_code_that_reproduces_it(graph):
    names = {"np": np, "ops": tn.ops}
    exec(repr(graph), names)
    assert graph(*map(Value, graph.inputs)).data == pytest.approx(names["f"](*names["inputs"]))


def test_graphs_share_nodes_and_broadcast():
    def does_both(graph):
        nodes = tn.engine.history([graph(*map(Value, graph.inputs)).node])
        uses = [source for node in nodes for source in node.inputs if source.op]
        pairs = [node.inputs for node in nodes if len(node.inputs) == 2 and node.op.family == "elementwise"]
        return len(uses) > len(set(uses)) and any(a.value.size > b.value.size > 1 for a, b in pairs)

    search = hypothesis.settings(max_examples=500, phases=[hypothesis.Phase.generate], database=None)
    assert does_both(hypothesis.find(testing.graphs(min_steps=6), does_both, settings=search))


def test_right_functions_and_ops_pass_inside_their_domains():
    calls = []
    testing.check(lambda a, b: (calls.append(a.shape), np.sqrt(a) * b)[1], examples=10)
    testing.check(tn.ops.multiply, testing.broadcastable_values(2), order=2, examples=5)
    testing.check(np.matmul, testing.values((2, 3)), testing.values((3,)), examples=5)
    assert len(set(calls)) > 1


def test_a_failure_is_shrunk_to_a_scalar_at_the_boundary():
    @tn.Op.elementwise(lambda x: x * x)
    def square(y, x):
        return 2 * np.minimum(x, 1)

    with pytest.raises(tn.GradientError) as caught:
        testing.check(square)
    assert (caught.value.op, caught.value.index, caught.value.numeric) == ("square", (), pytest.approx(4))


def test_misuse_is_explained():
    with pytest.raises(TypeError, match="use tn.gradcheck"):
        testing.check(np.sin, np.ones(3))
    with pytest.raises(ValueError, match="stay in its domain"):
        testing.check(np.log, testing.values((), low=-2, high=-1), examples=2)
    with pytest.raises(ValueError, match="low must be below high"):
        testing.values(low=1, high=0)
