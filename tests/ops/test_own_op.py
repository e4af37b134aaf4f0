"""An op that a user declares works wherever a built-in one does."""

from unittest import mock

import numpy as np
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose

import tinygrad_nn as tn
from tinygrad_nn import Value, ops

X = np.array([0.3, -1.2])

# The kind of op, its kernel and its rule.
DECLARATIONS = {
    "elementwise": (tn.Op.elementwise, lambda x: x / (1 + abs(x)), lambda y, x: 1 / (1 + abs(x)) ** 2),
    "a number as the slope": (tn.Op.elementwise, lambda x: 3 * x, lambda y, x: 3),
    "True as the slope": (tn.Op.elementwise, lambda x: x + 1, lambda y, x: True),
    "an array as the slope": (tn.Op.elementwise, lambda x: 3 * x, lambda y, x: np.full(x.shape, 3)),
    "general": (tn.Op.general, lambda x: x[::-1] ** 2, lambda g, y, x: 2 * x * g[::-1]),
    "a list as the gradient": (tn.Op.general, lambda x: x[0] * x[1], lambda g, y, x: [g * x[1], g * x[0]]),
    "0 as the gradient": (tn.Op.general, lambda x: np.floor(x), lambda g, y, x: 0),
}


@pytest.fixture(autouse=True)
def _forget_declared_functions():
    with mock.patch.dict(ops.NUMPY_FUNCTIONS):
        yield


def assert_first_derivatives_work_everywhere(op):
    def f(x):
        return np.sum(np.sin(op(x)))

    tn.gradcheck(f, X)
    x = Value(X)
    f(x).backward()
    for gradient in (tn.grad(f), tn.jit(tn.grad(f)), tn.jit(tn.grad(f), trace_once=True), tn.jacobian(f)):
        assert_allclose(gradient(X), x.grad)
    assert_allclose(tn.jvp(f, (X,), (X,))[1], x.grad @ X)
    assert_allclose(tn.vmap(tn.grad(f))(np.stack([2 * X, X]))[1], x.grad)
    tn.jit(lambda v: f(v).backward())(compiled := Value(X))
    assert_allclose(compiled.grad, x.grad)


@pytest.mark.parametrize("case", DECLARATIONS)
def test_a_declared_op_works_in_every_transform_and_to_second_order(case):
    declare, kernel, rule = DECLARATIONS[case]
    op = declare(kernel, name="my_own")(rule)
    assert_first_derivatives_work_everywhere(op)
    tn.gradcheck(op, X, order=2)
    assert "my_own" in tn.draw(op(Value(X))).source


def test_an_op_may_have_several_operands_and_settings():
    @tn.Op.elementwise(lambda a, b, weight: a + weight * a * b)
    def blend(y, a, b, weight):
        return [1 + weight * b, lambda: weight * a]

    tn.gradcheck(lambda a, b: blend(a, b, weight=2), X, X[:, None], order=2)


@pytest.mark.parametrize(("function", "rule"), [(sp.j0, lambda y, x: -sp.j1(x)), (np.i0, lambda y, x: sp.i1(x))])
def test_declaring_a_library_function_makes_it_work_on_values(function, rule):
    tn.Op.elementwise(function)(lambda y, x: 0)  # a first draft, which the next line replaces
    tn.Op.elementwise(function)(rule)
    assert_first_derivatives_work_everywhere(function)
    with pytest.raises(TypeError, match=r"scipy.special.[ij]1 has no derivative"):
        tn.hessian(function)(0.5)


def test_a_declared_numpy_function_passes_its_keywords_on_as_settings():
    tn.Op.general(np.unwrap)(lambda g, y, x, period: g)
    x = Value([0.0, 3.0])
    y = np.unwrap(x, period=4)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([0, -1], [1, 1])


def test_a_declared_op_never_replaces_a_built_in_one():
    for function in (np.sin, np.cumsum, sp.erf):
        tn.Op.elementwise(function)(lambda y, x: 0)
        assert tn.grad(lambda x, f=function: f(x).sum())(X).all()
