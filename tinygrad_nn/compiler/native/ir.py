"""Helpers that write LLVM IR as text. Arithmetic on a Register appends instructions to its Function.

Python numbers become constants, scalars are repeated to match vectors, and indices that are ints stay ints.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "float": 32, "double": 64, "ptr": 64}
Operand = Any  # a Register or a Python number


def element_of(dtype: np.dtype[Any]) -> str:
    """The LLVM type that holds a dtype in a register."""
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def type_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _operator(on_floats: str, on_integers: str, neutral: int | None = None) -> Callable[[Register, Operand], Register]:
    def apply(a: Register, b: Operand) -> Register:
        if isinstance(b, int) and b == neutral and not a.is_float:
            return a
        return a.function.binary(on_floats if a.is_float else on_integers, a, b)

    return apply


def _comparison(on_floats: str, on_integers: str) -> Callable[[Register, Operand], Register]:
    return lambda a, b: a.function.binary(f"fcmp {on_floats}" if a.is_float else f"icmp {on_integers}", a, b)


@dataclass(eq=False, slots=True)
class Register:
    """A scalar or a vector. Integers compare as signed, and divide and shift as unsigned."""

    function: Function
    element: str
    lanes: int
    name: str

    @property
    def type(self) -> str:
        return type_of(self.element, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = __radd__ = _operator("fadd", "add", 0)
    __mul__ = __rmul__ = _operator("fmul", "mul", 1)
    __sub__, __truediv__ = _operator("fsub", "sub", 0), _operator("fdiv", "")
    __floordiv__, __mod__ = _operator("", "udiv", 1), _operator("", "urem")
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "lshr")
    __lt__, __le__, equals = _comparison("olt", "slt"), _comparison("ole", "sle"), _comparison("oeq", "eq")
    __gt__, __ge__, differs = _comparison("ogt", "sgt"), _comparison("oge", "sge"), _comparison("une", "ne")

    def __rsub__(self, other: Operand) -> Register:
        return self.like(other) - self

    def __rtruediv__(self, other: Operand) -> Register:
        return self.like(other) / self

    def __neg__(self) -> Register:
        return self.function.emit(self.element, self.lanes, f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> Register:
        return self ^ -1

    def like(self, value: Operand) -> Register:
        """`value` as a constant of this register's type, unless it is a register already."""
        return value if isinstance(value, Register) else self.function.constant(value, self.element, self.lanes)

    def convert(self, opcode: str, element: str) -> Register:
        return self.function.emit(element, self.lanes, f"{opcode} {self} to {type_of(element, self.lanes)}")

    def splat(self, lanes: int) -> Register:
        """A scalar, in every lane."""
        if self.lanes == lanes:
            return self
        if not self.name.startswith("%"):
            return Register(self.function, self.element, lanes, f"splat ({self})")
        return self.function.vector([self], 2).shuffle([0] * lanes)

    def lane(self, at: int) -> Register:
        return self if self.lanes == 1 else self.function.emit(self.element, 1, f"extractelement {self}, i32 {at}")

    def halves(self) -> list[Register]:
        half = self.lanes // 2
        return [self.shuffle(range(half)), self.shuffle(range(half, 2 * half))]

    def shuffle(self, picks: Sequence[int], other: Register | None = None) -> Register:
        """Lanes picked from this vector and `other`, laid end to end."""
        if self.lanes == 1:
            pair = self.function.vector([self, other or self], 2)
            return pair.shuffle(picks)
        if len(picks) == 1 and other is None:
            return self.lane(picks[0])
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.function.emit(self.element, len(picks), f"shufflevector {self}, {other or self.like(0)}, {mask}")


@dataclass(frozen=True)
class Pointer:
    """The address of elements of one type."""

    address: Register
    element: str

    def __add__(self, offset: Operand) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        function = self.address.function
        text = f"getelementptr {self.element}, {self.address}, {function.word(offset)}"
        return Pointer(function.emit("ptr", 1, text), self.element)

    def load(self, lanes: int = 1) -> Register:
        text = f"load {type_of(self.element, lanes)}, {self.address}, align {BITS[self.element] // 8}"
        return self.address.function.emit(self.element, lanes, text)

    def store(self, value: Operand) -> None:
        value = value if isinstance(value, Register) else self.address.function.constant(value, self.element)
        self.address.function.line(f"store {value}, {self.address}, align {BITS[self.element] // 8}")

    def opaque(self) -> Pointer:
        """The same address. LLVM cannot see how it moves with the loops around it, and so spends no time on that."""
        return Pointer(self.address.function.emit("ptr", 1, f"freeze {self.address}"), self.element)

    def follow(self, element: str) -> Pointer:
        """The pointer that is stored here."""
        return Pointer(Pointer(self.address, "ptr").load(), element)


@dataclass
class Variable:
    """A register that can be assigned to."""

    slot: Register
    initial: Register

    def get(self) -> Register:
        return self.slot.function.emit(
            self.initial.element, self.initial.lanes, f"load {self.initial.type}, {self.slot}"
        )

    def set(self, value: Operand) -> None:
        self.slot.function.line(f"store {self.initial.like(value)}, {self.slot}")


class Function:
    """A function that is being written. `needs` holds the declarations and helpers that it calls, by name."""

    def __init__(self, parameters: Sequence[str], result: str = "void") -> None:
        self.parameters = [Register(self, element, 1, f"%p{at}") for at, element in enumerate(parameters)]
        self.result = result
        self.needs: dict[str, str] = {}
        self._slots: list[str] = []
        self._lines: list[str] = []

    def text(self, name: str) -> str:
        """The finished definition."""
        attributes = 'nounwind "min-legal-vector-width"="512"'
        head = f"define {self.result} @{name}({', '.join(map(str, self.parameters))}) {attributes} {{"
        return "\n".join(
            [head, *self._slots, *self._lines, "ret void" if self.result == "void" else "unreachable", "}"]
        )

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, element: str, lanes: int, text: str) -> Register:
        """Append an instruction that has a result."""
        name = f"%r{len(self._lines)}"
        self._lines.append(f"{name} = {text}")
        return Register(self, element, lanes, name)

    def constant(self, value: Any, element: str, lanes: int = 1) -> Register:
        if element in ("float", "double"):
            exact = float(np.float32(value)) if element == "float" else float(value)
            text = "0x" + struct.pack(">d", exact).hex()
        else:
            text = str(int(value) % (1 << BITS[element]))
        return Register(self, element, 1, text).splat(lanes)

    def word(self, value: Operand) -> Register:
        """A 64-bit integer."""
        return value if isinstance(value, Register) else self.constant(value, "i64")

    def vector(self, scalars: Sequence[Register], lanes: int) -> Register:
        """The scalars in the first lanes, and zeros in the rest."""
        if lanes == 1:
            return scalars[0]
        result = Register(self, scalars[0].element, lanes, "zeroinitializer")
        for at, scalar in enumerate(scalars):
            result = self.emit(result.element, lanes, f"insertelement {result}, {scalar}, i32 {at}")
        return result

    def matched(self, *operands: Operand) -> list[Register]:
        """The operands as registers of one type."""
        widest = max((x for x in operands if isinstance(x, Register)), key=lambda x: x.lanes)
        return [widest.like(x).splat(widest.lanes) for x in operands]

    def binary(self, opcode: str, a: Operand, b: Operand) -> Register:
        a, b = self.matched(a, b)
        return self.emit("i1" if "cmp" in opcode else a.element, a.lanes, f"{opcode} {a}, {b.name}")

    def select(self, condition: Register, a: Operand, b: Operand) -> Register:
        a, b = (x.splat(max(x.lanes, condition.lanes)) for x in self.matched(a, b))
        return self.emit(a.element, a.lanes, f"select {condition.splat(a.lanes)}, {a}, {b}")

    def smaller(self, a: Operand, b: Operand) -> Operand:
        """The lesser of two indices."""
        return (
            min(a, b) if isinstance(a, int) and isinstance(b, int) else self.select(self.word(a) < b, self.word(a), b)
        )

    def call(self, callee: str | Register, args: Sequence[Register], element: str = "void", lanes: int = 1) -> Register:
        """Call a function by name, or through a pointer."""
        result = type_of(element, lanes)
        if isinstance(callee, str):
            self.needs.setdefault(callee, f"declare {result} @{callee}({', '.join(arg.type for arg in args)})")
        text = f"call {result} {f'@{callee}' if isinstance(callee, str) else callee.name}({', '.join(map(str, args))})"
        if element != "void":
            return self.emit(element, lanes, text)
        self.line(text)
        return self.word(0)

    def include(self, name: str, helper: Function) -> str:
        """Make `helper` callable by `name`."""
        self.needs.update(helper.needs)
        self.needs[name] = helper.text(name).replace("define", "define internal", 1)
        return name

    def intrinsic(self, name: str, *operands: Operand) -> Register:
        """An LLVM intrinsic whose operands and result have one type."""
        args = self.matched(*operands)
        return self.call(f"llvm.{name}.{suffix(args[0])}", args, args[0].element, args[0].lanes)

    def variable(self, initial: Register) -> Variable:
        slot = Register(self, "ptr", 1, f"%s{len(self._slots)}")
        self._slots.append(f"{slot.name} = alloca {initial.type}")
        variable = Variable(slot, initial)
        variable.set(initial)
        return variable

    def _label(self, role: str) -> str:
        return f"{role}{len(self._lines)}"

    def _enter(self, label: str) -> None:
        self._lines += [f"br label %{label}", f"{label}:"]

    def jump(self, condition: Register, label: str) -> None:
        """Go to `label` if the condition holds."""
        otherwise = self._label("else")
        self._lines += [f"br {condition}, label %{label}, label %{otherwise}", f"{otherwise}:"]

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        """The instructions inside run only if the condition holds."""
        end = self._label("endif")
        self.jump(~condition, end)
        yield
        self._enter(end)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the instructions inside, until they jump to the label that this gives."""
        top, end = self._label("again"), self._label("done")
        self._enter(top)
        yield end
        self._lines += [f"br label %{top}", f"{end}:"]

    def range(self, start: Operand, stop: Operand, step: int = 1, unroll: int = 1) -> Iterator[Operand]:
        """A loop, written as `for i in function.range(...)`. One of at most `unroll` known turns is written out."""
        known = isinstance(start, int) and isinstance(stop, int)
        if known and len(range(start, stop, step)) <= unroll:
            yield from range(start, stop, step)
            return
        counter, top, end = self.variable(self.word(start)), self._label("loop"), self._label("after")
        if not known:
            self.jump(self.word(start) >= stop, end)
        self._enter(top)
        yield (index := counter.get())
        counter.set(following := self.binary("add nsw", index, step))
        self.jump(following < stop, top)
        self._enter(end)

    def leave(self, result: Register) -> None:
        self._lines += [f"ret {result}", f"{self._label('dead')}:"]


def suffix(value: Register) -> str:
    """How the name of an intrinsic spells a type."""
    element = f"f{BITS[value.element]}" if value.is_float else value.element
    return element if value.lanes == 1 else f"v{value.lanes}{element}"
