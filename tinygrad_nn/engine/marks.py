"""What a selection dropped contributes zero, even if it is NaN or infinite.

In `np.where(x > 0, np.sqrt(x), x)` the root of a negative `x` gets the gradient 0, but 0 times its slope, NaN, is NaN.
So `where`, indexing, `max` and their kin mark which elements they kept. The marks travel back with the gradient, and
the chain rule is applied to kept elements only. A zero that arithmetic made carries no mark, and follows IEEE.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine.node import Node
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.reductions import unbroadcast


class Marks:
    """For each node of one backward pass, a boolean array of the elements that are kept. None means all of them."""

    def __init__(self, read: Callable[[Node], Array], kept: dict[Node, Any] | None = None) -> None:
        self.read = read
        self.kept: dict[Node, Any] = dict(kept or {})
        self._carried: tuple[Node | None, Any] = (None, ())

    def contribution(self, node: Any, position: int, upstream: Array, entry: Any, gradients: dict[Node, Any]) -> Array:
        """What `node` passes back to one of its inputs. Also notes which elements of that input are kept."""
        source, kept = node.inputs[position], self.kept.get(node)
        is_needed = not source.leaf and any(older in gradients for older in source.inputs)
        if upstream is None:
            contribution = entry
            kept = self._carry(node, position, kept) if is_needed else None
        else:
            contribution, kept = _chain_rule(node, kept, upstream, entry)
        if is_needed:
            self._merge(source, kept, contribution.shape, is_first=gradients[source] is None)
        return contribution

    def _carry(self, node: Any, position: int, kept: Array | None) -> Array | None:
        """A reshaping's rule moves marks exactly as it moves gradients."""
        op = node.op
        if op.family != "reshaping" or (kept is None and not op.selects):
            return None
        if self._carried[0] is not node:
            ones = np.broadcast_to(np.float32(1), node.value.shape) if kept is None else kept.astype(np.float32)
            _, entries = op.pull(ones, self.read(node), list(map(self.read, node.inputs)), node.params)
            self._carried = node, entries if type(entries) is tuple else (entries,)
        entry = self._carried[1][position]
        kept = (entry() if callable(entry) else entry) != 0
        return None if type(kept) is np.ndarray and kept.all() else kept

    def _merge(self, source: Node, kept: Array | None, shape: ops.Shape, is_first: bool) -> None:
        earlier = self.kept.get(source)
        if kept is None or (earlier is None and not is_first):
            self.kept[source] = None
            return
        kept = unbroadcast(kept if kept.shape == shape else np.broadcast_to(kept, shape), source.value.shape, ops.any)  # type: ignore[arg-type]
        self.kept[source] = kept if is_first else earlier | kept


def _chain_rule(node: Any, kept: Array | None, upstream: Array, slope: Any) -> tuple[Array, Array | None]:
    op = node.op
    if kept is not None and op.family == "reduction":
        kept = op.spread(kept, node.inputs[0].value.shape, node.params["axis"])
    if type(slope) in (int, float):  # the upstream gradient is already zero where it was dropped
        return upstream if slope == 1 else upstream * slope, kept
    is_mask = slope.dtype == bool
    if op.selects:
        chosen = slope if is_mask else slope != 0
        kept = chosen if kept is None else kept & chosen
        if is_mask:
            return ops.where(chosen, upstream, 0), kept
    return upstream * slope if kept is None else ops.where(kept, upstream * slope, 0), kept
