"""Memory: drop the copies between buffers that can be one buffer, then let the rest share an arena."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from tinygrad_nn.compiler.plan.nest import is_copy
from tinygrad_nn.compiler.plan.steps import Access, Buffer, Call, Check, Loop, Repeat, Step, flatten

ALIGNMENT = 64


@dataclass
class _Uses:
    """The positions of the steps that touch a buffer and of those that write it, copies that were dropped aside."""

    touches: set[int] = field(default_factory=set)
    writes: set[int] = field(default_factory=set)
    accesses: list[Access] = field(default_factory=list)
    windows: list[Buffer] = field(default_factory=list)

    def forget_before(self, at: int) -> None:
        """Of the past, only the first write and the last touch matter. Keeping more would take quadratic time."""
        self.writes.difference_update(sorted(write for write in self.writes if write < at)[1:])
        self.touches.difference_update(sorted(touch for touch in self.touches if touch < at)[:-1])


def _uses(steps: list[Step]) -> dict[Buffer, _Uses]:
    uses: dict[Buffer, _Uses] = defaultdict(_Uses)
    for at, step in enumerate(steps):
        for accesses, writing in ((step.reads, False), (step.writes, True)):
            for access in accesses:
                buffer = access.buffer
                uses[buffer].accesses.append(access)
                if buffer.parent:
                    uses[buffer.parent].windows.append(buffer)
                for touched in filter(None, (buffer, buffer.parent)):
                    uses[touched].touches.add(at)
                    uses[touched].writes.update([at] * writing)
    return uses


def _whole_copy(step: Step) -> tuple[Buffer, Buffer] | None:
    """(source, target), if the step copies one buffer to another, element for element."""
    if not isinstance(step, Loop) or not is_copy(step):
        return None
    size, ends = step.shape[0] if step.shape else 1, (step.reads[0], step.writes[0])
    if all(end.offset == 0 and end.strides in ((), (1,)) and end.buffer.size == size for end in ends):
        return ends[0].buffer, ends[1].buffer
    return None


def _updates_in_place(step: Step, old: Buffer, new: Buffer) -> bool:
    """Whether the step reads each element of `old` only just before it writes the same element of `new`."""
    if not isinstance(step, Loop) or any(s.access.buffer is new and (s.reduction or s.adds) for s in step.stores):
        return False
    accesses = [access for access in step.reads + step.writes if access.buffer in (old, new)]
    return len({(access.offset, access.strides) for access in accesses}) == 1 and not any(a.picks for a in accesses)


def _can_fail(step: Step) -> bool:
    return any(isinstance(inner, Check | Call) for inner in flatten([step]))


def drop_copies(steps: list[Step], outside: frozenset[Buffer] = frozenset()) -> list[Step]:
    """`steps` without needless copies. Buffers that are also used `outside` keep their contents and place."""
    uses = _uses(steps)
    for at, step in enumerate(steps):
        if isinstance(step, Repeat):
            shared = (access.buffer for access in step.reads + step.writes if uses[access.buffer].touches != {at})
            step.steps = drop_copies(step.steps, frozenset(shared))
            for buffer in {access.buffer for access in step.writes if access.buffer.in_arena and step.parts > 1}:
                buffer.part_advance = _padded_bytes(buffer) // buffer.dtype.itemsize  # each part has its own
                buffer.size = step.parts * buffer.part_advance
    uses = _uses(steps)
    last_failure = max((at for at, step in enumerate(steps) if _can_fail(step)), default=-1)
    kept = []
    for at, step in enumerate(steps):
        if (ends := _whole_copy(step)) is None:
            kept.append(step)
            continue
        source, target = ends
        old, new = uses[source], uses[target]
        old.forget_before(at)
        source_is_free, target_is_free = (buffer.in_arena and buffer not in outside for buffer in ends)
        born = min(old.writes, default=-1)
        busy_until = max((touch for touch in new.touches if touch < at), default=-2)
        rewritten = min((write for write in old.writes if write > at), default=len(steps))
        if (
            (source_is_free or (target_is_free and busy_until < 0))
            and (busy_until < born or (busy_until == born and _updates_in_place(steps[born], target, source)))
            and (not target.overwritten or born > last_failure)
            and (max(new.writes) == at or (source_is_free and max(old.touches) == at))
            and max(new.touches) < rewritten
        ):
            for use in (old, new):
                use.touches.discard(at)
                use.writes.discard(at)
            survivor, dropped = (target, source) if source_is_free and not target_is_free else (source, target)
            _rename(uses.pop(dropped), survivor, uses[survivor])
        else:
            kept.append(step)
    return kept


def _rename(dropped: _Uses, survivor: Buffer, uses: _Uses) -> None:
    for access in dropped.accesses:
        access.buffer = survivor
    for window in dropped.windows:
        window.parent = survivor
    uses.touches |= dropped.touches
    uses.writes |= dropped.writes
    uses.accesses += dropped.accesses
    uses.windows += dropped.windows


def _buffers(step: Step) -> Iterable[Buffer]:
    return dict.fromkeys(access.buffer.parent or access.buffer for access in step.reads + step.writes)


def allocate(steps: list[Step]) -> int:
    """Give each arena buffer an address that no other has while it is in use, and return the arena's size.

    A loop that reads a buffer for the last time may write its result over it, which keeps the caches warm.
    """
    events = [[buffer for buffer in _buffers(step) if buffer.in_arena] for step in steps]
    last = {buffer: at for at, buffers in enumerate(events) for buffer in buffers}
    gaps: list[tuple[int, int]] = []  # (start, stop), in order
    placed: dict[Buffer, int] = {}
    top = 0
    for at, buffers in enumerate(events):
        dying = [buffer for buffer in buffers if buffer in placed and last[buffer] == at]
        for buffer in buffers:
            if buffer in placed:
                continue
            if replaced := next((old for old in dying if _can_replace(steps[at], old, buffer)), None):
                dying.remove(replaced)
                buffer.address, placed[buffer], last[replaced] = replaced.address, placed[replaced], -1
                continue
            size = placed[buffer] = _padded_bytes(buffer)
            fits = [gap for gap in gaps if gap[1] - gap[0] >= size or gap[1] == top]
            start, stop = min(fits, key=lambda gap: (gap[1] == top, gap[1] - gap[0]), default=(top, top))
            gaps = [gap if gap != (start, stop) else (start + size, stop) for gap in gaps]
            gaps = [gap for gap in gaps if gap[0] < gap[1]]
            buffer.address, top = start, max(top, start + size)
        for buffer in buffers:
            if last[buffer] == at:
                gaps = _release(gaps, buffer.address, buffer.address + placed[buffer])
    return top


def _can_replace(step: Step, old: Buffer, new: Buffer) -> bool:
    same_room = (old.size, old.dtype.itemsize) == (new.size, new.dtype.itemsize)
    return same_room and all(access.buffer is not old for access in step.writes) and _updates_in_place(step, old, new)


def _padded_bytes(buffer: Buffer) -> int:
    """Whole cache lines, and for a large buffer some spare ones, so that its neighbours use other sets of the cache."""
    lines = -(-buffer.size * buffer.dtype.itemsize // ALIGNMENT)
    return ALIGNMENT * (max(lines, 1) + 5 * (lines >= 64))


def _release(gaps: list[tuple[int, int]], start: int, stop: int) -> list[tuple[int, int]]:
    touching = [gap for gap in gaps if gap[1] == start or gap[0] == stop] + [(start, stop)]
    merged = (min(gap[0] for gap in touching), max(gap[1] for gap in touching))
    return sorted([gap for gap in gaps if gap not in touching] + [merged])
