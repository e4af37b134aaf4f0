"""A record: the nodes that fill a script's slots in one call, and running them.

A result is wanted if anything outside the record holds its node, which the node's reference count tells.
The other results are never stored. They keep their op and inputs, and are recomputed if anyone asks.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.holders import UNSHARED, is_writable
from tinygrad_nn.compiler.recording.budget import Budget
from tinygrad_nn.compiler.recording.launch import Launch
from tinygrad_nn.compiler.recording.runner import Runner, runner_for
from tinygrad_nn.compiler.recording.script import MEASURED, UPDATED, Entry, Line, Step, lines_of, tree
from tinygrad_nn.engine import Node, Pending, Value, history
from tinygrad_nn.engine.backward import array_gradients, needs_gradient, seed_array
from tinygrad_nn.engine.mode import interpreting
from tinygrad_nn.engine.node import NO_PARAMS, Leaf
from tinygrad_nn.ops import Array, Op

FAILURES = (IndexError, ValueError, ArithmeticError)  # what ops raise about the numbers that they are given
MOST_PATTERNS = 16  # of reference counts, for one script


class _Discarded(Op):
    family = "discarded"


def _refuse(*args: Any) -> None:
    raise RuntimeError(
        "This Value came from a jitted call that stepped an optimizer, which overwrote the weights that its graph "
        "needs. To differentiate or draw it, compute it again outside that call. To use only its numbers, .detach() it."
    )


DISCARDED = _Discarded("DISCARDED", _refuse, _refuse)
NO_HISTORY = (Node(np.float64(0)),)


class Record:
    __slots__ = ("has_adopted", "has_effects", "holds_lent_gradient", "inputs", "leaves", "slots", "states", "steps")

    def __init__(self) -> None:
        self.steps = [tree.root]
        self.slots: dict[Node, int] = {}
        self.inputs: set[int] = set()
        self.leaves: dict[Leaf, int] = {}
        self.states: dict[int, tuple[int, list[Array]]] = {}
        self.has_effects = self.has_adopted = self.holds_lent_gradient = False

    def key(self, key: list[Any], nodes: Iterable[Node]) -> tuple[Any, ...]:
        """`key` with the slot of each node. A node that is new takes the next slot, and is described instead."""
        slots = self.slots
        for node in nodes:
            slot = slots.get(node)
            if slot is not None:
                key.append(slot)
                continue
            array, leaf = node.value, node.leaf
            if isinstance(array, Pending):
                with interpreting(None):
                    array = node.computed()
            slots[node] = slot = len(slots)
            self.inputs.add(slot)
            key.append((array.shape, array.dtype, node.requires_grad, leaf and self.number_of(leaf)))
        return tuple(key)

    def number_of(self, leaf: Any) -> int:
        if leaf.lent is not None and self.has_effects:
            self.holds_lent_gradient = True
        return self.leaves.setdefault(leaf, len(self.leaves))

    def slots_of(self, nodes: Iterable[Node]) -> tuple[int, ...]:
        return (*map(self.slots.__getitem__, nodes),)

    def has_made(self, node: Node) -> bool:
        return self.slots[node] not in self.inputs

    def forget_unfinished(self) -> None:
        """Take back the inputs of an op that was not recorded after all."""
        last = self.steps[-1]
        while len(self.slots) > last.size:
            self.inputs.discard(self.slots.popitem()[1])
        while len(self.leaves) > last.leaves:
            self.leaves.popitem()
        while len(self.states) > last.states:
            self.states.popitem()

    def new_step(self, key: Any, entries: Sequence[Entry]) -> Step:
        """Grow the tree by `entries`, after a line for each input that `key` brought in."""
        last, lines = self.steps[-1], []
        if len(self.slots) > last.size:
            for node in islice(reversed(self.slots), len(self.slots) - last.size):
                leaf = None if node.leaf is None else self.leaves[node.leaf]
                lines.append(Line(Pending(node.value.shape, node.value.dtype), node.requires_grad, leaf=leaf))
            lines.reverse()
        size = len(self.slots) + sum([type(entry) is Line for entry in entries])
        step = last.next[key] = Step(key, (*lines, *entries), size, len(self.leaves), len(self.states))
        tree.count(steps=1)
        return step

    def add(self, key: Any, entries: Callable[[], Sequence[Entry]], results: Sequence[Node] = ()) -> None:
        step = self.steps[-1].next.get(key) or self.new_step(key, entries())
        for node in results:
            self.slots[node] = len(self.slots)
        self.steps.append(step)

    def add_inputs(self, nodes: Sequence[Node]) -> None:
        self.add(self.key(["inputs"], nodes), list)

    def add_effect(self, key: Any, entries: Callable[[], Sequence[Entry]], results: Sequence[Node] = ()) -> None:
        self._begin_effects()
        self.add(key, entries, results)

    def add_update(self, step: Step, parameters: Sequence[Value], news: list[Node]) -> None:
        self._begin_effects()
        slots, slot = self.slots, step.size - len(news)
        for parameter, node in zip(parameters, news, strict=True):
            slots[node] = slot
            parameter._node, parameter._draft = node, None
            slot += 1
        if self.steps[-1] is not step:
            self.steps.append(step)

    def _begin_effects(self) -> None:
        if not self.has_effects:
            self.has_effects = True
            for leaf in self.leaves:
                if leaf.lent is not None:
                    self.holds_lent_gradient = True

    def adopt(self, node: Any, is_recording: bool) -> None:
        """Record a node that was made earlier, as if it were being made now."""
        key = self.key([node.op, is_recording, *node.params.items()], node.inputs)
        spec = Pending(node.value.shape, node.value.dtype)
        self.add(
            key, lambda: [Line(spec, node.requires_grad, node.op, self.slots_of(node.inputs), node.params)], [node]
        )

    def take_nodes(self) -> list[Node]:
        """The nodes by slot. The record lets go of them, so that their reference counts can be read."""
        self.forget_unfinished()
        nodes = list(self.slots)
        self.slots.clear()
        return nodes

    def run(self, budget: Budget, call: list[Runner], is_last: bool) -> None:
        """Compute what is wanted, and do the effects. `is_last` says that the function has returned."""
        nodes = self.take_nodes()
        try:
            self._run(nodes, budget, call, is_last and not self.has_adopted)
        except _Finished as finished:
            raise finished.interrupt from None
        except BaseException:
            self._run_what_can_be(nodes)
            raise

    def _run(self, nodes: list[Node], budget: Budget | None, call: list[Runner], may_discard: bool) -> None:
        leaves: list[Leaf] = list(self.leaves) if self.has_effects else []
        gradients = [leaf.adjoint if leaf.lent is None else leaf.gradient() for leaf in leaves]
        states = [state for _, state in self.states.values()]
        discards = may_discard and bool(states)
        counts = list(map(sys.getrefcount, nodes))
        pattern = (discards, *counts, *[gradient is None for gradient in gradients])
        last = self.steps[-1]
        if last.runners is None or (found := last.runners.get(pattern)) is None:
            found = self._find_runner(pattern, counts, gradients, states, discards)
        runner, is_held = found
        if runner.executable is None and budget:
            budget.prepare(runner, call)
        call.append(runner)

        buffers = [nodes[slot].value for slot in runner.input_slots]
        for slot, position in runner.overwritten:
            if (
                not discards
                or is_held[slot]
                or sys.getrefcount(buffers[position]) > UNSHARED + 1
                or not is_writable(buffers[position])
            ):
                buffers[position] = np.array(buffers[position], order="C")  # someone can still see the old numbers
        done = False

        def commit(results: list[Array]) -> None:
            nonlocal done
            done = True
            deliver_all(runner, nodes, discards, results)

        try:
            Launch(runner, buffers, states, leaves).run(buffers, commit)
        except KeyboardInterrupt as interrupt:
            raise _Finished(interrupt) if done else interrupt from None

    def _find_runner(
        self, pattern: Any, counts: list[int], gradients: list[Any], states: list[Any], discards: bool
    ) -> tuple[Runner, list[bool]]:
        last, lines = self.steps[-1], lines_of(self.steps)
        is_held = held_outside(lines, counts)
        wanted = wanted_slots(lines, is_held, discards)
        if last.runners is None:
            last.runners = {}
        key = (wanted, *pattern[1 + len(counts) :])
        if key not in last.runners:
            last.runners[key] = runner_for(self.steps, wanted, gradients, states, {})
            tree.count(scripts=1)
        found = last.runners[key], is_held
        if len(last.runners) > MOST_PATTERNS:
            last.runners = {key: found[0]}
        last.runners[pattern] = found
        return found

    def _run_what_can_be(self, nodes: list[Node]) -> None:
        """After a failure, do what eager code would have done before it, and leave no parameter without numbers."""
        effects = [i for i, step in enumerate(self.steps) if any(type(entry) is not Line for entry in step.entries)]
        steps = self.steps
        for end in reversed(effects):
            self.steps = steps[: end + 1]
            self.forget_unfinished()
            try:
                self._run(nodes[: steps[end].size], None, [], may_discard=False)
                break
            except FAILURES:
                continue
        for node in nodes:
            if isinstance(node.value, Pending) and (node.op is UPDATED or node.op is ops.assign):
                node.value = node.inputs[-1].computed()
                if node.leaf:
                    node.op, node.inputs = None, ()


class _Finished(BaseException):
    """Ctrl-C came when the record had already run."""

    def __init__(self, interrupt: KeyboardInterrupt) -> None:
        self.interrupt = interrupt


def held_outside(lines: Sequence[Line], counts: Sequence[int]) -> list[bool]:
    """For each slot, whether its node has more references than the record itself explains."""
    explained = [UNSHARED] * len(lines)
    for line in lines:
        for slot in line.args:
            explained[slot] += 1
    return [count > own for count, own in zip(counts, explained, strict=True)]


def wanted_slots(lines: Sequence[Line], is_held: Sequence[bool], discards: bool) -> tuple[int, ...]:
    """The results to store. An effect's can't be recomputed, so a graph that is kept needs those too."""
    return tuple(
        slot
        for slot, line in enumerate(lines)
        if line.op and (is_held[slot] or (not discards and (line.op is UPDATED or line.op is MEASURED)))
    )


def deliver(node: Node, array: Array, discards: bool) -> None:
    """Give a wanted node its array, and drop what it no longer needs of its graph."""
    if node.leaf or isinstance(node.value, Pending):
        node.value = array
    if node.leaf:
        node.op, node.inputs, node.scope = None, (), None
    elif not node.requires_grad:
        node.inputs, node.scope = (), None
    elif discards:
        node.op, node.inputs, node.params, node.scope = DISCARDED, NO_HISTORY, NO_PARAMS, None


def deliver_all(runner: Runner, nodes: list[Node], discards: bool, results: list[Array]) -> None:
    for slot, position in runner.values:
        deliver(nodes[slot], results[position], discards)
    for slot, position in runner.adjoints:
        nodes[slot].adjoint = results[position]
    if not discards and runner.passes:
        redo = _Passes([(nodes[root], None if seed is None else nodes[seed]) for root, seed in runner.passes])
        for slot in runner.unkept:
            nodes[slot].adjoint = redo


class _Passes:
    """Stands for the gradients of intermediates that were not stored. Calling it redoes the passes that gave them."""

    def __init__(self, passes: list[tuple[Node, Node | None]]) -> None:
        self.passes = [(weakref.ref(root), seed) for root, seed in passes]  # weak, or the graph would be a cycle

    def __call__(self) -> None:
        found: dict[Node, Any] = {}
        for reference, seed in self.passes:
            if (root := reference()) is not None:
                nodes = history([root], needs_gradient)
                with interpreting(None):
                    found |= array_gradients(nodes, {root: seed_array(root, seed)}, nodes)
        for node, gradient in found.items():
            if node.adjoint is self:
                node.adjoint = gradient
