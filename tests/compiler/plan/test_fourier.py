"""Small Fourier transforms inside a scan are native, and give NumPy's numbers."""

import numpy as np
import pytest

import tinygrad_nn as tn

TRANSFORMS = {
    "fft": lambda x, **settings: np.fft.fft(x * (1 + 2j), **settings),
    "fft of reals": np.fft.fft,
    "ifft": lambda x, **settings: np.fft.ifft(np.exp(1j * x), **settings),
    "rfft": np.fft.rfft,
    "irfft": lambda x, **settings: np.fft.irfft(np.exp(1j * x), **settings),
}
CASES = [
    ((1,), "d", {"n": 1}),
    ((6, 3), "f", {"axis": 0, "norm": "ortho"}),
    ((2, 45, 2), "d", {"axis": 1, "n": 45, "norm": "forward"}),
    ((3, 100), "d", {"n": 128}),
]


@pytest.mark.parametrize("shape, dtype, settings", CASES)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_in_a_scan(name, shape, dtype, settings):
    def spectra(rows):
        return tn.scan(lambda carry, x: (carry, TRANSFORMS[name](x, **settings)), None, rows)[1]

    rows = np.random.default_rng(0).normal(size=(3, *shape)).astype(dtype)
    compiled, wanted = tn.jit(spectra, trace_once=True), spectra(rows)
    assert (found := compiled(rows)).dtype == wanted.dtype
    np.testing.assert_allclose(found, wanted, 0, 30 * np.finfo(dtype).eps * abs(wanted).max())
    assert "repeat 3 times" in compiled.explain()
