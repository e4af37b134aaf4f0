import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("function", [np.sum, np.max])
def test_a_tall_narrow_matrix_folds_as_in_numpy(function, axis, keepdims):
    x = np.random.default_rng(0).normal(size=(601, 5)).astype(np.float32)
    x[3, 1], x[7, 2], x[9, 4] = np.nan, np.inf, -np.inf
    got, expected = (function(each, axis=axis, keepdims=keepdims) for each in (Value(x), x))
    np.testing.assert_allclose(got.data, expected, atol=1e-4, strict=True)


def test_a_long_column_sum_is_no_less_accurate_than_numpys():
    x = np.random.default_rng(0).uniform(size=(1_000_000, 3)).astype(np.float32)
    exact = x.sum(axis=0, dtype=float)
    assert abs(Value(x).sum(axis=0).data - exact).max() <= abs(x.sum(axis=0) - exact).max()


def test_kernels_for_short_rows_give_what_plain_numpy_does():
    rng = np.random.default_rng(0)
    x, kernels = rng.normal(size=(6, 4, 12, 14)), rng.normal(size=(5, 4, 3, 2))
    pairs = x.reshape(6, 4, 6, 2, 14)[..., :12].copy().reshape(6, 4, 6, 2, 6, 2).repeat(2, 0)
    np.testing.assert_allclose(Value(pairs).sum((3, 5)).data, pairs.sum((3, 5)))

    images = Value(x)
    result = np.einsum("nchwij,kcij->nkhw", np.lib.stride_tricks.sliding_window_view(images, (3, 2), (2, 3)), kernels)
    seed = rng.normal(size=result.shape)
    (result * seed).sum().backward()
    expected, gradient = np.zeros(result.shape), np.zeros(x.shape)
    for i, j in np.ndindex(3, 2):
        expected += np.einsum("nchw,kc->nkhw", x[..., i : i + 10, j : j + 13], kernels[..., i, j])
        gradient[..., i : i + 10, j : j + 13] += np.einsum("nkhw,kc->nchw", seed, kernels[..., i, j])
    np.testing.assert_allclose(result.data, expected)
    np.testing.assert_allclose(images.grad, gradient)


@pytest.mark.parametrize("triangle", [np.tril, np.triu])
def test_a_large_triangular_system_and_its_gradient(triangle):
    rng = np.random.default_rng(0)
    a, b = triangle(rng.normal(size=(2, 131, 131))) + 20 * np.eye(131), rng.normal(size=(131, 2))
    np.testing.assert_allclose(np.linalg.solve(Value(a), b).data, np.linalg.solve(a, b), atol=1e-14)
    tn.gradcheck(lambda t: np.linalg.solve(np.linalg.cholesky(a @ a.mT + t), b).sum(), 1.0)
