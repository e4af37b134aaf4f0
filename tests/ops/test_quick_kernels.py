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


@pytest.mark.parametrize(("stride", "groups", "size"), [(1, 1, 3), (2, 1, 3), (1, 8, 3), (2, 4, 1), (2, 1, 2)])
def test_a_large_batch_of_images_gives_what_its_images_do_alone(stride, groups, size):
    rng = np.random.default_rng(0)
    x, kernels = rng.normal(size=(9, 8, 71, 66)), rng.normal(size=(8, 8 // groups, size, size))

    def loss(x, kernels):
        y = tn.nn.conv2d(x, kernels, stride=stride, padding=1, groups=groups)
        return np.sum(tn.nn.MaxPool2d(2)(tn.nn.relu(y)) ** 2)

    both = tn.value_and_grad(loss, argnums=(0, 1))
    total, (of_x, of_kernels) = both(x, kernels)
    totals, gradients = zip(*[both(image, kernels) for image in x], strict=True)
    np.testing.assert_allclose(total, sum(totals))
    np.testing.assert_allclose(of_x, [pair[0] for pair in gradients], atol=1e-10)
    np.testing.assert_allclose(of_kernels, sum(pair[1] for pair in gradients))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_selection_keeps_every_bit(dtype):
    rng = np.random.default_rng(0)
    a, b = rng.choice(np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, 1.5, -2], dtype), (2, 120, 100))
    for mask in (rng.random(a.shape) < 0.5, rng.random(100) < 0.5):
        for other in (b.T.copy().T, b[0], 0, -0.0, -np.inf):
            assert np.where(mask, Value(a), other).data.tobytes() == np.where(mask, a, other).tobytes()
            assert np.where(mask, other, Value(a)).data.tobytes() == np.where(mask, other, a).tobytes()
    np.testing.assert_array_equal(Value(a).relu().data, np.maximum(a, 0), strict=True)


@pytest.mark.parametrize("function", [np.sum, np.max])
@pytest.mark.parametrize("axis", [2, (1, 2), 0, (0, 2), None])
def test_a_large_array_folds_as_in_numpy_whatever_its_layout(function, axis):
    x = np.random.default_rng(0).normal(size=(40, 16, 64))
    x[3, 1, 2], x[7, 2, 5] = np.nan, np.inf
    for order in [(0, 1, 2), (1, 2, 0)]:
        moved = Value(x.transpose(order)).transpose(np.argsort(order))
        np.testing.assert_allclose(function(moved, axis=axis).data, function(x, axis=axis), strict=True)


@pytest.mark.parametrize("shape", [(), (64,), (16, 1), (40, 1, 1), (1, 16, 64)])
def test_a_scale_and_a_shift_of_a_large_array_get_their_gradients(shape):
    rng = np.random.default_rng(0)
    x, small = rng.normal(size=(40, 16, 64)), rng.normal(size=shape)
    x[0, 0, 0] = np.nan if shape else 0

    def loss(small, x):
        return np.nansum((x * small - small) ** 2)

    direction = rng.normal(size=shape)
    slope = (loss(small + direction, x) - loss(small - direction, x)) / 2
    np.testing.assert_allclose(np.sum(tn.grad(loss)(small, x) * direction), slope)


def test_the_largest_few_of_long_rows():
    x = np.random.default_rng(0).normal(size=(20, 3000))
    total, gradient = tn.value_and_grad(lambda x: np.sum(np.partition(x, -5)[:, -5:] ** 2))(x)
    is_top = x >= np.sort(x)[:, -5:-4]
    np.testing.assert_allclose(total, np.sum(x[is_top] ** 2))
    np.testing.assert_array_equal(gradient, 2 * x * is_top)
