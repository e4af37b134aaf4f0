import numpy as np
import pytest

from tinygrad_nn import Value


@pytest.mark.parametrize("transform", [np.fft.fft2, np.fft.ifft2])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_an_image_whose_rows_are_a_power_of_two_long_is_transformed_as_in_numpy(transform, dtype):
    image = np.random.default_rng(0).normal(size=(6, 512)).view(complex).astype(dtype)
    found = transform(value := Value(image), norm="ortho").data
    np.testing.assert_allclose(found, transform(image, norm="ortho"), atol=100 * np.finfo(dtype).eps)
    assert found.dtype == dtype and np.array_equal(value.data, image)
