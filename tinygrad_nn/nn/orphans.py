"""Noticing a leaf that is made, computed with and dropped, as in `self.w = nn.Parameter(a) * 0.01`.

The module would hold only the result, which is neither trained nor saved.
"""

from __future__ import annotations

import sys
import traceback
import weakref
from collections import Counter, deque
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tinygrad_nn import ops
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.refcounts import UNSHARED, references

_RECENT = 64  # how many nodes back to look for the leaf


class _NewParameter(NamedTuple):
    handle: weakref.ref[Value]
    order: float
    place: tuple[CodeType, int] | None  # the function and line that made it, if no graph will lead back to it


_new_parameters: deque[_NewParameter] = deque(maxlen=8)  # the latest that no module has taken
forget_parameters = _new_parameters.clear


def note_parameter(parameter: Value, maker: FrameType) -> None:
    place = None if parameter.requires_grad and thread.mode.recording else (maker.f_code, maker.f_lineno)
    _new_parameters.append(_NewParameter(weakref.ref(parameter), parameter._peek().order, place))


def refuse(owner: Any, path: str, result: Value) -> None:
    """Raise if `result` was just computed from a leaf that nothing else holds."""
    if _is_view_of_dropped_leaf(result) or _follows_dropped_parameter(result) or _has_only_dropped_leaves(result):
        raise _error(owner, path)


def refuse_any_since(start: int, owner: Any, results: list[tuple[str, Value]], leaves: list[Value]) -> None:
    """Raise if one of the `results` was computed from a leaf that is younger than `start` and not among `leaves`."""
    kept = {id(leaf._peek().leaf) for leaf in leaves}
    for path, result in results:
        nodes = history([result._peek()], lambda node: node.requires_grad and node.order > start)
        if any(node.leaf and id(node.leaf) not in kept for node in nodes):
            raise _error(owner, path)


def _is_view_of_dropped_leaf(result: Value) -> bool:
    if (view := result._view) is None or not (view.base._peek().leaf and view.base.requires_grad):
        return False
    is_dropped = references(view.base) == UNSHARED
    return is_dropped and (view.base.is_parameter or not _may_be_an_input())


def _follows_dropped_parameter(result: Value) -> bool:
    last = result._peek()
    for handle, order, place in _new_parameters.copy():
        if handle() is None and order > last.order - _RECENT:
            if place and last.op is not ops.detach and _is_in_statement(*place):
                return True
            if any(node.order == order for node in _recent_history(last)):
                return True
    return False


def _is_in_statement(code: CodeType, line: int) -> bool:
    """Whether the statement with this line is still running. An assignment ends on its first line."""
    return any(frame.f_code is code and at <= line for frame, at in traceback.walk_stack(sys._getframe()))


def _has_only_dropped_leaves(result: Value) -> bool:
    """A plain Value counts only if nothing else in the result is learned."""
    if _may_be_an_input():
        return False
    nodes = _recent_history(result._peek())
    uses = Counter(id(source) for node in nodes for source in node.inputs if source.requires_grad)
    if not uses or any(node.scope for node in nodes) or not uses.keys() <= set(map(id, nodes)):
        return False
    # Besides the graph's references to a node there are the list's and the argument's. One more would be a Value's.
    # A Value whose data has changed since holds a newer node, which shares the `leaf`.
    return all(
        references(nodes[i]) == uses[id(nodes[i])] + UNSHARED and references(nodes[i].leaf) == UNSHARED
        for i in range(len(nodes))
        if nodes[i].leaf
    )


def _may_be_an_input() -> bool:
    """Inside `forward` or a transform, a plain Value that is dropped was never meant to be learned."""
    return thread.mode.scope is not None or thread.mode.in_transform


def _recent_history(last: Node) -> list[Node]:
    return history([last], lambda node: node.requires_grad and node.order > last.order - _RECENT)


def _error(owner: Any, path: str) -> TypeError:
    forget_parameters()
    return TypeError(
        f"{path!r} of {type(owner).__name__} is computed from a parameter that the module does not hold, so it would "
        "be neither trained nor saved. Do the arithmetic first, as in nn.Parameter(a * 0.01). "
        "For a constant, use .detach()."
    )
