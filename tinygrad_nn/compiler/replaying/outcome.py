"""The end of a replay: running it, writing to the cells, and making what the function would have returned."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tinygrad_nn.compiler.holders import end_loans
from tinygrad_nn.compiler.recording.launch import Launch
from tinygrad_nn.compiler.recording.record import DISCARDED, NO_HISTORY
from tinygrad_nn.compiler.recording.runner import Runner
from tinygrad_nn.compiler.replaying.wiring import Result
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.arrays import own_array
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.node import NO_PARAMS
from tinygrad_nn.ops import Array
from tinygrad_nn.transforms.trees import LEAF, unflatten

if TYPE_CHECKING:
    from tinygrad_nn.compiler.replaying.replay import Replay

_new = object.__new__


class Outcome:
    """Where one runner leaves what a replay needs."""

    def __init__(self, replay: Replay, runner: Runner) -> None:
        self.runner, self.call, self.wiring, self.copied = runner, [runner], replay.wiring, replay.copied
        self.keeps_graph = bool(replay.graphs)
        values, self.in_place = dict(runner.values), {position for _, position in runner.overwritten}
        self.writes = [(values[slot], cell) for slot, cell in self.wiring.writes if values[slot] not in self.in_place]
        makers = [_maker(replay, runner, result) for result in self.wiring.results]
        self.make = makers[0] if replay.structure is LEAF else partial(_make_all, replay.structure, makers)

    def write(self, cells: list[Any], results: list[Array]) -> None:
        for position, cell in self.writes:
            node = cells[cell]._peek()  # another thread may have asked for its data during the run
            if self.keeps_graph:  # a result's graph goes on reading the old node
                cells[cell]._rebind(Node(results[position], node.requires_grad, leaf=node.leaf))
            else:
                node.value = results[position]


class Arrangement(NamedTuple):
    launch: Launch
    outcome: Outcome

    def run(self, buffers: list[Array], arguments: Sequence[Any]) -> Any:
        launch, outcome = self
        for position, at in outcome.copied:
            buffers[position] = own_array(arguments[at])
        cells = outcome.wiring.cells_among(arguments) if outcome.wiring.writes or outcome.keeps_graph else []
        nodes = [cell._node or cell.node for cell in cells] if outcome.keeps_graph else ()
        launch.run(buffers, partial(outcome.write, cells) if outcome.writes else None)
        end_loans([cells[cell] for _, cell in outcome.wiring.writes])
        return outcome.make(buffers, arguments, nodes)


def _make_all(structure: Any, makers: list[Any], *sources: Any) -> Any:
    results: list[Any] = []
    for make in makers:
        results.append(results[make] if type(make) is int else make(*sources))
    return unflatten(structure, results)


def _maker(replay: Replay, runner: Runner, result: Result) -> Any:
    """`make(buffers, arguments, the cells' old nodes)`, or the number of an earlier result that is given again."""
    kind, source, label = result
    if kind == "again":
        return source
    if kind == "constant":
        return lambda *_: source.copy() if isinstance(source, np.ndarray) else source
    if kind == "cell":
        wiring = replay.wiring
        return lambda buffers, arguments, *_: wiring.cells_among(arguments)[source]
    position, adjoint = dict(runner.values)[source], dict(runner.adjoints).get(source)
    if kind is not Value:  # the array may serve again, so it must not keep a shape or flags that the caller sets
        finish = methodcaller("item" if kind is float else "view")
        return lambda buffers, *_: finish(buffers[position])
    requires_grad, redo, arrays = replay.lines[source].requires_grad, replay.graphs.get(source), replay.array_positions
    op, inputs = (DISCARDED, NO_HISTORY) if requires_grad else (None, ())

    def make(buffers: list[Array], arguments: Sequence[Any], nodes: Sequence[Node] = ()) -> Value:
        if redo:
            operands = (*nodes, *[Node(buffers[at]) for at, _ in arrays])
            node = Node(buffers[position], True, redo, operands, NO_PARAMS, thread.mode.scope)
        else:
            node = Node(buffers[position], requires_grad, op, inputs)
        node.name, node.adjoint = label, None if adjoint is None else buffers[adjoint]
        value = _new(Value)
        value._node = node
        return value

    return make
