"""Noticing that a module's layers, parameters or settings are no longer those that a trace saw."""

from __future__ import annotations

from collections.abc import Iterable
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
        self._attributes, self._items, self._edits = attributes + items, items, Parts.edits

    def are_unchanged(self) -> bool:
        edits = Parts.edits
        try:
            for holder, key, part in self._items if edits == self._edits else self._attributes:
                if holder[key] is not part:
                    return False
        except LookupError:
            return False
        self._edits = edits
        return True


def _is_part(held: Any) -> bool:
    return isinstance(held, Value) or callable(held)


def _parts_within(held: Any) -> Places:
    if isinstance(held, list) and held and _is_part(held[0]):
        return [(held, at, held[at]) for at in range(-1, len(held))]  # appending changes the last
    return [(held, key, item) for key, item in held.items() if _is_part(item)] if isinstance(held, dict) else []
