"""Who else holds an object. A node or an array may be written to in place only if its reference count says nobody."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from tinygrad_nn.compiler.native.alignment import Room
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.drafts import Loan
from tinygrad_nn.ops import Array

# What `getrefcount(items[i])` and `getrefcount(owner.attribute)` give for an object that is held only there.
UNSHARED = sum(map(sys.getrefcount, [object()]))


def is_writable(array: Array) -> bool:
    """Whether native code may overwrite it, provided that nobody else holds it."""
    if not array.ndim:  # a scalar is replaced instead
        return True
    return array.flags.carray and (array.flags.owndata or type(array.base) is Room)


def unshare(value: Value, nodes: list[Any], at: int) -> bool:
    """See to it that only `value` and `nodes[at]` hold its node, and only that its array. This ends any loan.

    Says whether somebody else did.
    """
    value._node, value._draft = nodes[at], None
    is_shared = sys.getrefcount(nodes[at]) > UNSHARED + 1 or sys.getrefcount(nodes[at].value) > UNSHARED
    if is_shared or not is_writable(nodes[at].value):
        old = nodes[at]
        value._node = nodes[at] = Node(old.value.copy(), old.requires_grad, leaf=old.leaf)
    return is_shared


def end_loans(values: Iterable[Value]) -> None:
    """After a run wrote to these. A copy that another thread took meanwhile would pass for an edit, and undo it."""
    for value in values:
        if type(loan := value._node or value._draft) is Loan:
            value._node, value._draft = loan.node, None
