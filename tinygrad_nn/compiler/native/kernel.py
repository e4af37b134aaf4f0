"""What all kernels share: their signature, and loads and stores that never pass the end of a buffer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tinygrad_nn.compiler.native.ir import BITS, Function, Operand, Pointer, Register, element_of, suffix
from tinygrad_nn.compiler.native.target import Target
from tinygrad_nn.compiler.plan.steps import Access

FLUSH_TO_ZERO = 1 << 15


@dataclass(frozen=True)
class Lanes:
    """A vector of `width` lanes, of which the first `count` are in use."""

    width: int
    count: Operand

    @staticmethod
    def holding(count: int) -> Lanes:
        return Lanes(1 << (count - 1).bit_length(), count)


class Kernel(Function):
    """Does the part `range(start, stop)` of a step's work, which is its chunk number `chunk`.

    It receives a pointer for each access, and scratch memory that no other thread uses.
    """

    def __init__(self, accesses: Sequence[Access], target: Target) -> None:
        super().__init__(["ptr", "i64", "i64", "i64", "ptr"])
        self.target = target
        table, self.start, self.stop, self.chunk, self.scratch = self.parameters
        elements = ["i8" if access.buffer.dtype == bool else element_of(access.buffer.dtype) for access in accesses]
        self.pointers = [(Pointer(table, "ptr") + at).follow(element) for at, element in enumerate(elements)]

    def read(self, source: Pointer, lanes: Lanes, stride: int = 1) -> Register:
        """A vector whose unused lanes are zero."""
        if stride != 1 and lanes.width > 1:
            return self.vector([(source + at * stride).load() for at in range(lanes.count)], lanes.width)
        if lanes.count == lanes.width:
            return source.load(lanes.width)
        is_cheap = self.target.has_masked_loads and BITS[source.element] >= 32
        if self._masks(lanes) or (is_cheap and lanes.count.bit_count() > 1):  # or else it would take several loads
            zeros = self.constant(0, source.element, lanes.width)
            args = [source.address, self._alignment(source), self._mask(lanes), zeros]
            return self.call(f"llvm.masked.load.{suffix(zeros)}.p0", args, source.element, lanes.width)
        return self.widen(source.load(lanes.count), lanes.count, lanes.width, 0)

    def write(self, target: Pointer, value: Register, lanes: Lanes, stride: int = 1) -> None:
        """Store the lanes that are in use."""
        value = value.splat(lanes.width)
        if stride != 1 and lanes.width > 1:
            for at in range(lanes.count):
                (target + at * stride).store(value.lane(at))
        elif lanes.count == lanes.width:
            target.store(value)
        elif self._masks(lanes):
            args = [value, target.address, self._alignment(target), self._mask(lanes)]
            self.call(f"llvm.masked.store.{suffix(value)}.p0", args)
        else:
            target.store(value.shuffle(range(lanes.count)))

    def widen(self, value: Register, count: int, width: int, filler: Operand) -> Register:
        """The first `count` lanes of `value`, then `filler` up to `width` lanes."""
        if count == width:
            return value
        return value.shuffle([at if at < count else value.lanes for at in range(width)], value.like(filler))

    @contextmanager
    def flushing_denormals(self) -> Iterator[None]:
        """Inside, x86 gives 0 for a result that would be denormal. Arm has no need to."""
        if not self.target.triple.startswith("x86"):
            yield
            return
        before, during = (self.variable(self.constant(0, "i32")) for _ in range(2))
        self.call("llvm.x86.sse.stmxcsr", [before.slot])
        during.set(before.get() | FLUSH_TO_ZERO)
        self.call("llvm.x86.sse.ldmxcsr", [during.slot])
        yield
        self.call("llvm.x86.sse.ldmxcsr", [before.slot])

    def _masks(self, lanes: Lanes) -> bool:
        return self.target.has_masks or not isinstance(lanes.count, int)

    def _mask(self, lanes: Lanes) -> Register:
        numbers = Register(self, "i32", lanes.width, f"<{', '.join(f'i32 {at}' for at in range(lanes.width))}>")
        return numbers < (lanes.count if isinstance(lanes.count, int) else lanes.count.convert("trunc", "i32"))

    def _alignment(self, pointer: Pointer) -> Register:
        return self.constant(BITS[pointer.element] // 8, "i32")
