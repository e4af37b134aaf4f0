"""What the `mode` fixture leaves out: jit inside a transform, state that changes between calls, and training."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, optim

X = np.random.default_rng(0).normal(size=(4, 3))

USES = {
    "argument": lambda w, x: tn.jacobian(np.sin)(w),
    "operand": lambda w, x: tn.hessian(lambda x: np.sum(w * x**3))(x),
    "result": lambda w, x: tn.jvp(lambda x: w, (x,), (x,))[0],
    "tangent": lambda w, x: tn.jvp(lambda x: x, (x,), (w,))[1],
    "cotangent": lambda w, x: tn.vjp(np.sin, x)[1](w)[0],
    "batch": lambda w, x: tn.vmap(lambda each: each)(w),
    "shared": lambda w, x: tn.vmap(lambda each: each * w)(x),
    "shared result": lambda w, x: tn.vmap(lambda each: w, out_axes=None)(x),
}


@pytest.mark.parametrize("requires_grad", [True, False])
@pytest.mark.parametrize("use", USES)
def test_a_captured_value_stays_live_in_a_trace(use, requires_grad):
    w, calls = Value(X[0], requires_grad=requires_grad), []
    traced = tn.jit(lambda x: calls.append(1) or USES[use](w, x), trace_once=True)
    for x in X:
        w.data = 2 * x
        found, expected = traced(x), USES[use](w, x)
        assert type(found) is type(expected)
        with tn.no_grad():
            assert_allclose(np.asarray(found), np.asarray(expected))
    assert len(calls) == 1


def test_a_jitted_function_can_be_transformed(mode):
    function = mode(lambda x: np.sum(np.sin(x)))
    for x in X[:2]:
        assert_allclose(tn.grad(function)(x), np.cos(x))
        assert_allclose(tn.jvp(function, (x,), (x,))[1], np.cos(x) @ x)
        assert_allclose(tn.hessian(function)(x), np.diag(-np.sin(x)))
    assert_allclose(tn.vmap(tn.grad(function))(X), np.cos(X))


def test_training_on_a_second_derivative_is_the_same_under_jit(mode):
    def losses(wrap):
        tn.seed(0)
        model = nn.MLP(1, [4, 1], activation="tanh", dtype=np.float64)
        optimizer, u = optim.SGD(model.parameters(), lr=0.05), lambda t: model(t[None])[0]

        @wrap
        def step(t):
            optimizer.zero_grad()
            loss = np.mean((tn.vmap(tn.grad(tn.grad(u)))(t) + tn.vmap(u)(t) - 1) ** 2)
            loss.backward()
            optimizer.step()
            return loss

        return [step(np.linspace(0, 1, 8)).item() for _ in range(5)]

    found = losses(mode)
    assert found[-1] < found[0]
    assert_allclose(found, losses(lambda step: step))
