"""Noticing that modules' layers, parameters or settings are no longer those that a trace saw."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tinygrad_nn.engine import Value

if TYPE_CHECKING:
    from tinygrad_nn.compiler.native.reflex import Reflex

Places = list[tuple[Any, Any, Any]]  # (a dict or a list, a key, what was there)


class Parts:
    def __init__(self, modules: Iterable[Any], observed: Iterable[tuple[Any, str, Any]]) -> None:
        """`observed` has (owner, attribute, what it must still be) for each that the library asked to be watched."""
        self._modules, self._observed = list(modules), list(observed)
        self._places: Places = []
        for members in map(vars, self._modules):
            for name, held in members.items():
                inner = _parts_within(held) if name != "_traced_methods" else []
                is_setting = isinstance(held, float | int | str | tuple | None) and name != "_training"
                if inner or is_setting or _is_part(held):
                    self._places += [(members, name, held), *inner]

    def add_checks(self, reflex: Reflex) -> None:
        """Let a reflex go on only if they are unchanged."""
        for module in self._modules:
            reflex.note_attributes(module)
        for container in {id(container): container for container, _, _ in self._places}.values():
            reflex.note_contents(container)
        for owner, attribute, _ in self._observed:
            reflex.same(reflex.call(getattr, owner, attribute), getattr(owner, attribute))

    def are_unchanged(self) -> bool:
        for owner, attribute, expected in self._observed:
            if (found := getattr(owner, attribute)) is not expected and found != expected:
                return False
        try:
            for container, key, part in self._places:
                if container[key] is not part:
                    return False
        except LookupError:
            return False
        return True


def _is_part(held: Any) -> bool:
    return isinstance(held, Value) or callable(held)


def _parts_within(held: Any) -> Places:
    if isinstance(held, list) and held and _is_part(held[0]):
        return [(held, at, held[at]) for at in range(-1, len(held))]  # appending changes the last
    return [(held, key, item) for key, item in held.items() if _is_part(item)] if isinstance(held, dict) else []
