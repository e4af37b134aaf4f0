"""Whether a model is made of nothing but the library's own parts, so that calling it runs no code of the user's."""

from __future__ import annotations

from numbers import Number
from typing import Any

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.engine import Value
from tinygrad_nn.training.scores import is_public

_PLAIN = (nn.Module, Value, Number, str, type(None), np.dtype)


def is_stock_model(model: nn.Module) -> bool:
    return all(is_public(type(module), nn) and _is_plain(vars(module)) for module in model.modules())


def _is_plain(held: Any) -> bool:
    if type(held) in (tuple, list, dict):
        return all(map(_is_plain, held.values() if type(held) is dict else held))
    return isinstance(held, _PLAIN) or is_public(held, nn)
