"""Changes to gradients and parameters that some thread has put off.

A thread's own interpreter catches up whenever a number is needed. Another thread, or a signal handler, can't ask it to
without disturbing it. So those read what the numbers are going to be, and force the changes only in order to write.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tinygrad_nn.engine.mode import flush


class Backlog:
    __slots__ = ()

    def foresee(self, subject: Any) -> Any:
        """The gradient that a node will have, or the arrays of an optimizer's state. None if they won't change."""

    def make_way(self, leaves: set[Any]) -> None:
        """Make the changes now, if they concern any of these leaves."""


backlogs: set[Backlog] = set()


def foreseen(subject: Any) -> Any:
    """What `Backlog.foresee` gives, from whichever backlog has an answer."""
    flush()
    for backlog in backlogs.copy():
        if (answer := backlog.foresee(subject)) is not None:
            return answer
    return None


def make_way(nodes: Iterable[Any]) -> None:
    """Call this before changing the gradients or the data of these nodes' leaves."""
    leaves = {node.leaf for node in nodes} - {None}
    for backlog in backlogs.copy():
        backlog.make_way(leaves)
