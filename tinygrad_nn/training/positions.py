"""Matching a saved optimizer's state, which is listed by position, to the parameters that it belongs to."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from tinygrad_nn.nn import Module
from tinygrad_nn.optim import Optimizer

_REMEDY = "Build the optimizer with the same parameters in each group as when it was saved."


def paths(model: Module, optimizer: Optimizer) -> list[str | None]:
    """The path in the model of each of the optimizer's parameters, or None for one outside it."""
    known = {id(parameter): path for path, parameter in model.named_parameters()}
    return [known.get(id(parameter)) for parameter in optimizer.parameters]


def in_present_order(saved: Mapping[str, Any], model: Module, optimizer: Optimizer) -> dict[str, Any]:
    """A checkpoint's entry for the optimizer, with each parameter's state where `optimizer` has that parameter."""
    state = saved["state"]
    sizes = [len(group["params"]) for group in state["param_groups"]]
    if sizes != [len(group.parameters) for group in optimizer.param_groups]:
        return dict(saved)  # which the optimizer refuses, and says why
    by_position = {int(i): own for i, own in state["state"].items()}
    if "parameters" in saved:
        places = _by_path(saved["parameters"], model, optimizer)
    else:
        places = _by_attribute_order(by_position, model, optimizer)
    moved = {places[i]: own for i, own in by_position.items()}
    return {**saved, "parameters": paths(model, optimizer), "state": {**state, "state": moved}}


def _by_path(saved: list[str | None], model: Module, optimizer: Optimizer) -> list[int]:
    positions = {id(parameter): i for i, parameter in enumerate(optimizer.parameters)}
    places = {path: positions.get(id(leaf)) for path, leaf in model._leaves()}
    outsiders = (i for i, path in enumerate(paths(model, optimizer)) if path is None)
    groups = [number for number, group in enumerate(optimizer.param_groups) for _ in group.parameters]
    found = []
    for i, path in enumerate(saved):
        place = next(outsiders, None) if path is None else places.get(path)
        name = "a parameter outside the model" if path is None else repr(path)
        if place is None or groups[place] != groups[i]:
            raise ValueError(f"Its optimizer has {name} in group {groups[i]}, but this one does not. {_REMEDY}")
        found.append(place)
    if len(set(found)) < len(found):
        raise ValueError(f"Its optimizer has separate parameters where this model shares one. {_REMEDY}")
    return found


def _by_attribute_order(saved: Mapping[int, Any], model: Module, optimizer: Optimizer) -> list[int]:
    """Format 1 has no paths. When it was written, `parameters()` listed them in the order of the attributes.

    So each run of the optimizer's parameters that could have come from a call of `parameters()` is put in that order.
    """
    ranks = {id(parameter): rank for rank, parameter in enumerate(model.parameters())}
    old_ranks = {id(leaf): rank for rank, (_, leaf) in reversed(list(enumerate(model._leaves())))}
    ids = list(map(id, optimizer.parameters))
    group_starts = {0, *accumulate(len(group.parameters) for group in optimizer.param_groups)}
    runs = list(
        accumulate(
            int(i in group_starts or not ranks.get(ids[i - 1], np.inf) < ranks.get(key, -1))
            for i, key in enumerate(ids)
        )
    )
    places = sorted(range(len(ids)), key=lambda i: (runs[i], old_ranks.get(ids[i], 0)))
    shapes = [(np.shape(own[slot]), places[i]) for i, own in saved.items() for slot in own.keys() - {"step", "started"}]
    fits = all(shape == optimizer.parameters[place].shape for shape, place in shapes)
    return places if fits else list(range(len(ids)))
