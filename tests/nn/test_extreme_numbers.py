"""Layers and activations give the right number, or NaN, where floats run out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tinygrad_nn import Value, nn

NORMS = {
    "BatchNorm": lambda n, **options: (nn.BatchNorm(3, **options), lambda row: np.stack([row] * 3, axis=1)),
    "LayerNorm": lambda n, **options: (nn.LayerNorm(n, **options), lambda row: row[None]),
    "GroupNorm": lambda n, **options: (nn.GroupNorm(1, n, **options), lambda row: row[None]),
    "RMSNorm": lambda n, **options: (nn.RMSNorm(n, **options), lambda row: row[None]),
}


@pytest.mark.parametrize("name", ["BatchNorm", "LayerNorm", "GroupNorm"])
def test_equal_numbers_normalise_to_zero_and_a_small_spread_survives(name, compiled):
    norm, arranged = NORMS[name](256)
    run = compiled(lambda x: norm(x))
    assert not run(arranged(np.full(256, 2024.7, np.float32))).data.any()
    row = np.float32(2024.7 + np.random.default_rng(0).normal(0, 0.01, 256))
    exact = np.float64(row)
    assert_allclose(run(arranged(row)).data, arranged((exact - exact.mean()) / np.sqrt(exact.var() + 1e-5)), atol=2e-5)


def test_running_statistics_of_equal_numbers_are_exact(compiled):
    norm, x = nn.BatchNorm(3, momentum=None), np.full((256, 3), 2024.7, np.float32)
    compiled(lambda x: norm(x))(x)
    assert not norm.running_var.data.any() and not norm.eval()(x).data.any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", NORMS)
def test_a_variance_that_overflows_gives_nan(name, compiled):
    norm, arranged = NORMS[name](2)
    run, row = compiled(lambda x: norm(x)), np.float32([-1, 1])
    assert_allclose(run(arranged(row * 1e18)).data, arranged(row), rtol=1e-6)
    assert np.isnan(run(arranged(row * 2e19)).data).all()
    assert np.isnan(norm.eval()(arranged(row * 2e19)).data).all()


@pytest.mark.parametrize("name", NORMS)
def test_float16_is_normalised_beyond_the_root_of_its_range(name, compiled):
    norm, arranged = NORMS[name](2, dtype=np.float16)
    row = np.float16([-1, 1])
    assert_array_equal(compiled(lambda x: norm(x))(arranged(row * 300)).data, arranged(row), strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "activation", [nn.gelu, lambda x: nn.gelu(x, "tanh"), nn.silu, nn.softplus, lambda x: nn.leaky_relu(x, 0)]
)
def test_a_smooth_rectifier_is_relu_far_from_zero(activation, dtype, compiled):
    huge = np.finfo(dtype).max
    x = Value(np.array([-np.inf, -huge, huge, np.inf], dtype))

    @compiled
    def run():
        (y := activation(x)).backward(np.ones(4, dtype))
        return y

    assert_array_equal(run().data, np.array([0, 0, huge, np.inf], dtype), strict=True)
    assert_array_equal(x.grad, [0, 0, 1, 1])
    assert np.isnan(activation(np.nan).data)


MANY = 70_000  # more than float16 can count
WEIGHTED = {
    "mse": lambda p, w: nn.mse(p[:, 0], 4, sample_weight=w),
    "logits": lambda p, w: nn.binary_cross_entropy_with_logits(p[:, 0], 0, sample_weight=w, pos_weight=2),
    "cross_entropy": lambda p, w: nn.cross_entropy(p, np.arange(len(p)) % 2, sample_weight=w),
    "classes": lambda p, w: nn.cross_entropy(p, np.arange(len(p)) % 2, weight=w[:2]),
    "ignored": lambda p, w: nn.cross_entropy(p, np.r_[-100, np.zeros(len(p) - 1, int)]),
    "r2": lambda p, w: nn.r2(p[:, 0], np.arange(len(p)) % 2 * 400, sample_weight=w),
}


@pytest.mark.parametrize("loss", WEIGHTED.values(), ids=WEIGHTED)
@pytest.mark.parametrize(
    "dtype, rows, scale", [(np.float16, MANY, 1), (np.float16, 4, 3e4), (np.float32, 4, 1e-60), (np.float32, 4, 1e60)]
)
def test_a_mean_does_not_depend_on_whether_its_dtype_can_hold_the_weights(loss, dtype, rows, scale, compiled):
    scores, weights = np.tile([4.25, 0], (rows, 1)), 1.0 + np.arange(rows) % 2
    found = compiled(loss)(scores.astype(dtype), scale * weights)
    assert found.dtype == dtype
    assert found.item() == pytest.approx(loss(scores, weights).item(), rel=2e-3)
