"""What the `mode` fixture leaves out: jit inside a transform, state that changes between calls, and training."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, ops, optim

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


@pytest.mark.parametrize("transform", [tn.grad, tn.jacobian, tn.hessian, lambda f: tn.vmap(tn.grad(f))])
def test_a_repeated_call_does_not_run_the_rules_again(transform, monkeypatch):
    rule, uses = ops.arctan.rule, []
    monkeypatch.setattr(ops.arctan, "rule", lambda *args: uses.append(1) or rule(*args))
    derivative = transform(lambda x: np.sum(np.arctan(x)))
    compiled = tn.jit(derivative)
    assert_allclose(compiled(X), derivative(X))
    expected, uses[:] = derivative(2 * X), []
    assert_allclose(compiled(2 * X), expected)
    assert not uses


def test_a_users_rule_is_run_on_every_call():
    scale = [1.0]
    op = tn.Op.elementwise(lambda x: x)(lambda y, x: scale[0] + 0 * x)
    compiled = tn.jit(tn.grad(lambda x: op(np.sin(x))))
    for scale[0] in (1.0, 2.0, 3.0, 4.0):
        assert compiled(0.0) == scale[0]


def test_gradients_of_several_dtypes_and_shapes_come_apart_again(mode):
    gradient = tn.grad(lambda p: np.sum(p[0] ** 2) * p[1] + np.sum(p[2]))
    point = X.astype(np.float32), 2.0, np.empty((0, 2))
    for found, expected in zip(mode(gradient)(point), gradient(point), strict=True):
        assert_allclose(found, expected, rtol=1e-6, strict=True)


def test_a_derivative_that_jit_did_not_store_is_recomputed_for_a_later_pass():
    w = Value(X[0])
    slopes = tn.vmap(tn.grad(lambda x: np.std(x)))
    tn.jit(lambda x: (w * slopes(x) * tn.grad(np.std)(x)).sum())(Value(X, requires_grad=False)).backward()
    assert_allclose(w.grad, (slopes(X) * tn.grad(np.std)(X)).sum(0))


@pytest.mark.parametrize("transform", [tn.vmap, lambda f: lambda x: tn.vjp(f, x)[0]])
def test_a_result_shares_no_memory_with_anything_else(transform):
    held = Value(X, requires_grad=False)
    first, second, turned, row = transform(lambda x: (y := x * 2, y, y.T, y[:1]))(X)
    captured = tn.vmap(lambda x: held.copy(), out_axes=None)(X)
    for result in (first, turned, row, captured):
        result[...] = 0
    assert_allclose(second, 2 * X)
    assert_allclose(held.data, X)


@pytest.mark.parametrize("trace_once", [False, True])
@pytest.mark.parametrize("name", ["slogdet", "cholesky", "eigh", "svd", "qr"])
def test_a_value_and_its_gradient_share_one_factorisation(name, trace_once, monkeypatch):
    op, calls = ops.TABLE[name], []
    monkeypatch.setattr(op, "kernel", lambda *args, f=op.kernel, **params: calls.append(1) or f(*args, **params))
    size = 5 + trace_once  # a structure of its own, whose code has the counted kernel
    f = tn.value_and_grad(lambda a: np.sum(getattr(np.linalg, name)(a @ a.T + np.eye(size))[1] ** 4))
    compiled, a = tn.jit(f, trace_once=trace_once), np.random.default_rng(0).normal(size=(size, size))
    compiled(a)
    expected, calls[:] = f(a), []
    assert_allclose(compiled(a)[1], expected[1], rtol=1e-6)
    assert len(calls) == 1


def test_a_penalty_from_a_jitted_call_can_be_drawn_diagnosed_and_differentiated_later():
    def gradient(wrap):
        w = Value(X[0])
        penalty = wrap(lambda: (tn.vmap(tn.grad(lambda x: np.tanh(x @ w)))(X) ** 2).sum())()
        assert "digraph" in tn.draw(penalty).source
        assert not tn.diagnose(penalty)
        copy.deepcopy(penalty).backward()
        pickle.loads(pickle.dumps(penalty)).backward()
        penalty.backward()
        return w.grad

    assert_allclose(gradient(tn.jit), gradient(lambda function: function))
