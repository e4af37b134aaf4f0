"""NumPy itself, apart from the calls that NumPy can't hand to a Value: `import tinygrad_nn.numpy as np`.

>>> import tinygrad_nn.numpy as np
>>> tn.grad(lambda x: np.sum(np.array([x, x**2]) * np.r_[1, x]))(2.0)
13.0
"""
# ruff: noqa: F401

from tinygrad_nn.numpy import fft, linalg, random
from tinygrad_nn.numpy._building import (
    array,
    asanyarray,
    asarray,
    asarray_chkfinite,
    ascontiguousarray,
    asfortranarray,
    c_,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    identity,
    isscalar,
    ones,
    ones_like,
    r_,
    zeros,
    zeros_like,
)
from tinygrad_nn.numpy._forwarding import forward as _forward
from tinygrad_nn.numpy._lists import taking_lists as _taking_lists

__getattr__, __dir__ = _forward(__name__, _taking_lists)
