"""Functions that only ask about an array. Their answers are plain, as no gradient could flow through them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops.numpy_api.arguments import as_plain
from tinygrad_nn.ops.op import Function, Operand, implements

_ABOUT_NUMBERS = """
    allclose array_equal array_equiv nonzero flatnonzero argwhere digitize isin lexsort nanargmax nanargmin
    array2string array_repr array_str
"""
_ABOUT_TYPES = """
    result_type can_cast common_type iscomplexobj isrealobj
    diag_indices_from tril_indices_from triu_indices_from
"""


def _stand_in(argument: Any) -> Any:
    """Zeros of a Value's shape and dtype, so that nothing has to be computed."""
    return np.broadcast_to(np.zeros((), argument.dtype), argument.shape) if isinstance(argument, Operand) else argument  # type: ignore[attr-defined]


def _asking(function: Function, read: Function) -> Function:
    return lambda *args, **kwargs: function(*map(read, args), **{key: read(given) for key, given in kwargs.items()})


for _names, _read in ((_ABOUT_NUMBERS, as_plain), (_ABOUT_TYPES, _stand_in)):
    for _name in _names.split():
        implements(getattr(np, _name))(_asking(getattr(np, _name), _read))
implements(np.linalg.matrix_rank)(_asking(np.linalg.matrix_rank, as_plain))
implements(np.count_nonzero)(lambda a, axis=None, *, keepdims=False: np.sum(a != 0, axis, keepdims=keepdims))
