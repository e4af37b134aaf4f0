"""What to call a node: its label, or else its path in a model, or else the caller's variable that holds it."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node, Value
from tinygrad_nn.nn import Module
from tinygrad_nn.viz.markup import LONGEST_LABEL, shortened

COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<genexpr>")
GLANCE = 8  # a list or dict with a Value among this many first items is searched to its end
MOST_ITEMS, MOST_SEARCHED = 1000, 50_000  # in each of the others, and in all: the caller may hold a large data set


def caller_variables() -> dict[str, Any]:
    """The variables that the nearest caller outside this package can see, locals first."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        frame = frame.f_back
    if frame is None:
        return {}
    variables = dict(frame.f_locals)
    while frame.f_code.co_name in COMPREHENSIONS and frame.f_back:  # it has a frame of its own
        frame = frame.f_back
        variables = {**frame.f_locals, **variables}
    variables.update({name: found for name, found in frame.f_globals.copy().items() if name not in variables})
    # A notebook keeps old results in Out, _ and _7.
    return {
        name: found for name, found in variables.items() if name.isidentifier() and name[0] != "_" and name != "Out"
    }


def _with_items(variables: dict[str, Any]) -> list[tuple[str, Any]]:
    """The variables, and then what is in those that are lists, tuples or dicts, such as `w[0]`, shallowest first."""
    found = list(variables.items())
    searched = set()
    for name, held in found:  # the list grows as we go
        if type(held) in (list, tuple, dict) and id(held) not in searched:
            searched.add(id(held))
            items = held.values() if type(held) is dict else held
            holds_values = any(issubclass(type(item), Value) for item in islice(items, GLANCE))
            most = None if holds_values else MOST_ITEMS if len(found) < MOST_SEARCHED else 0
            found += [
                (f"{name[:LONGEST_LABEL]}[{key!r}]", item)
                for key, item in islice(held.items() if type(held) is dict else enumerate(held), most)
                if type(key) in (int, str) and issubclass(type(item), Value | list | tuple | dict)
            ]
    return found


class Names:
    """The names of nodes and modules, given the caller's variables and the outermost modules of a graph."""

    def __init__(self, variables: dict[str, Any], called: Iterable[Module]) -> None:
        self.nodes: dict[Any, str] = {}
        self.modules: dict[int, str] = {}
        self.parameters: set[Any] = set()
        self.arrays = {name: found for name, found in variables.items() if type(found) is np.ndarray}
        held = {name: found for name, found in variables.items() if issubclass(type(found), Module)}
        for name, model in _outermost(held, called):
            self._add_model(name, model)
        for name, found in _with_items(variables):
            if issubclass(type(found), Value):
                self._add(name, found)

    def _add_model(self, name: str, model: Module) -> None:
        for path, module in model.named_modules():
            self.modules.setdefault(id(module), path or name)
        for path, parameter in model.named_parameters():
            self._add(path, parameter)
            self.parameters.add(parameter._peek().leaf)

    def _add(self, name: str, value: Value) -> None:
        node = value._peek()
        self.nodes.setdefault(node.leaf or node, name)
        if value.is_parameter:
            self.parameters.add(node.leaf)

    def of(self, node: Node) -> str | None:
        name = self.nodes.get(node.leaf or node) if node.label in (None, "") else str(node.label)
        return name and shortened(name)

    def of_data(self, node: Node) -> str | None:
        """A graph holds a copy of each plain array, so the caller's variable is recognised by its numbers."""
        data = node.computed()
        for name, array in self.arrays.items():
            if array.size == data.size and array.dtype.kind in "fiub" + "c" * (data.dtype.kind == "c"):
                with np.errstate(all="ignore"):
                    same = array.astype(data.dtype, copy=False) if data.dtype.kind in "fc" else array
                if np.array_equal(same.reshape(data.shape), data, equal_nan=True):
                    return shortened(name)
        return None

    def of_module(self, module: object) -> str:
        return shortened(self.modules.get(id(module), ""))


def _outermost(held: dict[str, Module], called: Iterable[Module]) -> list[tuple[str, Module]]:
    """Whole models before their parts, so that a path is the full one even if a variable holds a layer."""
    models = [*held.items(), *[("", module) for module in called]]
    return sorted(models, key=lambda pair: -len(pair[1].modules()))
