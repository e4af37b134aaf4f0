"""What a replay leaves in the place of a tape: a draft while it runs, and then a graph that is built on demand."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.frontend.launch import leave_gradients_to_redo
from tinygrad_nn.compiler.frontend.recorder import Recorder
from tinygrad_nn.compiler.frontend.script import Script
from tinygrad_nn.compiler.frontend.tape import recorded
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.discarding import discard_outdated
from tinygrad_nn.engine.drafts import Draft
from tinygrad_nn.engine.mode import Mode
from tinygrad_nn.engine.node import now
from tinygrad_nn.engine.value import Folded
from tinygrad_nn.ops import Array


def claimed(value: Value) -> Node:
    """The node of a Value that has a draft and is about to be written to."""
    node = value.node
    if not (draft := value._node):
        draft.end()
    return node


class Overwriting(Draft):
    """The draft of the `handles` that a replay writes to. Another thread that asks for one waits until it has run."""

    __slots__ = ("buffers", "handles", "layout", "mode", "nodes")
    mode: Mode
    handles: tuple[Value, ...]
    nodes: tuple[Node, ...]
    buffers: Any
    layout: tuple[int | None, list[int]]  # among the buffers: the flag, and the new numbers of each handle

    def _place(self, value: Value) -> int:
        return next(at for at, each in enumerate(self.handles) if each is value)

    def peek(self, value: Value) -> Node:
        return self.nodes[self._place(value)]

    def resolve(self, value: Value) -> Node:
        with self.mode.lock:
            if value._node is not self:
                return value.node
            old, (flag, positions) = self.peek(value), self.layout  # a signal handler has interrupted the replay
            has_run = self.buffers is not None and flag is not None and self.buffers[flag]
            array = self.buffers[positions[self._place(value)]] if has_run else old.value
            return Node(np.array(array)[()], old.requires_grad, leaf=old.leaf)


class Graph:
    """The graph behind the results of one replay. Most are never looked at, so it has no nodes until one is."""

    def __init__(
        self,
        script: Script,
        constants: Mapping[int, Array],
        unkept: Sequence[int],
        cache: Any,
        given: dict[int, Any],
        mode: Mode,
    ) -> None:
        """`given` has the node or the array of each input that is no constant."""
        self.script, self.constants, self.unkept, self.cache, self.given = script, constants, unkept, cache, given
        self.mode, self.scope, self.start = mode, mode.scope, now()
        self.results: dict[int, weakref.ref[Node]] = {}

    def _placed(self, node: Node, slot: int) -> Any:
        """Give it an order that is older than all that came after the replay."""
        node.order = self.start + (0 if slot in self.script.inputs else (slot + 1) / (len(self.script.lines) + 1))
        return node

    def result(self, slot: int, array: Array) -> Node:
        if slot in self.results and (node := self.results[slot]()):
            return node
        node = self._placed(recorded(self.script.lines[slot], (), self.scope, None, _Replayed), slot)
        del node.inputs
        node.value, node.graph, self.results[slot] = array, self, weakref.ref(node)
        if self.script.passes:
            ends = [each for each in self.given.values() if isinstance(each, Node) and each.leaf and each.requires_grad]
            discard_outdated([node], ends, ())
        return node

    def build(self) -> None:
        script, cache = self.script, self.cache()
        maker = cache and Recorder(cache, self.mode)
        nodes = {
            slot: each if isinstance(each, Node) else self._placed(Node(each, script.inputs[slot].requires_grad), slot)
            for slot, each in {**self.constants, **self.given}.items()
        }
        for slot, line in script.results():
            inputs = tuple([nodes[arg] for arg in script.args[slot]])
            if node := slot in self.results and self.results[slot]():
                node.inputs, node.graph = inputs, None  # type: ignore[attr-defined]
            else:
                node = self._placed(recorded(line, inputs, self.scope, maker), slot)
                node.leaf = inputs[1].leaf if line.op is ops.assign else None
            nodes[slot] = node
        leave_gradients_to_redo(
            [nodes[slot] for slot in self.unkept], [[nodes[slot] for slot in each] for each in script.passes]
        )


class _Replayed(Folded):
    __slots__ = ("graph",)
    graph: Any

    def __getattr__(self, name: str) -> Any:
        if name != "inputs":
            raise AttributeError(name)
        self.graph.build()
        return self.inputs
