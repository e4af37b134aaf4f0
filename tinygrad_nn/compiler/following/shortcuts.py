"""Shortcuts: a routine skips the Python of the library's own layers, losses and optimizers, as `trace_once` would.

Nothing can go stale, because the library vouches for these calls. Their moves depend only on:

- their arguments. The numbers of an array reach an op as they are, or are looked at through `passes`;
- what the `_containers()` of a module or an optimizer hold, which is None if any part of it is the user's.

A shortcut is a reflex, written after watching one call. When it gives up, the function simply runs again.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_nn.compiler.following.lesson import Move
from tinygrad_nn.compiler.following.slots import Slots
from tinygrad_nn.compiler.following.waiting import Waiting
from tinygrad_nn.compiler.recording.record import FAILURES
from tinygrad_nn.compiler.reflexes import check_node_like, new_reflex, node_of
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.views import View
from tinygrad_nn.ops import Array

if TYPE_CHECKING:
    from tinygrad_nn.compiler.native.reflex import Place

_SETTINGS = (str, int, float, bool, type(None), object)


class Unsuitable(Exception):
    """The call did something that a shortcut could not repeat."""


@dataclass
class Notes:
    """What a call did while it was watched."""

    moves: list[tuple[Move, Sequence[Any]]] = field(default_factory=list)  # each with its operands
    tests: list[tuple[Array, Callable[[Array], bool]]] = field(default_factory=list)
    rebound: list[Value] = field(default_factory=list)
    has_read_a_number: bool = False


class Shortcut:
    """Writes the reflex `(function, owner, args) -> result`: what must hold before the call, and what it did."""

    def __init__(self, slots: Slots, function: Any, owner: Any, containers: list[Any]) -> None:
        self.slots, self.owner, self.reflex = slots, owner, new_reflex(3)
        self.reflex.same(self.reflex.arguments[0], function)
        self.reflex.same(self.reflex.arguments[1], owner)
        for container in containers:
            self.reflex.note_contents(container)
        self.held, self.parts = self.reflex.place(slots.held), gc.get_referents(*containers)
        self._first_slots: dict[int, int] = {}  # by the id of each Value that is read

    def repeat(self, args: tuple[Any, ...], notes: Notes, result: Any) -> Any:
        """Add the steps for a call that was watched. Gives the place of its result."""
        if notes.has_read_a_number:
            raise Unsuitable
        self.args, self.places = args, self.reflex.members(self.reflex.arguments[2], len(args))
        explained = self._read_values(notes) | self._read_arrays(notes)
        for at, (arg, place) in enumerate(zip(args, self.places, strict=True)):
            if type(arg) in _SETTINGS:
                self.reflex.same(place, arg)
            elif at not in explained:  # a Value may be known by what hangs on it, as probabilities are by their logits
                self._read_value(place, arg, _slot_of(isinstance(arg, Value) and arg._node), is_first=False)
        for move, _ in notes.moves:
            if move.is_special and move.op.check:
                alone = Move(move.op, move.params, slots=move.slots)  # the move itself will hold this reflex
                self.reflex.same(self.reflex.call(_passes_check, alone, self.held), True)
        made = self._make(result)
        for value in dict.fromkeys(notes.rebound):
            self._write(value, self._first_slots[id(value)])
        del self.slots, self.args  # it outlives the call
        return made

    def _read_values(self, notes: Notes) -> set[int]:
        """Check each Value that the moves read from outside. Gives the places of those that are arguments."""
        known, parts = {move.slot for move, _ in notes.moves}, set(map(id, self.parts + notes.rebound))
        reads = [
            (operands[at], slot, at in move.operands.firsts)
            for move, operands in notes.moves
            for at, slot in move.operands.values
        ]
        explained = set()
        for value, slot, is_first in [each for each in reads if each[1] not in known]:
            given = [number for number, arg in enumerate(self.args) if arg is value]
            places = [self.places[number] for number in given]
            if id(value) in parts:
                places.append(self.reflex.place(value))
            if not (places or slot in known or self.slots.lines[slot].op):  # else it is only another handle to a node
                raise Unsuitable
            for number, place in enumerate(places):
                self._read_value(place, value, slot, is_first and number == 0)
            known.add(slot)
            self._first_slots.setdefault(id(value), slot)
            explained.update(given)
        if any(id(value) not in self._first_slots for value in notes.rebound):
            raise Unsuitable
        return explained

    def _read_value(self, place: Place, value: Value, slot: int, is_first: bool) -> None:
        node = node_of(self.reflex, place, value)
        if is_first and slot in self.slots.loose:
            check_node_like(self.reflex, node, self.slots.held[slot])
            self.reflex.same(node.slot(Node, "op"), self.slots.held[slot].op)  # a loss looks for logits behind it
            if type(value) is View:
                self.reflex.is_a(place.slot(View, "base"), type(value.base))
                self.reflex.same(place.slot(View, "_seen").slot(Node, "op"), value._seen.op)
            if (leaf := self.slots.fixed_leaf(slot)) is not None:
                self.reflex.same(node.slot(Node, "leaf"), leaf)
            self.reflex.store(self.held.item(slot), node)
        else:
            self.reflex.same(node, self.held.item(slot))

    def _read_arrays(self, notes: Notes) -> set[int]:
        """Fill each constant: with a copy of an argument, or else as it was. Gives the places of those arguments."""
        from tinygrad_nn.compiler.native.copying import copier

        reflex, explained = self.reflex, set()
        for move, operands in notes.moves:
            for at, slot, *_ in move.operands.fills:
                constant: Any = self.slots.held[slot]
                if (number := self._origin(operands[at])) is not None:
                    if constant.dtype != self.args[number].dtype:  # it had to be converted
                        raise Unsuitable
                    reflex.is_like(self.places[number], self.args[number])
                    constant = reflex.call(
                        copier(self.args[number], self.slots.runner.executable.threads), self.places[number]
                    )
                    if operands[at].shape != self.args[number].shape:
                        constant = reflex.call(np.ndarray.reshape, constant, operands[at].shape)
                    explained.add(number)
                reflex.store(self.held.item(slot), constant)
        for array, test in notes.tests:
            if (number := self._origin(array)) not in explained:
                raise Unsuitable
            reflex.same(reflex.call(test, self.places[number]), True)
        return explained

    def _origin(self, operand: Any) -> Any:
        """The place of the argument that `operand` is, with or without some axes of length 1."""
        found = [
            at for at, arg in enumerate(self.args) if type(arg) is type(operand) is np.ndarray and _is(operand, arg)
        ]
        if len(found) > 1 or (found and not (operand.ndim and self.args[found[0]].ndim)):
            raise Unsuitable
        return found[0] if found else None

    def _make(self, thing: Any) -> Any:
        """Another like `thing`: a waiting node, a new handle with all its attributes, or a setting."""
        if isinstance(thing, Node):
            return self.held.item(_slot_of(thing))
        if type(thing) in _SETTINGS or (type(thing) is tuple and all(type(part) is int for part in thing)):
            return thing
        if not isinstance(thing, Value) or type(thing) is View or any(thing is arg for arg in self.args):
            raise Unsuitable
        handle = self.reflex.clone(object.__new__(kind := type(thing)))
        for name in ["_node", *(() if kind is Value else kind.__slots__)]:
            self.reflex.store(handle.slot(kind, name), self._make(getattr(thing, name)))
        return handle

    def _write(self, value: Value, slot: int) -> None:
        """Point a buffer at its new node, which takes the place of the one in `slot` as `edited` has it."""
        if type(value) is not Value or any(value is arg for arg in self.args):
            raise Unsuitable
        old, new = self.held.item(slot), self.held.item(_slot_of(value._node))
        for name in ("leaf", "name"):
            self.reflex.store(new.slot(Node, name), old.slot(Node, name))
        self.reflex.store(self.reflex.place(value).slot(Value, "_node"), new)


def _is(array: Array, source: Array) -> bool:
    return array is source or array.squeeze().__array_interface__ == source.squeeze().__array_interface__


def _slot_of(node: Any) -> int:
    if type(node) is not Waiting:
        raise Unsuitable
    return node.value.slot


def _passes_check(move: Move, held: list[Any]) -> bool:
    try:
        move.check(held)
    except FAILURES:
        return False  # the function will raise it, at the right moment
    return True
