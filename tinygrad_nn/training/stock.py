"""Telling whether a training step is all the library's own code, which does the same for every batch.

Such a step can be traced once, and nobody can tell. Any code of the user's has to run for each batch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinygrad_nn import nn, optim


def is_stock(model: nn.Module, loss: Callable[..., Any], optimizer: optim.Optimizer) -> bool:
    modules = model.modules()
    parts = [loss, *map(type, modules), type(optimizer)]
    for module in modules:  # activations, the steps of a Sequential, and methods that were replaced
        held = [*vars(module).values(), *(module.layers if isinstance(module, nn.Sequential | nn.MLP) else ())]
        parts += [part for part in held if callable(part) and not isinstance(part, nn.Module)]
    return all(map(_is_public, parts)) and "step" not in vars(optimizer)


def _is_public(part: Any) -> bool:
    name = getattr(part, "__name__", "")
    return vars(nn).get(name) is part or vars(optim).get(name) is part
