"""Undo and redo. A run that a change replaces is kept whole, so that it can go on from where it stopped."""

from __future__ import annotations

from typing import Any, NamedTuple

from tinygrad_nn.playground.frames import Json, Scene
from tinygrad_nn.playground.settings import Settings

MOST_KEPT = 30


class Moment(NamedTuple):
    settings: Settings
    scene: Scene


class History:
    def __init__(self) -> None:
        self.past: list[Moment] = []
        self.future: list[Moment] = []
        self._gesture: Any = None

    def keep(self, moment: Moment, gesture: Any = None) -> None:
        """The changes of one `gesture`, such as a brush stroke or the drag of a slider, are undone together."""
        if gesture is None or gesture != self._gesture:
            self.past.append(moment)
        self.future, self._gesture = [], gesture
        if len(self.past) > MOST_KEPT:  # of the older ones, the run with the least training is the smallest loss
            del self.past[min(range(MOST_KEPT // 2), key=lambda i: self.past[i].scene.run.epoch)]

    def undo(self, now: Moment) -> Moment:
        return self._move(now, self.past, self.future)

    def redo(self, now: Moment) -> Moment:
        return self._move(now, self.future, self.past)

    def _move(self, now: Moment, source: list[Moment], destination: list[Moment]) -> Moment:
        self._gesture = None
        if not source:
            return now
        destination.append(now)
        return source.pop()

    def as_json(self) -> Json:
        """The numbers of the runs that Undo and Redo lead to."""
        return {name: [moment.scene.number for moment in getattr(self, name)] for name in ("past", "future")}
