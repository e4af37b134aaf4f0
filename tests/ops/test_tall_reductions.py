import numpy as np
import pytest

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
