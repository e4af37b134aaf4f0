"""Graphs of scalars are kept from the cycle collector, and yet none is ever leaked."""

import gc
import weakref

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, nn
from tinygrad_nn.engine import history


def test_a_graph_of_scalars_adds_next_to_nothing_to_the_collectors_work():
    w, total = Value([0.5, 2.0]), Value(0.0)
    for _ in range(1000):
        total = total + np.sin(w[0] * w[1]) ** 2 * w[1].tanh()
    assert sum(gc.is_tracked(node) for node in history([total.node]) if node.op) < 10
    first = weakref.ref(total.node.inputs[0])
    del total
    assert first() is None


def through_a_module(owner):
    owner.forward = lambda x: x * x
    return owner(Value(2.0))


def through_a_users_op(owner):
    return tn.Op.elementwise(lambda x: x, name="own")(lambda y, x: owner and 1)(Value(2.0))


@pytest.mark.parametrize("start", [through_a_module, through_a_users_op])
@pytest.mark.parametrize("between", [0, 1, 20])
def test_a_result_that_leads_back_to_its_owner_is_collected(start, between):
    owner = nn.Module()
    result = start(owner)
    for _ in range(between):
        result = np.sin(result)
    owner.kept = (result * 2.0 + Value(1.0)) * result
    reference = weakref.ref(owner)
    del owner, result
    gc.collect()
    assert reference() is None
