"""Finding the loops in a trace: stretches in which the same ops come again and again, wired in the same way.

A trace is a kind for each slot, and the slots that each reads. Slots past the last are inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

FEWEST_TURNS, FEWEST_OPS = 12, 300
LONGEST_PERIOD, LONGEST_LAG = 4000, 4
PERIODS_TO_TRY = 6


class Local(NamedTuple):
    """An operand that the op at `position` made in the same turn."""

    position: int


class Carried(NamedTuple):
    """One that it made some turns ago. `firsts` are the slots that stand in for it during as many first turns."""

    position: int
    firsts: tuple[int, ...]


class Outside(NamedTuple):
    """One from outside the loop: a slot for each turn."""

    slots: tuple[int, ...]


Source = Local | Carried | Outside


@dataclass
class Repeat:
    """`turns` times `period` slots from `start`. The ops at the positions in `sources` make up the loop's body.

    Those at the positions `before` can be done ahead of the loop, and all others after it.
    """

    start: int
    period: int
    turns: int
    sources: dict[int, list[Source]]
    before: set[int]

    @property
    def slots(self) -> range:
        return range(self.start, self.start + self.period * self.turns)

    def slots_at(self, positions: Collection[int]) -> list[int]:
        """Those of every turn, in order."""
        return sorted(slot for position in positions for slot in self.slots[position :: self.period])


@dataclass
class Trace:
    """Ops of one kind may stand at the same position of a loop. Only if their `identities` are equal are they alike.

    An op of kind -1 is never part of a loop. `size` gives the bytes of a slot.
    """

    kinds: np.ndarray
    identities: np.ndarray
    args: Sequence[tuple[int, ...]]
    size: Callable[[int], float]

    def repeats(self, span: range, is_worthwhile: Callable[[Repeat], bool]) -> Iterator[Repeat]:
        """The loops within `span`, in order."""
        for start, stop, period in self._stretches(span):
            start = self._narrowest_cut(start, period)
            starts = range(start, start + LONGEST_LAG * period + 1, period)  # the first turns are often special
            start = min(starts, key=lambda first: len(self._irregular(first, period, (stop - first) // period)))
            if (repeat := self._wired(start, period, (stop - start) // period)) and is_worthwhile(repeat):
                yield from self.repeats(range(span.start, start), is_worthwhile)
                yield repeat
                yield from self.repeats(range(repeat.slots.stop, span.stop), is_worthwhile)
                return

    def _stretches(self, span: range) -> list[tuple[int, int, int]]:
        """The start, stop and period of the likeliest loops, by the peaks of the kinds' autocorrelation."""
        if len(span) < FEWEST_OPS:
            return []
        kinds = self.kinds[span.start : span.stop]
        phases = np.exp(2j * np.pi * np.random.default_rng(0).random(kinds.max() + 2))
        spectrum = np.fft.fft(phases[kinds], 1 << (len(span) + LONGEST_PERIOD).bit_length())
        matches = np.fft.ifft(spectrum * spectrum.conj()).real[1 : min(len(span) // FEWEST_TURNS, LONGEST_PERIOD) + 1]
        found = []
        for period in (np.argsort(-matches, kind="stable")[:PERIODS_TO_TRY] + 1).tolist():
            breaks = np.flatnonzero(np.r_[True, (kinds[period:] != kinds[:-period]) | (kinds[period:] < 0), True])
            longest = np.diff(breaks).argmax()
            start, stop = span.start + int(breaks[longest]), span.start + int(breaks[longest + 1]) - 1 + period
            if stop - start >= max(FEWEST_OPS, FEWEST_TURNS * period):
                found.append((start, stop, period))
        return sorted(found, key=lambda stretch: (stretch[0] - stretch[1], stretch[2]))

    def _narrowest_cut(self, start: int, period: int) -> int:
        """Where turns should begin, so that they carry as little as possible."""
        steady = start + LONGEST_LAG * period
        last_reader = {arg: slot for slot in range(steady, steady + LONGEST_LAG * period) for arg in self.args[slot]}
        crossing = np.zeros(period)
        for arg, reader in last_reader.items():
            if start <= arg < steady + period:
                crossing[max(arg + 1 - steady, 0) : reader + 1 - steady] += self.size(arg)
        return start + int(crossing.argmin())

    def _irregular(self, start: int, period: int, turns: int) -> set[int]:
        """The positions at which the ops are not alike in every turn."""
        identities = self.identities[start : start + period * turns].reshape(turns, period)
        return set(np.flatnonzero((identities != identities[0]).any(axis=0)).tolist())

    def _wired(self, start: int, period: int, turns: int) -> Repeat | None:
        stop = start + period * turns
        columns = [np.array(self.args[start + at : stop : period], int).T for at in range(period)]
        read = [set(((each[(each >= start) & (each < stop)] - start) % period).tolist()) for each in columns]
        irregular = self._irregular(start, period, turns)
        before = {at for at in irregular if not read[at]}

        def source(slots: np.ndarray) -> Source | None:
            is_inside = (slots >= start) & (slots < stop) & ~np.isin((slots - start) % period, list(before))
            if not is_inside.any():
                return Outside(tuple(slots.tolist()))
            lag, position = int(is_inside.argmax()), int(slots[-1] - start) % period
            if lag > LONGEST_LAG or not np.array_equal(
                slots[lag:], np.arange(start + position, stop, period)[: turns - lag]
            ):
                return None
            return Carried(position, tuple(slots[:lag].tolist())) if lag else Local(position)

        wiring = {at: list(map(source, columns[at])) for at in range(period) if at not in irregular}
        sources = {at: list(filter(None, each)) for at, each in wiring.items() if None not in each}
        while late := [at for at in sources if not all(other in sources or other in before for other in read[at])]:
            for at in late:
                del sources[at]
        return Repeat(start, period, turns, sources, before) if 2 * len(sources) > period else None
