"""NumPy's functions, composed of ops. Each takes NumPy's own arguments, and is called when one of them is a Value.

The other arguments may be arrays, numbers or lists. A result is a view only where NumPy's is one.
"""
# ruff: noqa: F401

from tinygrad_nn.ops.numpy_api import (
    arithmetic,
    building,
    calculus,
    einsum,
    fitting,
    joining,
    linalg,
    missing,
    picking,
    products,
    queries,
    shapes,
    spectra,
    statistics,
    subscripts,
    ufunc_methods,
    updates,
)
