"""Running a tape with the eager engine: when it is not worth compiling, or to raise its error at the right point."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.frontend.lines import MEASURED, UPDATED, Line
from tinygrad_nn.compiler.frontend.tape import Backward, Clear, Edit, Tape, Update
from tinygrad_nn.engine import Node, Pending, Value, effects, history
from tinygrad_nn.engine.backward import deliver_gradients, needs_gradient
from tinygrad_nn.engine.discarding import discard, note_pass
from tinygrad_nn.engine.node import run


@np.errstate(all="ignore")
def run_eagerly(tape: Tape, discards: bool) -> None:
    """Do each item in turn. If one raises, later changes to parameters and buffers are taken back."""
    updated = {node.inputs[0]: node for line, node in zip(tape[::2], tape[1::2], strict=True) if _is(line, UPDATED)}
    with_graph, waiting, measured = [], tape[::-1], None
    tape.clear()  # so that a result with no graph is freed as soon as it has served
    try:
        while waiting:
            line, item = waiting[-1], waiting[-2]
            if line is Backward:
                nodes = history(item.inputs[:1], needs_gradient)
                ends = [node for node in nodes if node.leaf]
                note_pass(nodes, ends)
                deliver_gradients(nodes, ends, (*item.inputs, None)[1])
            elif line is Clear:
                effects.clear_now(list(map(Value.of, item.inputs)))
            elif line is Edit:
                measured = np.float64(effects.edit_leaves(item.rule[0], *_split(item)))
            elif line is Update:
                _update(item, updated)
            elif not line.is_known:
                if line.op is not UPDATED:
                    item.value = (
                        measured
                        if line.op is MEASURED
                        else run(item.op, [*map(Node.computed, item.inputs)], item.params)
                    )
                _cut(item)
                with_graph += [item] * (discards and bool(item.inputs))
            del waiting[-2:]
    finally:
        for line, item in zip(waiting[::-2], waiting[-2::-2], strict=True):
            if (_is(line, UPDATED) or _is(line, ops.assign)) and isinstance(item.value, Pending):
                item.value = item.inputs[-1].computed()
                _cut(item)
    for node in with_graph:
        discard(node)


def _is(line: Any, op: Any) -> bool:
    return type(line) is Line and line.op is op


def _cut(node: Any) -> None:
    if node.leaf or not node.requires_grad:
        node.op, node.inputs, node.scope = None if node.leaf else node.op, (), None
    node.maker = None  # a backward pass through it is no more worth compiling than this was


def _split(effect: Any) -> tuple[list[Any], list[Any]]:
    """The leaves of its parameters, and the numbers of its settings."""
    count = effect.rule[1]
    return [node.leaf for node in effect.inputs[:count]], [node.computed() for node in effect.inputs[count:]]


def _update(update: Update, updated: dict[Node, Node]) -> None:
    (rule, count), (leaves, settings) = update.rule, _split(update)
    olds = update.inputs[:count]
    datas, state = effects.updated(rule, [old.computed() for old in olds], leaves, update.state, settings)
    writes: list[tuple[Any, str, Any]] = []
    for parameter, old, data in zip(update.parameters, olds, datas, strict=True):
        if old in updated:
            writes.append((updated[old], "value", data))
        elif parameter._node is update:
            writes.append((parameter, "_node", Node(data, old.requires_grad, leaf=old.leaf)))
    effects.commit(writes, update.state, state)
