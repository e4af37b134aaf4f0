"""Writing a model as an ONNX file.

signature              which arguments are inputs, what they are called, and where their batch axis is
tracing                a call becomes a program, whose shapes are fixed
graph                  a program becomes ONNX nodes, by the rules in `elementwise`, `arrays` and `layers`
batching               the graphs for several batch sizes become one graph for any
writing                joins these steps

`tinygrad_nn` imports `export` at once, so that the name is the function's and not this package's.
So this file imports the rest only when it is called.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any


def export(model: Callable[..., Any], example: Any, path: str | os.PathLike[str], *, batch_axis: Any = "auto") -> None:
    """Write a module, in evaluation mode, or a function as an ONNX file that takes batches of any size.

    Args:
        model: A module, or a function of arrays.
        example: An input, or a tuple or dict of arguments. Only the arrays' shapes and dtypes matter.
        path: The file to write. If the model can't be exported, nothing is written.
        batch_axis: The axis of any length: one for all inputs, or a tuple or dict like `example`. None is no axis.

    >>> tn.export(nn.MLP(2, [8, 3]), np.zeros((1, 2), np.float32), "model.onnx")
    """
    if find_spec("onnx") is None:
        raise ImportError("tn.export needs the onnx package: pip install onnx")
    from tinygrad_nn.export.writing import write

    write(model, example, path, batch_axis)
