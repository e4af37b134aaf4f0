"""Each built-in rule in turn is spoilt, and gradcheck must fail and name that op."""

import functools
import itertools

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.ops.samples import SAMPLES, arguments
from tinygrad_nn import Value, ops

FACTORS = {"negated": -1, "scaled": 1.001, "zeroed": 0}
OPS = {name: op for name, op in ops.TABLE.items() if op.rule and op.family != "composite"}
del OPS["result"], OPS["off_the_tip"]  # neither has a derivative of its own to spoil


def spoil(monkeypatch, op, factor, only=None):
    """Multiply what the rule gives for every operand, or for the one at position `only`."""
    rule = op.rule

    def times(entry):
        if callable(entry):
            return lambda: times(entry())
        return None if entry is None else entry * float(factor)

    def spoilt(*args, **params):
        entries = rule(*args, **params)
        if type(entries) is not tuple:
            return times(entries)
        return tuple(times(entry) if only in (None, i) else entry for i, entry in enumerate(entries))

    monkeypatch.setattr(op, "rule", spoilt)


def passes_once_through(op, result):
    """Twice would let two changes of sign cancel, and the gradient would be right."""
    nodes = tn.engine.history([result.node])
    for node in nodes:
        Value.of(node).zero_grad()
    result.backward(np.arange(1.0, result.size + 1).reshape(result.shape))
    uses = [node for node in nodes if node.op is op and node.requires_grad]
    return len(uses) == 1 and any(np.any(source.grad) for source in uses[0].inputs)


@functools.cache
def simplest_use(op):
    """A function in which the op passes a gradient back, and its inputs."""
    if op is ops.assign:  # its gradient is that of the old numbers, so the new ones must be those
        return lambda x: op(x.detach(), x), [np.array([0.5, -1.0])]
    samples = sorted((sample for sample in SAMPLES if op in sample.ops), key=lambda sample: len(sample.ops))
    for sample, seed in itertools.product(samples, range(3)):
        inputs = sample.inputs(arguments(seed))
        for i, result in enumerate(sample(*[Value(x, requires_grad=x.dtype.kind == "f") for x in inputs])):
            if isinstance(result, Value) and result.requires_grad and passes_once_through(op, result):
                return lambda *inputs, sample=sample, i=i: sample(*inputs)[i], inputs
    raise LookupError(f"No sample sends a gradient through {op}.")


def blamed(f, inputs):
    with pytest.raises(tn.GradientError) as caught:
        tn.gradcheck(f, *inputs)
    assert f"rule of {caught.value.op}" in str(caught.value)
    return caught.value.op


@pytest.mark.parametrize("fault", FACTORS)
@pytest.mark.parametrize("name", OPS)
def test_a_spoilt_rule_is_named(monkeypatch, name, fault):
    f, inputs = simplest_use(OPS[name])
    spoil(monkeypatch, OPS[name], FACTORS[fault])
    assert blamed(f, inputs) == name


@pytest.mark.parametrize("fault", FACTORS)
@pytest.mark.parametrize(
    "name, operand",
    [
        *[(name, 0) for name in ["matmul", "add", "tanh", "relu", "exp", "log", "sum", "transpose", "multiply"]],
        *[(name, 1) for name in ["matmul", "add", "multiply"]],
    ],
)
def test_one_operands_fault_is_named_among_the_ops_of_a_network(monkeypatch, name, operand, fault):
    def loss(x, first, bias, second):
        hidden = np.tanh(x @ first.T + bias)
        return np.log(np.exp((hidden * hidden.relu()) @ second).sum(axis=1))

    inputs = [np.random.default_rng(i).normal(size=shape) for i, shape in enumerate([(4, 3), (5, 3), 5, (5, 2)])]
    spoil(monkeypatch, OPS[name], FACTORS[fault], operand)
    assert blamed(loss, inputs) == name
