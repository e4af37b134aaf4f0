"""The native function that runs any reflex, from a table of words.

    table     = hits, arguments, registers, length of its list, number of facts, facts, number of containers,
                containers, steps
    fact      = an address, the word that must be there
    container = its address, its type's `tp_traverse`, how many objects it holds, their addresses
    step      = what to do, the register for its result, number of operands, a place for each
    place     = a register, a constant to add to it, number of offsets, offsets

The registers are the items of a Python list, which so frees whatever they hold: nothing, the arguments, the new list,
then the results of steps.
"""

from __future__ import annotations

import ctypes
from functools import cache

from tinygrad_nn.compiler.native import objects
from tinygrad_nn.compiler.native.ir import Function, Operand, Pointer, Register
from tinygrad_nn.compiler.native.threads import address_of

HITS, _ARGUMENTS, _REGISTERS, _LIST_LENGTH, _FACTS = range(5)
SAME, DIFFERS, SAME_LOW_HALF, HOLD, STORE, CALL, CLONE, FILL, RETURN = range(9)
MOST_OPERANDS = 4  # of any step but FILL


def _at(address: Register, element: str = "i64") -> Pointer:
    return Pointer(address.convert("inttoptr", "ptr"), element)


def _visit() -> Function:
    """What a container calls for each object that it holds. `state` has the table's next entry, and its end."""
    function = Function(["i64", "ptr"], "i32")
    held, address = function.parameters
    state = Pointer(address, "i64")
    entry = state.load()
    with function.when(entry < (state + 1).load()), function.when(_at(entry).load().equals(held)):
        state.store(entry + 8)
        function.leave(function.constant(0, "i32"))
    function.leave(function.constant(1, "i32"))
    return function


class _Machine(Function):
    """`machine([table, what it keeps alive], arguments, how many) -> object`."""

    def __init__(self) -> None:
        super().__init__(["ptr", "ptr", "i64"], "i64")
        owner, arguments, count = self.parameters
        table = (Pointer(owner, "i64") + objects.LIST_ITEMS).follow("i64").follow("i64")
        self.table = (table + objects.PAYLOAD).follow("i64")
        self.cursor = self.variable((self.table + _FACTS).address)
        self.operands = Pointer(self.variable(self.constant(0, "i64", MOST_OPERANDS)).slot, "i64")
        # Lists are made before any fact is checked, since making one can run a finalizer.
        self.frame = self.api("PyList_New", (self.table + _REGISTERS).load())
        with self.when(self.frame.equals(0)):
            self.leave(self.frame)
        self.registers = (_at(self.frame) + objects.LIST_ITEMS).follow("i64")
        self.give_up_if(count.differs((self.table + _ARGUMENTS).load()))
        for at in self.range(0, count):
            (self.registers + (at + 1)).store(self.hold((Pointer(arguments, "i64") + at).load()))
        with self.when((length := (self.table + _LIST_LENGTH).load()) >= 0):
            self.set_register(count + 1, self.api("PyList_New", length))
        self.check_facts()
        self.check_containers()
        with self.forever():
            self.do_step()

    def api(self, name: str, *args: Operand) -> Register:
        return self.call(address_of(self, getattr(ctypes.pythonapi, name)), list(map(self.word, args)), "i64")

    def hold(self, thing: Register) -> Register:
        """Count one more reference to it, unless it is immortal."""
        count = _at(thing, "i32")
        with self.when((old := count.load()) >= 0):
            count.store(old + 1)
        return thing

    def end(self, result: Register) -> None:
        self.api("Py_DecRef", self.frame)
        self.leave(result)

    def give_up_if(self, condition: Register) -> None:
        with self.when(condition):
            self.end(self.hold(self.word(id(None))))

    def set_register(self, number: Register, new: Register) -> None:
        with self.when(new.equals(0)):  # an exception
            self.end(new)
        (self.registers + number).store(new)

    def next_word(self) -> Register:
        here = Pointer(self.cursor.get(), "i64")
        self.cursor.set((here + 1).address)
        return here.load()

    def next_place(self) -> Register:
        found = self.variable((self.registers + self.next_word()).load() + self.next_word())
        for _ in self.range(0, self.next_word()):
            found.set((_at(found.get()) + self.next_word()).load())
        return found.get()

    def check_facts(self) -> None:
        for _ in self.range(0, self.next_word()):
            self.give_up_if(_at(self.next_word()).load().differs(self.next_word()))

    def check_containers(self) -> None:
        visit, state = Register(self, "ptr", 1, "@" + self.include("visit", _visit())), self.operands
        for _ in self.range(0, self.next_word()):
            container, traverse, length = self.next_word(), self.next_word(), self.next_word()
            start = Pointer(self.cursor.get(), "i64")
            self.cursor.set(end := (start + length).address)
            state.store(start.address)
            (state + 1).store(end)
            status = self.call(_at(traverse).address, [container, visit, state.address], "i32")
            self.give_up_if(status.differs(0) | state.load().differs((state + 1).load()))

    def do_step(self) -> None:
        code, register, count = self.next_word(), self.next_word(), self.next_word()
        with self.when(code.equals(FILL)):
            for at in self.range(0, count):
                items = ((self.registers + register).follow("i64") + objects.LIST_ITEMS).follow("i64")
                (items + at).store(self.hold(self.next_place()))
        with self.when(code.differs(FILL)):
            for at in self.range(0, count):
                (self.operands + at).store(self.next_place())
        a, b, c = ((self.operands + at).load() for at in range(3))
        self.give_up_if(code.equals(SAME) & a.differs(b) | code.equals(DIFFERS) & a.equals(b))
        self.give_up_if(code.equals(SAME_LOW_HALF) & ((a ^ b) << 32).differs(0))
        with self.when(code.equals(HOLD)):
            self.set_register(register, self.hold(a))
        with self.when(code.equals(STORE)):
            old = (_at(a) + b).load()
            (_at(a) + b).store(self.hold(c))
            self.api("Py_DecRef", old)
        with self.when(code.equals(CALL)):
            args = (self.operands + 1).address.convert("ptrtoint", "i64")
            self.set_register(register, self.api("PyObject_Vectorcall", a, args, count - 1, 0))
        with self.when(code.equals(CLONE)):
            self.set_register(register, new := self.api("PyType_GenericAlloc", (_at(a) + objects.TYPE).load(), 0))
            for at in self.range(objects.PAYLOAD, b):
                with self.when((held := (_at(a) + at).load()).differs(0)):
                    (_at(new) + at).store(self.hold(held))
        with self.when(code.equals(RETURN)):
            (self.table + HITS).store((self.table + HITS).load() + 1)
            self.end(self.hold(a))


@cache
def built_in() -> objects.BuiltIn:
    return objects.BuiltIn(_Machine(), objects.ANY_ARGUMENTS)
