"""grad, value_and_grad, vjp, jvp and hvp: what they compute, and what they hand back."""

import gc
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import tinygrad_nn as tn
from tinygrad_nn import Value
from tinygrad_nn.engine import Node

X = np.array([0.5, -1.0, 2.0])
Line = namedtuple("Line", "slope offset")


def cubes(x):
    return np.sum(x**3)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_arrays_in_give_arrays_and_floats_out(mode):
    function = mode(tn.value_and_grad(rosenbrock))
    for x in (X, 2 * X):
        value, gradient = function(x)
        assert type(value) is float and type(gradient) is np.ndarray
        assert_allclose(value, optimize.rosen(x))
        assert_allclose(gradient, optimize.rosen_der(x))


def test_each_gradient_is_a_writable_array_of_its_own(mode):
    a, b = mode(tn.grad(lambda a, b: np.sum(a + b), (0, 1)))(X, X)
    a *= 2
    assert_array_equal(b, [1, 1, 1])
    assert a.flags.c_contiguous and not np.shares_memory(a, X)


def test_gradient_is_nested_like_its_argument(mode):
    def loss(p):
        return np.sum(p["line"].slope * p["xs"][0]) + p["line"].offset ** 2

    gradient = mode(tn.grad(loss))({"line": Line(2.0, 3.0), "xs": [X, X], "nothing": None})
    assert gradient["line"] == Line(1.5, 6.0) and type(gradient["line"]) is Line
    assert_array_equal(gradient["xs"], [[2, 2, 2], [0, 0, 0]])
    assert gradient["nothing"] is None


def test_argnums_chooses_and_orders_the_arguments():
    def product(a, name, b, scale=1):
        return a * b * scale * len(name)

    assert tn.grad(product, -1)(2, "x", 3, scale=10) == 20
    assert tn.grad(product, (2, 0))(2, "x", 3) == (2, 3)
    assert tn.grad(product, [0])(2, "x", 3) == (3,)


@pytest.mark.parametrize(
    "x", [np.array([1, 2, 3]), np.array([1.0, 2, 3], ">f8"), np.arange(3.0, 0, -1)[::-1], pd.Series([1, 2, 3])]
)
def test_data_in_any_form_gives_the_same_gradient(x):
    assert_array_equal(tn.grad(cubes)(x), np.array([3.0, 12, 27]), strict=True)


def test_float32_stays_float32(mode):
    def everything(x):
        square = lambda x: 0.5 * x**2
        products = tn.jvp(square, (x,), (X,))[1], tn.vjp(square, x)[1](X)[0], tn.hvp(cubes, (x,), (X,))
        return tn.grad(cubes)(x), tn.jacobian(square)(x), tn.hessian(cubes)(x), tn.vmap(square)(x), *products

    assert {result.dtype for result in mode(everything)(X.astype(np.float32))} == {np.dtype(np.float32)}


def test_constant_and_identity_functions(mode):
    assert mode(tn.value_and_grad(lambda x: 5.0))(1.0) == (5, 0)
    assert mode(tn.value_and_grad(lambda x: x))(4.0) == (4, 1)
    assert mode(tn.grad(np.floor))(1.5) == 0


def test_function_may_write_to_its_argument_without_changing_the_callers(mode):
    def overwrite(x):
        x[0] = x[1] * x[2]
        return x.sum()

    x = X.copy()
    assert_array_equal(mode(tn.grad(overwrite))(x), [0, 3, 0])
    assert_array_equal(x, X)


def test_aux_comes_back_as_arrays(mode):
    function = mode(tn.value_and_grad(lambda x: (cubes(x), {"twice": 2 * x, "name": "run"}), has_aux=True))
    (value, aux), gradient = function(X)
    assert value == cubes(X) and aux["name"] == "run" and type(aux["twice"]) is np.ndarray
    assert_array_equal(aux["twice"], 2 * X)
    assert_array_equal(gradient, 3 * X**2)


def test_aux_keeps_its_graph_to_an_outer_variable(mode):
    def outer(a):
        return tn.grad(lambda x: (x * x, a * a * x), has_aux=True)(2.0)[1]

    assert mode(tn.grad(outer))(3.0) == 12


def test_inner_and_outer_derivatives_are_not_confused(mode):
    assert mode(tn.grad(lambda x: tn.grad(lambda y: x * y)(2.0)))(3.0) == 1
    assert mode(tn.grad(lambda x: x * tn.grad(lambda y: x + y)(x)))(3.0) == 1
    assert mode(tn.grad(lambda x: x * tn.grad(lambda y: x)(x)))(3.0) == 0
    assert mode(tn.grad(lambda x: tn.value_and_grad(lambda y: x)(1.0)[0]))(3.0) == 1
    assert mode(tn.grad(lambda x: x * tn.jvp(lambda y: x * y, (x,), (x,))[1]))(3.0) == 27


def test_a_finished_inner_transform_leaves_nothing_that_needs_a_gradient(mode):
    mixed = mode(tn.grad(lambda x: tn.grad(lambda y: x * y * y)(2.0)))(3.0)
    assert type(mixed) is float and mixed == 4
    linear = mode(tn.jacobian(lambda v: tn.jvp(np.sin, (X,), (v,))[1]))(X)
    assert type(linear) is np.ndarray
    assert_allclose(linear, np.diag(np.cos(X)))


def test_forward_and_reverse_nest_to_any_order(mode):
    forward = lambda f: lambda x: tn.jvp(f, (x,), (1.0,))[1]
    fifth = tn.grad(forward(forward(tn.grad(tn.grad(lambda x: np.sin(2 * x))))))
    assert_allclose(mode(fifth)(0.3), 32 * np.cos(0.6))


def test_gradient_penalty_keeps_its_graph_and_no_grad_is_touched(mode):
    w = Value(X)
    slope = mode(tn.grad(lambda x: np.sum(w * x**2)))(np.ones(3))
    assert not w.grad.any()
    np.sum(slope**2).backward()
    assert_allclose(w.grad, 8 * X)


def test_value_argument_gives_a_value_that_needs_a_gradient_only_if_it_did(mode):
    value, gradient = mode(tn.value_and_grad(cubes))(Value(X, requires_grad=False))
    assert not value.requires_grad and not gradient.requires_grad
    x = Value(X)
    mode(tn.grad(cubes))(x).sum().backward()
    assert_allclose(x.grad, 6 * X)


def test_transforms_work_under_no_grad(mode):
    w = Value(2.0)
    with tn.no_grad():
        assert_array_equal(mode(tn.hessian(lambda x: w * cubes(x)))(X), np.diag(12 * X), strict=True)
        assert not tn.grad(cubes)(Value(X)).requires_grad
        assert not (w * 2).requires_grad


def test_vjp_can_be_called_again_batched_and_differentiated():
    y, pull_back, aux = tn.vjp(lambda x: ({"a": x**2, "b": x}, "note"), X, has_aux=True)
    assert aux == "note"
    y["a"][:] = np.nan
    for scale in (1, 2):
        assert_allclose(pull_back({"b": np.ones(3), "a": scale * np.ones(3)})[0], scale * 2 * X + 1)
    row = lambda u: pull_back({"a": u, "b": np.zeros(3)})[0]
    assert_allclose(tn.vmap(row)(np.eye(3)), np.diag(2 * X))
    assert_allclose(tn.jacobian(row)(X), np.diag(2 * X))


def test_a_result_returned_twice_counts_twice():
    assert tn.vjp(lambda x: (x * x,) * 2, 3.0)[1]((1.0, 10.0)) == (66,)


def test_hvp_is_the_hessian_times_the_vector(mode):
    product = mode(lambda x, v: tn.hvp(rosenbrock, (x,), (v,)))(X, X[::-1])
    assert_allclose(product, optimize.rosen_hess_prod(X, X[::-1]))
    assert tn.hvp(lambda a, b: a * a * b, (3.0, 2.0), (1.0, 0.0)) == (4, 6)


def test_scipy_minimizes_with_second_derivatives():
    start, derivatives = np.zeros(4), {"fun": tn.value_and_grad(rosenbrock), "jac": True}
    exact = optimize.minimize(x0=start, hess=tn.hessian(rosenbrock), method="trust-exact", **derivatives)
    free = optimize.minimize(x0=start, hessp=lambda x, v: tn.hvp(rosenbrock, x, v), method="trust-ncg", **derivatives)
    assert_allclose([exact.x, free.x], 1, atol=1e-4)


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(3000):
            x = x + 1e-3 * x
        return x

    assert_allclose([tn.grad(chain)(1.0), tn.jvp(chain, (1.0,), (1.0,))[1]], 1.001**3000)


def test_graphs_are_freed_without_the_cycle_collector():
    count = lambda: sum(type(each) is Node for each in gc.get_objects())
    gc.collect()
    gc.disable()
    try:
        before = count()
        tn.hessian(rosenbrock)(X), tn.vmap(tn.grad(cubes))(X), tn.vjp(cubes, X)
        assert count() == before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tn.grad(np.sin)(X), r"shape \(3,\).*tn.jacobian"),
        (lambda: tn.grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: tn.grad(lambda x: None)(1.0), "returned None"),
        (lambda: tn.grad(lambda x: "done")(1.0), "returned 'done'"),
        (lambda: tn.grad(np.sin, has_aux=True)(X[:2]), "must return a pair"),
        (lambda: tn.grad(cubes)(x=X), "by position"),
        (lambda: tn.grad(cubes, (0, -1))(X), "twice"),
        (lambda: tn.grad(cubes)("1"), "holds numbers"),
        (lambda: tn.grad(cubes(X)), r"tn.grad\(f\)\(x\)"),
        (lambda: tn.grad(cubes)([1.0, 2.0]), "If it is a vector, pass an array"),
        (lambda: tn.grad(cubes)(tn.nn.Layer(1, 1)), r"loss.backward\(\)"),
        (lambda: tn.grad(float)(1.0), "cut its gradient"),
        (lambda: tn.jvp(np.sin, (X,), (1.0,)), r"tangent has shape \(\), but its primal has shape \(3,\)"),
        (lambda: tn.jvp(np.sin, (X,), (X, X)), "length 1"),
        (lambda: tn.vjp(np.sin, X)[1](X[:2]), r"cotangent has shape \(2,\)"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
