"""SciPy with derivatives: its names, signatures and results. A call without Values is SciPy's own.

>>> from tinygrad_nn.scipy import optimize
>>> round(tn.grad(lambda a: optimize.brentq(lambda x: x * x - a, 0, 9))(4.0), 9)  # the slope of sqrt(a)
0.25
"""

from tinygrad_nn.numpy._forwarding import forward as _forward

try:
    import scipy  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("tinygrad_nn.scipy needs SciPy: pip install scipy") from error

__getattr__, __dir__ = _forward(__name__)
