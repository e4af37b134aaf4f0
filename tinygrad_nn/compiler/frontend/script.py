"""A script is the structure of a tape, with no numbers in it.

Each item of the tape has a slot, and so has each node from outside that they read. Those come last, as the `inputs`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.frontend.lines import UPDATED, Line
from tinygrad_nn.compiler.frontend.tape import Backward, Clear, Tape, Update
from tinygrad_nn.engine import Node
from tinygrad_nn.engine.node import Leaf
from tinygrad_nn.engine.refcounts import UNSHARED, references
from tinygrad_nn.ops import Shape


class Input(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    requires_grad: bool
    leaf: int | None  # which of the script's leaves it belongs to, if any

    def __repr__(self) -> str:
        return f"{'a trainable input' if self.requires_grad else 'an input'} of {self.dtype}{list(self.shape)}"


def by_slot(tape: Tape) -> list[Any]:
    """The items of a tape, and then the nodes from outside that they read."""
    items = tape[1::2]
    return list(dict.fromkeys(chain(items, *[item.inputs for item in items])))


class Script:
    def __init__(self, tape: Tape, nodes: list[Any]) -> None:
        """`nodes` are those of `by_slot`."""
        self.lines: tuple[Any, ...] = tuple(tape[::2])
        slot_of, items = dict(zip(nodes, count())).__getitem__, tape[1::2]
        self.args = tuple([tuple(map(slot_of, item.inputs)) for item in items])
        self.effects = {slot: items[slot].rule for slot, line in enumerate(self.lines) if type(line) is not Line}
        leaves: dict[Leaf, int] = {}
        self.inputs = {
            slot: Input(
                node.value.shape,
                node.value.dtype,
                node.requires_grad,
                node.leaf and leaves.setdefault(node.leaf, len(leaves)),
            )
            for slot, node in enumerate(nodes[len(items) :], len(items))
        }
        self.updates = [slot for slot in self.effects if self.lines[slot] is Update]
        first: dict[int, int] = {}
        self.state_of = {slot: first.setdefault(id(items[slot].state), slot) for slot in self.updates}
        self.states = {slot: tuple([(a.shape, a.dtype) for a in items[slot].state]) for slot in first.values()}
        structure = self.effects, self.inputs, self.state_of, self.states
        self.key = (self.lines, self.args, *[tuple(part.items()) for part in structure])

    def spec(self, slot: int) -> Any:
        """What has the `shape`, `dtype` and `requires_grad` of a slot's node."""
        return self.inputs[slot] if slot in self.inputs else self.lines[slot]

    def leaf_of(self, slot: int) -> int | None:
        """A node that replaces another belongs to the same leaf."""
        while slot not in self.inputs and self.lines[slot].op in (UPDATED, ops.assign):
            slot = self.args[slot][-1]
        return self.inputs[slot].leaf if slot in self.inputs else None

    def parameters_of(self, effect: int) -> tuple[int, ...]:
        return self.args[effect][: self.effects[effect][1]]

    def results(self) -> Iterator[tuple[int, Line]]:
        """The slot and the line of each op."""
        return ((slot, line) for slot, line in enumerate(self.lines) if type(line) is Line)

    @cached_property
    def passes(self) -> list[tuple[int, ...]]:
        """The root of each backward pass, and its seed if it has one."""
        return [self.args[slot] for slot in self.effects if self.lines[slot] is Backward]

    @cached_property
    def differentiated(self) -> set[int]:
        """The slots that a backward pass can reach."""
        reached = {root for root, *_ in self.passes}
        for slot in reversed(range(len(self.lines))):
            if slot in reached and self.lines[slot].requires_grad:
                reached.update(self.args[slot])
        return reached

    @cached_property
    def in_place(self) -> dict[int, tuple[int, int]]:
        """For each parameter of an update that was never opened, by slot: that update, and its place in it."""
        opened = {self.args[slot][0] for slot, line in self.results() if line.op is UPDATED}
        places = {old: (update, at) for update in self.updates for at, old in enumerate(self.parameters_of(update))}
        return {old: place for old, place in places.items() if old not in opened}

    @cached_property
    def leaves(self) -> dict[int, int]:
        """A slot for each leaf whose gradient an effect may read or change."""
        slots = [slot for slot, given in self.inputs.items() if given.requires_grad and self.passes]
        for slot in self.effects:
            if self.lines[slot] is not Backward:
                slots += self.args[slot] if self.lines[slot] is Clear else self.parameters_of(slot)
        wanted = set(map(self.leaf_of, slots)) - {None}
        return {given.leaf: slot for slot, given in self.inputs.items() if given.leaf in wanted}  # type: ignore[misc]

    @cached_property
    def cleared_first(self) -> set[int | None]:
        """The leaves whose gradients are cleared before anything else is done to them."""
        cleared: set[int | None] = set()
        for slot in self.effects:
            if self.lines[slot] is not Clear:
                break
            cleared.update(map(self.leaf_of, self.args[slot]))
        return cleared

    @cached_property
    def references_from_tape(self) -> Counter[int]:
        """By slot, how often the tape holds a node: once if it is an item, and once for each use as an input."""
        return Counter(chain(range(len(self.lines)), *self.args))

    def held(self, nodes: list[Any]) -> tuple[int, ...]:
        """The ops whose nodes have more references than the tape and the list `nodes` explain."""
        counts, from_tape = list(map(references, nodes)), self.references_from_tape
        return tuple([slot for slot, _ in self.results() if counts[slot] > UNSHARED + from_tape[slot]])

    def gradients(self, nodes: list[Node]) -> frozenset[int]:
        """The leaves that have a gradient."""
        return frozenset(leaf for leaf, slot in self.leaves.items() if nodes[slot].leaf.gradient() is not None)  # type: ignore[union-attr]

    def describe(self) -> Iterator[str]:
        """Each item in words, after the inputs that it brings in."""
        seen: set[int] = set()
        for line, args in zip(self.lines, self.args, strict=True):
            yield from (repr(self.inputs[slot]) for slot in args if slot in self.inputs and slot not in seen)
            seen.update(args)
            yield repr(line) if type(line) is Line else line.description
