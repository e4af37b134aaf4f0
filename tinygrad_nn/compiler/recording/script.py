"""A script: the structure of what a call recorded, with no numbers in it.

Each line fills the next slot with an input or an op's result. Effects, in between, change gradients and parameters.
Scripts that begin alike share a path in one tree, so recording an op that has been seen before is one look-up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from tinygrad_nn.engine import Pending
from tinygrad_nn.engine.node import NO_PARAMS
from tinygrad_nn.ops import Op, Params

MOST_SCRIPTS = 256
MOST_STEPS = 300_000

# The results of effects. Until the effect has run, an updated parameter still reads as the old one.
UPDATED = Op("updated", lambda old: old)
MEASURED = Op("measured", lambda: float("nan"))


class Line(NamedTuple):
    spec: Pending
    requires_grad: bool
    op: Op | None = None  # None for an input
    args: tuple[int, ...] = ()
    params: Params = NO_PARAMS
    leaf: int | None = None  # for an input that is a leaf, which of the script's leaves

    def describes(self, array: Any) -> bool:
        """Whether it holds numbers, of this line's shape and dtype."""
        return array.shape == self.spec.shape and array.dtype == self.spec.dtype and not isinstance(array, Pending)


class Backward(NamedTuple):
    root: int
    seed: int | None


class Clear(NamedTuple):
    leaves: tuple[int, ...]


class Edit(NamedTuple):
    """Followed by one MEASURED line."""

    edit: Callable[..., Any]
    parameters: tuple[int, ...]
    settings: tuple[int, ...]


class Update(NamedTuple):
    """An optimizer's step. Followed by an UPDATED line for each parameter."""

    rule: Callable[..., Any]
    parameters: tuple[int, ...]
    settings: tuple[int, ...]
    state: int


Entry = Line | Backward | Clear | Edit | Update


class Step:
    """A node of the tree: the entries that one recorded op or effect adds to the script."""

    __slots__ = ("entries", "key", "leaves", "next", "requires_grad", "runners", "size", "spec", "states")

    def __init__(self, key: Any, entries: tuple[Entry, ...], size: int = 0, leaves: int = 0, states: int = 0) -> None:
        self.key, self.entries = key, entries
        self.size, self.leaves, self.states = size, leaves, states  # how many of each the script has after this step
        self.next: dict[Any, Step] = {}
        self.runners: dict[Any, Any] | None = None  # for a script that ends here
        if entries and isinstance(result := entries[-1], Line):
            self.spec, self.requires_grad = result.spec, result.requires_grad


class Tree:
    """All scripts of this process. When it grows too large it starts afresh, which costs no compiling."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.root = Step(None, ())
        self.steps = self.scripts = 0

    def count(self, steps: int = 0, scripts: int = 0) -> None:
        self.steps += steps
        self.scripts += scripts
        if self.steps > MOST_STEPS or self.scripts > MOST_SCRIPTS:
            self.clear()


tree = Tree()


def entries_of(steps: Sequence[Step]) -> Iterator[Entry]:
    return chain.from_iterable(map(attrgetter("entries"), steps))


def lines_of(steps: Sequence[Step]) -> list[Line]:
    """The line of each slot."""
    return [entry for entry in entries_of(steps) if type(entry) is Line]


def leaves_in_effects(steps: Sequence[Step]) -> set[Any]:
    """The leaves whose gradients the script may read or change. The others are only data."""
    lines = lines_of(steps)
    leaves = {line.leaf for line in lines if line.requires_grad}
    for entry in entries_of(steps):
        if isinstance(entry, Edit | Update):
            leaves.update(lines[slot].leaf for slot in entry.parameters)
        elif isinstance(entry, Clear):
            leaves.update(entry.leaves)
    return leaves - {None}


def describe(entry: Entry) -> str:
    match entry:
        case Line(spec, requires_grad, op, _, params):
            settings = "".join(f", {name}={setting}" for name, setting in params.items())
            what = f"{op.name}{settings}" if op else "a trainable input" if requires_grad else "an input"
            return f"{what} of {spec.dtype}{list(spec.shape)}"
    return {Backward: "backward()", Clear: "zero_grad()", Edit: "clipping", Update: "an optimizer's step"}[type(entry)]
