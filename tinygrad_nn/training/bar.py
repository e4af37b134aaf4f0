"""Showing how far `fit` has come: a bar in a terminal or a notebook, and a few plain lines in a log."""

from __future__ import annotations

import sys
import time

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30
_BAR = "{desc}{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_COUNTER = "{desc}{n_fmt} batches, {elapsed}{postfix}"


class Bar:
    """`batches` is the length of an epoch, if that is known, and `done` the epochs that are finished already."""

    def __init__(self, is_wanted: bool, epochs: int, done: int, batches: int | None) -> None:
        is_live = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self.epochs, self.done, self.is_log = epochs, min(done, epochs), is_wanted and not is_live
        self.bar = tqdm(
            total=batches and epochs * batches,
            initial=self.done * (batches or 0),
            bar_format=_BAR if batches else _COUNTER,
            disable=not (is_wanted and is_live),
        )
        self.tick = None if self.bar.disable else self.bar.update
        self.line, self.last_line = "", time.monotonic()

    def show(self, epoch: int, scores: dict[str, float]) -> None:
        if self.is_log:
            self.line = f"epoch {epoch}/{self.epochs}: " + ", ".join(f"{k}={v:.4g}" for k, v in scores.items())
            if time.monotonic() - self.last_line >= SECONDS_BETWEEN_LINES:
                self._write_line()
        elif not self.bar.disable:
            if self.bar.total is None and not self.done:  # the first epoch has told its length
                self.bar.total, self.bar.bar_format = self.bar.n * self.epochs, _BAR
            self.bar.set_description(f"epoch {epoch}/{self.epochs}", refresh=False)
            self.bar.set_postfix(scores, refresh=False)

    def close(self) -> None:
        self._write_line()
        self.bar.close()

    def _write_line(self) -> None:
        if self.line:
            print(self.line, file=sys.stderr, flush=True)
        self.line, self.last_line = "", time.monotonic()
