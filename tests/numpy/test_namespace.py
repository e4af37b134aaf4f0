"""`tinygrad_nn.numpy` is NumPy, apart from what NumPy can't hand to a Value."""

import pickle
import subprocess
import sys

import numpy
import pytest

import tinygrad_nn as tn
import tinygrad_nn.numpy as np
from tinygrad_nn import Value

POINT = numpy.array([0.5, -1.5, 2.0])


def filled(make):
    def program(np, x):
        out = make(np)
        out[0] = x[1] * x[2]
        out[1:] += x[:2]
        return out

    return program


PROGRAMS = {
    "array": lambda np, x: np.array([[x[0], 1], [x[1] * x[2], 2.5]]),
    "array with options": lambda np, x: np.array((x, x * x), dtype=float, ndmin=3),
    "asarray": lambda np, x: np.asarray([x[0], x[1]]) * np.asarray(x)[2] + np.ascontiguousarray(x[0]),
    "a list as the operand": lambda np, x: np.sum([x[0], x[1] ** 2]) * np.exp([x[0], 1]) + np.mean(a=[x[2], 3]),
    "two lists": lambda np, x: np.dot([x[0], 2], [x[1], x[2]]) + np.maximum([x[0], 0], [1, x[2]]),
    "a ufunc's method": lambda np, x: np.multiply.outer([x[0], x[1]], [1, x[2]]) + np.add.reduce([x[0], x[1]]),
    "lists to join": lambda np, x: np.concatenate([[x[0] * x[1]], [1.0, x[2]], [3.0]]),
    "nested lists to stack": lambda np, x: np.vstack([[x[0], 1], [2, x[1]]]) + np.block([[x[0], 1], [2, x[2]]]),
    "select": lambda np, x: np.select([x > 1, x < 0], [[x[0], x[1], x[0]], x * x]),
    "linalg": lambda np, x: np.linalg.solve([[3, x[0]], [x[1], 4]], [1, x[2]]) * np.linalg.norm([x[0], x[1]]),
    "fft": lambda np, x: abs(np.fft.fft([x[0], x[1], 1, x[2]])),
    "r_": lambda np, x: np.r_[0, x * x, 1:3, x[0], [x[1], 0], 0:1:3j],
    "r_ with an axis": lambda np, x: np.r_["1,2,0", x, [1, 0, 3], x * x],
    "c_": lambda np, x: np.c_[x, np.zeros(3), x * x],
    "full": lambda np, x: np.full((2, 3), x[0] ** 2) + np.full_like(POINT, x[1]),
    "zeros": filled(lambda np: np.zeros(3)),
    "ones": filled(lambda np: np.ones((3,), dtype=float)),
    "full of a number": filled(lambda np: np.full(3, 2.0)),
    "zeros_like an array": filled(lambda np: np.zeros_like(POINT)),
    "a row of eye": filled(lambda np: np.eye(3)[1]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_result_and_its_derivative(name, mode):
    program = PROGRAMS[name]
    total = lambda np, x: numpy.sin(program(np, x)).sum()
    value, gradient = mode(tn.value_and_grad(lambda x: total(np, x)))(POINT)
    differences = [(total(numpy, POINT + step) - total(numpy, POINT - step)) / 2e-6 for step in 1e-6 * numpy.eye(3)]
    assert value == pytest.approx(total(numpy, POINT))
    numpy.testing.assert_allclose(gradient, differences, atol=1e-7)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_works_under_vmap_and_gives_a_plain_array_outside(name):
    program, batch = PROGRAMS[name], numpy.stack([POINT, -2 * POINT])
    numpy.testing.assert_allclose(tn.vmap(lambda x: program(np, x))(batch), [program(numpy, x) for x in batch])
    assert type(program(np, POINT)) is type(tn.jit(program)(np, POINT)) is type(program(numpy, POINT))


def test_zeros_can_be_filled_under_trace_once_and_gradcheck():
    program = lambda x: PROGRAMS["zeros"](np, x)
    compiled = tn.jit(program, trace_once=True)
    for x in (POINT, POINT + 1):
        numpy.testing.assert_allclose(compiled(x), PROGRAMS["zeros"](numpy, x))
    tn.gradcheck(program, POINT)


def test_indices_stay_plain_in_a_transform_and_all_is_plain_after_an_error():
    def failing(x):
        assert type(np.zeros(2, int)) is numpy.ndarray and type(np.empty(2)) is Value
        raise KeyError

    with pytest.raises(KeyError):
        tn.grad(failing)(1.0)
    assert type(np.zeros(2)) is numpy.ndarray


def test_array_copies_and_asarray_does_not():
    x = Value(POINT, dtype=np.float32)
    assert np.asarray(x) is x and np.array(x) is not x
    assert np.array([x[0], 1.0]).dtype == np.r_[x, 1.0].dtype == np.float32


def test_r_keeps_nan_and_infinity_in_their_places():
    numpy.testing.assert_array_equal(np.r_[np.nan, Value([np.inf, 1]), 0].data, [np.nan, np.inf, 1, 0])


def test_isscalar_knows_a_scalar_value():
    assert [np.isscalar(x) for x in (Value(1.0), Value([1.0]), 1.0, POINT)] == [True, False, True, False]


def test_shuffle_draws_numpys_order_and_keeps_the_graph():
    expected, x = numpy.arange(12.0).reshape(6, 2), Value(numpy.arange(12.0).reshape(6, 2))
    rows = x.copy()
    for shuffle, target in ((numpy.random.shuffle, expected), (np.random.shuffle, rows)):
        np.random.seed(0)
        shuffle(target)
    numpy.testing.assert_array_equal(rows.data, expected)
    (rows * expected).sum().backward()
    numpy.testing.assert_array_equal(x.grad, x.data)


def test_every_other_name_is_numpys():
    for name in numpy.__all__:
        ours, theirs = getattr(np, name), getattr(numpy, name)
        if isinstance(theirs, type) or not callable(theirs) and name not in ("r_", "c_", "linalg", "fft", "random"):
            assert ours is theirs or type(ours) is type(sys), name
    assert np.sin == numpy.sin and isinstance(np.sin, np.ufunc) and np.add.nin == 2
    assert np.linalg.LinAlgError is numpy.linalg.LinAlgError and np.random.default_rng is numpy.random.default_rng
    assert all(pickle.loads(pickle.dumps(function)) == function for function in (np.sin, np.sum, np.zeros, np.array))
    with pytest.raises(AttributeError, match="no_such_name"):
        np.no_such_name  # noqa: B018


def test_submodules_import_as_numpys_do():
    from tinygrad_nn.numpy.lib.stride_tricks import sliding_window_view
    from tinygrad_nn.numpy.polynomial import Polynomial

    assert sliding_window_view is numpy.lib.stride_tricks.sliding_window_view
    assert Polynomial is numpy.polynomial.Polynomial
    with pytest.raises(ModuleNotFoundError):
        import tinygrad_nn.numpy.no_such_module  # noqa: F401


def test_importing_it_patches_nothing_and_loads_no_scipy():
    script = """
import sys, numpy
before = dict(vars(numpy))
from tinygrad_nn.numpy import *
assert all(vars(numpy)[name] is found for name, found in before.items()) and "scipy" not in sys.modules
assert sin(pi / 2) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
