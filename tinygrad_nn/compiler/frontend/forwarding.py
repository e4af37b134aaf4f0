"""Store-to-load forwarding. In `y[i + 1] = f(y[i])`, each turn reads back what the last one wrote.

Reading it from the value that was written takes the large array out of the recurrence, which can then become a scan.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from tinygrad_nn import ops
from tinygrad_nn.compiler.frontend.lines import Line

MOST_WRITES_TO_PASS = 16
Ranges = tuple[int | range, ...]


def forwarded(
    lines: Sequence[Any], args: Sequence[tuple[int, ...]], apart: Collection[int]
) -> tuple[list[Any], list[tuple[int, ...]]]:
    """The same lines and their arguments, but slices read recent writes directly, unless those are `apart`."""
    lines, args, apart = list(lines), list(args), set(apart)
    is_write = lambda slot: slot < len(lines) and lines[slot].op is ops.put_slice and slot not in apart
    made: dict[Any, Line] = {}
    for slot, line in enumerate(lines):
        if type(line) is not Line or line.op is not ops.slice or line.is_known:
            continue
        read, source = line.params["ranges"], args[slot][0]
        for _ in range(MOST_WRITES_TO_PASS):
            if not is_write(source) or lines[source].requires_grad != line.requires_grad:
                break
            written, (source, value) = lines[source].params["ranges"], args[source]
            if any(type(a) is type(b) is int and a != b for a, b in zip(read, written, strict=True)):
                continue
            within, shape = _within(read, written), tuple(len(span) for span in written if type(span) is range)
            if (
                within is not None
                and value < len(lines)
                and (lines[value].shape, lines[value].dtype) == (shape, line.dtype)
            ):
                if (key := (within, line.kind, lines[value].kind)) not in made:
                    op, params = (ops.slice, {"ranges": within}) if within else (ops.copy, {})
                    made[key] = Line(op, params, line, line.requires_grad)
                lines[slot], args[slot] = made[key], (value,)
            break
    return lines, args


def _within(read: Ranges, written: Ranges) -> Ranges | None:
    """Where `read` lies in the value that was put at `written`, if it does so in a plain way."""
    ranges: list[int | range] = []
    for wanted, span in zip(read, written, strict=True):
        if type(span) is range and span.start == 0 and span.step == 1 and _is_below(wanted, span.stop):
            ranges.append(wanted)
        elif wanted != span:
            return None
        elif type(span) is range:
            ranges.append(range(len(span)))
    return tuple(ranges)


def _is_below(positions: int | range, stop: int) -> bool:
    return (
        positions < stop if isinstance(positions, int) else bool(positions) and max(positions[0], positions[-1]) < stop
    )
