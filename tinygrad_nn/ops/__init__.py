"""Every op, one file per family, and the NumPy functions that are composed of them.

`TABLE` holds the built-in ops by name, and each is also an attribute: `ops.tanh`, `ops.gather`.
"""

from __future__ import annotations

from importlib import import_module

from tinygrad_nn.ops.families import Composite, composite
from tinygrad_nn.ops.op import BUILT_IN, NUMPY_FUNCTIONS, Array, Op, Operand, Params, Shape

__all__ = [
    "BUILT_IN",
    "NUMPY_FUNCTIONS",
    "TABLE",
    "Array",
    "Composite",
    "Op",
    "Operand",
    "Params",
    "Shape",
    "composite",
]

_FILES = ["elementwise", "transcendental", "special", "discrete", "reductions", "cumulative", "sorting"]
_FILES += ["reshaping", "indexing", "sliding", "contractions", "linalg", "decompositions", "checking"]
_FILES += ["complex_parts", "cones", "fourier", "several"]

TABLE: dict[str, Op] = {}
for _file in _FILES:
    _names = vars(import_module(f"{__name__}.{_file}"))
    TABLE.update({op.name: op for op in [*_names.values(), *_names.get("OPS", [])] if isinstance(op, Op)})
globals().update(TABLE)
import_module(f"{__name__}.numpy_api")
BUILT_IN.update(NUMPY_FUNCTIONS)


def __getattr__(name: str) -> Op:  # this also tells a type checker what the attributes are
    raise AttributeError(f"There is no op named {name!r}.")
