"""Transformed and jitted functions can be sent to other processes."""

import inspect
import pickle

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import tinygrad_nn as tn

X = np.array([0.5, 2.0])


def loss(x, scale=1.0):
    return scale * np.sum(x**3)


@tn.grad
def decorated(x):
    return np.sum(x**3)


FUNCTIONS = {
    "grad": tn.grad(loss, argnums=0),
    "value_and_grad": tn.value_and_grad(loss),
    "jacobian": tn.jacobian(np.sin),
    "hessian": tn.hessian(loss),
    "vmap": tn.vmap(tn.grad(loss), in_axes=0),
    "checkpoint": tn.grad(tn.checkpoint(loss)),
    "jit": tn.jit(tn.grad(loss)),
    "trace_once": tn.jit(tn.grad(loss), trace_once=True),
    "decorated": decorated,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_that_has_been_called_survives_pickling(name):
    expected = FUNCTIONS[name](X)
    np.testing.assert_equal(pickle.loads(pickle.dumps(FUNCTIONS[name]))(X), expected)


def test_a_transformed_function_keeps_its_signature_and_can_be_a_method():
    class Model:
        @tn.jit
        @lambda f: tn.grad(f, 1)
        def slope(self, x):
            return x**2

    assert inspect.signature(FUNCTIONS["grad"]) == inspect.signature(loss) and FUNCTIONS["grad"].__name__ == "loss"
    assert Model().slope(3.0) == 6


def test_fits_can_be_mapped_over_joblib_and_a_dask_cluster():
    gradient, starts = tn.jit(tn.grad(lambda x: np.sum(x**3))), [X * k for k in range(4)]
    expected = [3 * x**2 for x in starts]
    assert_allclose(joblib.Parallel(2)(joblib.delayed(gradient)(x) for x in starts), expected)
    with LocalCluster(n_workers=1, threads_per_worker=2, dashboard_address=None) as cluster, Client(cluster) as client:
        assert_allclose(client.gather(client.map(gradient, starts)), expected)
