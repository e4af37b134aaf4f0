"""A reflex: a few checks and moves on Python objects, which native code makes in nanoseconds.

A repeated call depends on dozens of facts: this layer still has that weight, nobody else holds that array. In Python
they would take longer to check than a small step takes to run. A reflex only ever spares work: if anything differs it
gives None, and its caller goes the long way. `reflex_machine` runs it.
"""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn.compiler.native import objects
from tinygrad_nn.compiler.native import reflex_machine as machine
from tinygrad_nn.compiler.native.threads import python_api

_COUNT_BITS = 0xFFFFFFFF  # of an object's first word
_type_slot, _TRAVERSE = python_api("PyType_GetSlot", ctypes.c_void_p, ctypes.py_object, ctypes.c_int), 71


class Place(NamedTuple):
    """Where the reflex will find something: start at a register or a constant, and follow each offset in turn."""

    register: int = 0
    constant: int = 0
    offsets: tuple[int, ...] = ()

    def word(self, at: int) -> Place:
        return Place(self.register, self.constant, (*self.offsets, at))

    def slot(self, kind: type, name: str) -> Place:
        """An attribute in the `__slots__` of what is here, which must be known to be a `kind`."""
        return self.word(_offset(getattr(kind, name)))

    @property
    def kind(self) -> Place:
        return self.word(objects.TYPE)

    def item(self, at: int) -> Place:
        """Of a list."""
        return self.word(objects.LIST_ITEMS).word(at)


class Reflex:
    """First come the facts about objects that exist now, in the order given. Then come the steps.

    An object that a fact leads to is only borrowed, which leaves its reference count free to tell who else holds it.
    Every other object that is named is kept alive. A `call` or a `clone` may let other threads run, so a step after
    the first must neither use what is borrowed nor follow a slot that they could change, unless it is on `hold`.
    """

    def __init__(self, arguments: int = 0) -> None:
        self.arguments = [Place(1 + at) for at in range(arguments)]
        self._registers, self._list_length = 2 + arguments, -1
        self._facts: list[int] = []
        self._containers: dict[int, list[int]] = {}
        self._steps: list[int] = []
        self._kept: dict[int, Any] = {}
        self._borrowed: set[int] = set()

    def borrow(self, thing: Any) -> None:
        """The caller vouches that `thing` lives as long as the reflex."""
        self._borrowed.add(id(thing))

    def place(self, thing: Any) -> Place:
        if type(thing) is Place:
            return thing
        if id(thing) not in self._borrowed:
            self._kept[id(thing)] = thing
        return Place(0, id(thing))

    def note_slot(self, owner: Any, name: str, held: Any) -> None:
        """`owner.name` is at the address of `held`. Unless that is kept, a successor may have the same address."""
        self._facts += self.place(owner).constant + 8 * _offset(getattr(type(owner), name)), id(held)
        self.borrow(held)

    def note_references(self, thing: Any, count: int) -> None:
        """Just so many references lead to `thing`, apart from the reflex's."""
        address = self.place(thing).constant
        self._facts += address, objects.word(address, 0) & ~_COUNT_BITS | count + (address in self._kept)

    def note_flags(self, array: np.ndarray[Any, Any]) -> None:
        """An array is as contiguous and writable as now, and has its memory from the same kind of owner."""
        address = self.place(array).constant
        for at in (objects.ARRAY_FLAGS, objects.ARRAY_BASE):
            self._facts += address + 8 * at, objects.word(address, at)
        if array.base is not None:
            self._facts += id(array.base) + 8 * objects.TYPE, id(type(array.base))

    def note_contents(self, container: Any) -> None:
        """A list, a dict or an instance holds the same objects. Arrays are borrowed, for they may be large."""
        self._kept[id(container)], referents = container, gc.get_referents(container)
        for held in referents:
            (self.borrow if type(held) is np.ndarray else self.place)(held)
        traverse = _type_slot(type(container), _TRAVERSE)
        self._containers[id(container)] = [id(container), traverse, len(referents), *map(id, referents)]

    def note_attributes(self, owner: Any) -> None:
        """Its attributes are the same objects. Some versions of Python keep them in the instance, others in a dict."""
        self.note_contents(vars(owner))
        self.note_contents(owner)

    def _step(self, code: int, *things: Any, result: int = 0) -> Place:
        self._steps += code, result, len(things)
        for register, constant, offsets in map(self.place, things):
            self._steps += register, constant, len(offsets), *offsets
        return Place(result)

    def _new_register(self) -> int:
        self._registers += 1
        return self._registers - 1

    def same(self, a: Any, b: Any) -> None:
        """Go on only if `a is b`. Here and below, each is an object or a Place."""
        self._step(machine.SAME, a, b)

    def differs(self, a: Any, b: Any) -> None:
        self._step(machine.DIFFERS, a, b)

    def is_a(self, thing: Place, kind: type) -> None:
        self.same(thing.kind, kind)

    def is_like(self, thing: Place, sample: Any) -> None:
        """Go on only if it has the type of `sample`, and the shape and dtype too if that is an array."""
        self.is_a(thing, type(sample))
        if type(sample) is np.ndarray:
            dtype, first = thing.word(objects.ARRAY_DTYPE), objects.PAYLOAD
            self.same(dtype.word(first), sample.dtype.type)
            self._same_int(dtype.word(first + 1), objects.word(id(sample.dtype), first + 1))  # has the byte order
            self._same_int(thing.word(objects.ARRAY_RANK), sample.ndim)
            for axis, length in enumerate(sample.shape):
                self.same(thing.word(objects.ARRAY_SHAPE).word(axis), Place(0, length))

    def _same_int(self, field: Place, value: int) -> None:
        self._step(machine.SAME_LOW_HALF, field, Place(0, value))

    def members(self, thing: Place, length: int) -> list[Place]:
        """Those of a tuple. Go on only if it has so many."""
        self.is_a(thing, tuple)
        self.same(thing.word(objects.LENGTH), Place(0, length))
        return [thing.word(objects.TUPLE_ITEMS + at) for at in range(length)]

    def hold(self, thing: Any) -> Place:
        """What is there now, kept alive until the reflex ends."""
        return self._step(machine.HOLD, thing, result=self._new_register())

    def store(self, place: Place, thing: Any) -> None:
        """Assign to a slot, or to an item of a list."""
        owner = Place(place.register, place.constant, place.offsets[:-1])
        self._step(machine.STORE, owner, Place(0, place.offsets[-1]), thing)

    def call(self, function: Callable[..., Any], *args: Any) -> Place:
        assert len(args) < machine.MOST_OPERANDS
        return self._step(machine.CALL, function, *args, result=self._new_register())

    def clone(self, template: Any) -> Place:
        """A shallow copy of an object that has only `__slots__`."""
        words = type(template).__basicsize__ // 8
        return self._step(machine.CLONE, template, Place(0, words), result=self._new_register())

    def new_list(self, items: Sequence[Any]) -> Place:
        """A reflex can make one list."""
        self._list_length = len(items)
        return self._step(machine.FILL, *items, result=1 + len(self.arguments))

    def finish(self, result: Any = True) -> Callable[..., Any]:
        """The function that does all this and gives `result`, or else gives None."""
        self._step(machine.RETURN, result)
        words = [0, len(self.arguments), self._registers, self._list_length, len(self._facts) // 2, *self._facts]
        words += [len(self._containers), *[word for container in self._containers.values() for word in container]]
        self._table = np.array(words + self._steps, np.int64)
        return machine.built_in().bound_to([self._table, self._kept]) if objects.has_gil() else lambda *args: None

    def take_hits(self) -> int:
        """How often it has run to the end since this was last asked."""
        hits, self._table[machine.HITS] = int(self._table[machine.HITS]), 0
        return hits


@cache
def _offset(slot: Any) -> int:
    """Where an object keeps one of its `__slots__`, in words."""
    sample: Any = object.__new__(slot.__objclass__)
    slot.__set__(sample, marker := object())
    return [objects.word(id(sample), at) for at in range(type(sample).__basicsize__ // 8)].index(id(marker))
