"""What the distributions of one variable share.

Each is a subclass of SciPy's own, so sampling, fitting and freezing are SciPy's. It adds formulas for the standard
form, named `standard_logpdf` and so on, which need only hold inside the support.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.arguments import holds_operand
from tinygrad_nn.scipy._calls import Function, floats

_BELOW_AND_ABOVE = {"cdf": (0, 1), "sf": (1, 0), "logcdf": (-np.inf, 0), "logsf": (0, -np.inf)}


def method(name: str) -> Function:
    """The public method `name`, which is SciPy's unless it is given a Value."""

    def either(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not holds_operand((*args, *kwargs.values())):
            return getattr(super(Univariate, self), name)(*args, **kwargs)
        x, *rest = args or [kwargs.pop("k" if "k" in kwargs else "x")]
        shapes, loc, scale = self._parse_args(*rest, **kwargs)
        with np.errstate(all="ignore"):
            return self.on_values(name, *floats(x, loc, scale, *shapes))

    either.__name__, either.__doc__ = name, f"SciPy's `{name}`, for Values too."
    return either


class Univariate:
    cdf, sf, logcdf, logsf = map(method, _BELOW_AND_ABOVE)
    standard_cdf: Any
    standard_sf: Any

    def standard_logcdf(self, x: Array, *shapes: Array) -> Array:
        return _log_of(self.standard_cdf(x, *shapes), self.standard_sf(x, *shapes))

    def standard_logsf(self, x: Array, *shapes: Array) -> Array:
        return _log_of(self.standard_sf(x, *shapes), self.standard_cdf(x, *shapes))

    @staticmethod
    def beyond_support(name: str, result: Array, is_below: Array, is_above: Array) -> Array:
        below, above = _BELOW_AND_ABOVE[name]
        return np.where(is_below, below, np.where(is_above, above, result))


def _log_of(chance: Array, complement: Array) -> Array:
    return np.where(chance < 0.5, np.log(chance), np.log1p(-complement))
