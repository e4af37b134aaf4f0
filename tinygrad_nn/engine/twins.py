"""Factorisations that one pass meets several times, as in `svd(a)[0]` beside `svdvals(a)`.

Where two values differ only by rounding, the rule for the vectors must know what else the result reads of the same
matrix (see `ops.gaps`). So it is given the other factorisations that could be of that matrix.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from tinygrad_nn.engine.node import Node
from tinygrad_nn.ops import Array, Params
from tinygrad_nn.ops.several import result as one_result

NEAREST = 4  # how many, before and after, are compared with each. A loop may hold thousands


class Twins:
    """`nodes` are those of a pass. They are looked at only once a factorisation is reached."""

    def __init__(self, nodes: Iterable[Any], read: Callable[[Node], Array]) -> None:
        self._nodes, self._read = nodes, read
        self._found: list[Any] = []
        self._places: dict[Node, int] = {}
        self._used: dict[Node, set[int]] = defaultdict(set)

    def params_for(self, node: Any) -> Params:
        """The settings for the rule of `node`. For a factorisation, `twins` has each other matrix, and whether the
        result reads its values."""
        if node.op.spectrum_at is None:
            return node.params
        if node not in self._places:
            self._survey(node)
        place, shape = self._places[node], node.inputs[0].value.shape
        near = self._found[max(place - NEAREST, 0) : place + NEAREST + 1]
        twins = [
            (self._read(other.inputs[0]), not other.op.has_several or other.op.spectrum_at in self._used[other])
            for other in near
            if other is not node and other.inputs[0].value.shape in (shape, (*shape[:-2], shape[-1], shape[-2]))
        ]
        return {**node.params, "twins": twins}

    def _survey(self, reached: Node) -> None:
        found = {reached}
        for node in self._nodes:
            if node.op is one_result:
                self._used[node.inputs[0]].add(node.params["index"])
            elif node.op and node.inputs and node.op.spectrum_at is not None:
                found.add(node)
        self._found = sorted(found, key=lambda node: node.order)
        self._places = {node: place for place, node in enumerate(self._found)}
