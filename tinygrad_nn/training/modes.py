"""Switching a model between training and evaluation, without undoing what its user chose.

A module's `_training` is None if `fit` or `load` put it into evaluation mode, and False if the user did.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tinygrad_nn.nn import Module


def held_in_evaluation(model: Module) -> list[Module]:
    """The modules in evaluation mode that training leaves there: frozen ones, and those that the user singled out."""
    resting = [module for module in model.modules() if not module.training]
    held = [] if model._training is False else [module for module in resting if module._training is False]
    for module in resting if resting and not all(p.requires_grad for p in model.parameters()) else ():
        if (parameters := module.parameters()) and not any(parameter.requires_grad for parameter in parameters):
            held += [inner for inner in module.modules() if not inner.training]
    return held


def start_training(model: Module, held: list[Module]) -> None:
    before = [module._training for module in held]
    model.train()
    for module, mode in zip(held, before, strict=True):
        module._training = mode


def stop_training(model: Module) -> None:
    before = [(module, module._training) for module in model.modules()]
    model.eval()
    for module, mode in before:
        if mode is not False and not module.training:
            module._training = None


@contextlib.contextmanager
def evaluating(modules: list[Module]) -> Iterator[None]:
    """Evaluation mode for a while."""
    training = [module for module in modules if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True
