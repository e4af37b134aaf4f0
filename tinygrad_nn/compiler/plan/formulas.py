"""Nodes with arithmetic, so that a rule which composes an op of others can be written as its formula."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partialmethod

from tinygrad_nn.compiler.plan.graph import Graph, Node
from tinygrad_nn.compiler.plan.operations import COMPARISONS


@dataclass
class Real:
    """A node of real numbers or booleans."""

    graph: Graph
    node: Node

    def map(self, name: str, *others: Real | float) -> Real:
        like = next((x for x in others if isinstance(x, Real)), self) if name == "where" else self
        nodes = [x.node if isinstance(x, Real) else self.graph.number(x, like.node.dtype) for x in (self, *others)]
        is_test = name in COMPARISONS or name.startswith("is")
        return Real(self.graph, self.graph.map(name, *nodes, dtype=bool if is_test else None))

    def like(self, number: float) -> Real:
        return Real(self.graph, self.graph.number(number, self.node.dtype))

    __add__, __sub__ = partialmethod(map, "add"), partialmethod(map, "subtract")
    __mul__, __truediv__ = partialmethod(map, "multiply"), partialmethod(map, "divide")
    __and__, __or__ = partialmethod(map, "bitwise_and"), partialmethod(map, "bitwise_or")
    __neg__, __abs__ = partialmethod(map, "negative"), partialmethod(map, "absolute")
    __gt__, __invert__ = partialmethod(map, "greater"), partialmethod(map, "invert")
    equals, choose = partialmethod(map, "equal"), partialmethod(map, "where")
