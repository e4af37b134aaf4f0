"""What a selection dropped contributes zero, even if it is NaN or infinite. A computed zero follows IEEE."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_nn as tn
from tinygrad_nn import Value, nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DROPPING = {
    "where": (lambda x: np.where(x > 0, np.sqrt(x), x), [-9, 4], [1, 0.25]),
    "slice": (lambda x: np.sqrt(x)[1:], [-9, 4], [0, 0.25]),
    "integer": (lambda x: np.sqrt(x)[1], [-9, 4], [0, 0.25]),
    "mask": (lambda x: np.sqrt(x)[x > 0], [-9, 4], [0, 0.25]),
    "index array": (lambda x: np.sqrt(x)[[1, 1]], [-9, 4], [0, 0.5]),
    "max": (lambda x: np.log(x).max(), [0, 4], [0, 0.25]),
    "maximum": (lambda x: np.maximum(np.log(x), -5), [0, 4], [0, 0.25]),
    "clip": (lambda x: np.clip(1 / x, -1, 1), [0, 4], [0, -1 / 16]),
    "relu": (lambda x: np.log(x).relu(), [0, 4], [0, 0.25]),
    "through elementwise ops": (lambda x: (np.exp(np.log(x)) * x)[1], [-9, 4], [0, 8]),
    "through reshaping": (lambda x: np.stack([np.sqrt(x), x]).T.reshape(-1)[1:], [-9, 4], [1, 1.25]),
    "through a reduction": (lambda x: np.sqrt(x[:, None] * np.ones(3)).sum(axis=1)[1], [-9, 4], [0, 0.75]),
    "through a composite": (lambda x: nn.softplus(np.log(x))[1], [-9, 4], [0, 0.2]),
    "two selections": (lambda x: (root := np.sqrt(x))[1] + root[2], [-9, 4, 1], [0, 0.25, 0.5]),
    "a broadcast operand": (lambda x: (x[1] * np.array([np.inf, 2]))[1], [-9, 4], [0, 2]),
}


@pytest.mark.parametrize("name", DROPPING)
def test_what_was_dropped_contributes_zero(name, run):
    function, data, expected = DROPPING[name]
    x = Value(data)
    run(lambda: function(x).sum().backward())
    assert_allclose(x.grad, expected)


def test_what_was_overwritten_contributes_zero(run):
    x = Value([-9.0, 4.0])

    @run
    def _():
        root = np.sqrt(x)
        root[0] = 1
        root.sum().backward()

    assert x.grad.tolist() == [0, 0.25]


def test_a_nan_that_was_kept_anywhere_arrives(run):
    x = Value([-9.0, 4.0])
    run(lambda: ((root := np.sqrt(x))[1] + root.sum()).backward())
    assert_allclose(x.grad, [np.nan, 0.5])


@pytest.mark.parametrize(("function", "slope"), [(lambda x: np.cbrt(x) ** 3, 1), (lambda x: np.cos(np.sqrt(x)), -0.5)])
def test_a_computed_zero_hides_nothing(function, slope, run):
    x = Value(0.0)
    run(lambda: function(x).backward())
    assert np.isnan(x.grad) or x.grad == slope


def test_marks_hold_in_the_second_derivative(run):
    hessian = tn.hessian(lambda x: np.where(x > 0, np.sqrt(x), x * x).sum())
    assert_allclose(run(lambda: hessian(np.array([-9.0, 4.0]))), [[2, 0], [0, -1 / 32]])
