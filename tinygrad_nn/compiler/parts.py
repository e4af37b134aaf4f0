"""Noticing that a module's layers, parameters or settings are no longer those that a trace saw."""

from __future__ import annotations

from collections.abc import Iterable
from operator import getitem, is_
from typing import Any

from tinygrad_nn.engine import Value

Places = list[tuple[Any, Any, Any]]  # (a dict or a list, a key, what was there)


class Parts:
    """A snapshot. `Module` counts every write to an attribute in `edits`, which spares most calls most of the check."""

    edits = 0

    def __init__(self, modules: Iterable[Any]) -> None:
        attributes: Places = []
        items: Places = []
        for members in map(vars, modules):
            for name, held in members.items():
                inner = _parts_within(held) if name != "_traced_methods" else []
                if (
                    inner
                    or _is_part(held)
                    or (isinstance(held, float | int | str | tuple | None) and name != "_training")
                ):
                    attributes.append((members, name, held))
                items += inner
        self._attributes, self._items = ([*zip(*places, strict=True)] or [(), (), ()] for places in (attributes, items))
        self._edits = Parts.edits

    def are_unchanged(self) -> bool:
        holders, keys, parts = self._items
        try:
            if self._edits != (edits := Parts.edits):
                if not all(map(is_, map(getitem, *self._attributes[:2]), self._attributes[2])):
                    return False
                self._edits = edits
            return all(map(is_, map(getitem, holders, keys), parts))
        except LookupError:
            return False


def _is_part(held: Any) -> bool:
    return isinstance(held, Value) or callable(held)


def _parts_within(held: Any) -> Places:
    if isinstance(held, list) and held and _is_part(held[0]):
        return [(held, at, held[at]) for at in range(-1, len(held))]  # appending changes the last
    return [(held, key, item) for key, item in held.items() if _is_part(item)] if isinstance(held, dict) else []
