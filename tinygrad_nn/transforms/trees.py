"""Nested lists, tuples, named tuples and dicts, as a flat list of leaves and a structure that puts them back.

None is structure, not a leaf. A dict keeps its order.
"""

from __future__ import annotations

import reprlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

Structure = Any  # hashable: LEAF, None, or (the container's type, a dict's keys or None, the children's structures)
LEAF = "*"

_CONTAINERS = frozenset([tuple, list, dict, OrderedDict])


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree`, in order, and its structure.

    >>> leaves, structure = flatten({"w": [1, 2], "b": None})
    >>> unflatten(structure, [10 * leaf for leaf in leaves])
    {'w': [10, 20], 'b': None}
    """
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves)


def _collect(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if kind in _CONTAINERS or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        if isinstance(tree, dict):
            return kind, tuple(tree), tuple([_collect(child, leaves) for child in tree.values()])
        return kind, None, tuple([_collect(child, leaves) for child in tree])
    if tree is None:
        return None
    leaves.append(tree)
    return LEAF


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The tree of this structure that has these leaves."""
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is LEAF:
        return next(leaves)
    if structure is None:
        return None
    kind, keys, children = structure
    items = [next(leaves) if child is LEAF else _build(child, leaves) for child in children]
    if keys is not None:
        return kind(zip(keys, items, strict=True))
    return kind(items) if kind in _CONTAINERS else kind(*items)


def leaves_like(structure: Structure, tree: Any, name: str) -> list[Any]:
    """What `tree` holds in the place of each leaf of `structure`. `name` says what `tree` is, for the error."""
    if structure is LEAF:
        return [tree]
    if structure is None:
        return []
    return [leaf for pair in _paired(structure, tree, name) for leaf in leaves_like(*pair, name)]


def spread(structure: Structure, settings: Any, name: str) -> list[Any]:
    """A setting for each leaf of `structure`. One that stands in the place of a container holds for all within."""
    if structure is None:
        return []
    if structure is LEAF:
        return [settings]
    if isinstance(settings, tuple | list | dict):
        return [each for pair in _paired(structure, settings, name) for each in spread(*pair, name)]
    return [each for child in structure[2] for each in spread(child, settings, name)]


def _paired(structure: Structure, tree: Any, name: str) -> Iterator[tuple[Structure, Any]]:
    kind, keys, children = structure
    if keys is None and isinstance(tree, tuple | list) and len(tree) == len(children):
        return zip(children, tree, strict=True)
    if keys is not None and isinstance(tree, dict) and set(tree) == set(keys):
        return zip(children, [tree[key] for key in keys], strict=True)
    wanted = f"a {kind.__name__} of length {len(children)}" if keys is None else f"a dict with the keys {list(keys)}"
    raise ValueError(f"{name} must be nested in the same way: expected {wanted}, but got {reprlib.repr(tree)}.")
