"""What a selection dropped contributes zero, even if it is NaN or infinite.

In `np.where(x > 0, np.sqrt(x), x)` the root of a negative `x` gets the gradient 0, but 0 times its slope, NaN, is NaN.
So `where`, indexing, `max` and their kin mark which elements they kept. The marks travel back with the gradient, and
the chain rule is applied to kept elements only. A zero that arithmetic made carries no mark, and follows IEEE.

To carry marks through a matrix product takes a pass over its operands. That is done for an *explicit* selection, a
`where` or an index in the user's code, and spared for activations, pooling and losses, which hand a NaN on anyway.
Compiled code spares itself even that, until a gradient turns out NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.engine.node import Node
from tinygrad_nn.engine.twins import Twins
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.families import where_used
from tinygrad_nn.ops.op import as_tuple, forced
from tinygrad_nn.ops.reductions import unbroadcast
from tinygrad_nn.ops.several import result as one_result
from tinygrad_nn.ops.ties import Extreme


class Marks:
    """For each node of one backward pass, a boolean array of the elements that are kept. None means all of them."""

    def __init__(self, read: Callable[[Node], Array], kept: dict[Node, Any] | None = None) -> None:
        self.read = read
        self.kept: dict[Node, Any] = dict(kept or {})
        self.explicit = set(self.kept)  # the nodes from which every path to the result has an explicit selection
        self._has_presumed = False
        self._twins: Twins | None = None
        self._used: Any = None  # the marks for the operands of the node that was pulled last

    def pull(self, node: Any, g: Array) -> tuple[Array | None, Any]:
        """`Op.pull`, with the marks of `node` taken into account."""
        op, kept = node.op, self.kept.get(node)
        params = self._twins.params_for(node) if self._twins and op.has_several else node.params
        arguments = g, self.read(node), [*map(self.read, node.inputs)], params
        if self._can_do_without(node, kept):
            self._used = None
            return op.pull(*arguments)
        upstream, entries, self._used = op.pull_kept(*arguments, kept)
        return upstream, entries

    def contribution(self, node: Any, position: int, upstream: Array, entry: Any, gradients: dict[Node, Any]) -> Array:
        """What `node` passes back to one of its inputs. Also notes which elements of that input are kept."""
        source, kept = node.inputs[position], self.kept.get(node)
        if node.op is one_result:
            self._twins = self._twins or Twins(gradients, self.read)
            self._gather(node, kept, gradients[source])
            return entry
        contribution, kept = (entry, None) if upstream is None else _chain_rule(node, kept, upstream, entry)
        if not source.leaf and any(older in gradients for older in source.inputs):
            kept = self._carried(node, position) if upstream is None else kept
            is_first = gradients[source] is None
            self._merge(source, kept, contribution.shape, is_first)
            if self.kept[source] is None or not (node in self.explicit or _is_explicit_selection(node)):
                self.explicit.discard(source)
            elif is_first:
                self.explicit.add(source)
        return contribution

    def confirm(self, gradients: Iterable[Array]) -> None:
        """If the pass presumed that all was finite, have the compiled code check that on its results."""
        for gradient in gradients if self._has_presumed else ():
            ops.refuse_nan(gradient)

    def hand_over(self, node: Node, result: Node) -> None:
        """`result` is what the composite `node` gave when it was opened."""
        self.kept[result] = self.kept.get(node)
        if node in self.explicit:
            self.explicit.add(result)

    def _can_do_without(self, node: Any, kept: Array | None) -> bool:
        if node.op.family == "loop":  # its body may select, whatever was kept outside
            return self._presume_finite()
        if isinstance(node.op, Extreme):  # if it gives finished contributions, it must also say what it dropped
            return False
        return kept is None or (
            node.op.family == "contraction" and (node not in self.explicit or self._presume_finite())
        )

    def _presume_finite(self) -> bool:
        mode = thread.mode  # a pass that is recorded takes care, as the NaN may show only in its own derivative
        presumes = mode.interpreter is not None and mode.interpreter.presumes_finite and not mode.recording
        self._has_presumed |= presumes
        return presumes

    def _carried(self, node: Any, position: int) -> Array | None:
        """The marks for one operand. A reshaping's rule moves marks exactly as it moves gradients."""
        op, kept = node.op, self.kept.get(node)
        if op.family != "reshaping":
            return self._used and self._used[position]
        if kept is None and not op.selects:
            return None
        if self._used is None:
            ones = np.broadcast_to(np.float32(1), node.value.shape) if kept is None else kept.astype(np.float32)
            self._used = as_tuple(op.pull(ones, self.read(node), [*map(self.read, node.inputs)], node.params)[1])
        return forced(self._used[position]) != 0

    def _gather(self, node: Any, kept: Array | None, so_far: Any) -> None:
        """An op with several results gets a mask for each."""
        (source,), index = node.inputs, node.params["index"]
        masks = list(self.kept.get(source) or [None] * len(source.value.shape))
        if so_far is not None and so_far[index] is not None:
            kept = None if kept is None or masks[index] is None else kept | masks[index]
        masks[index] = kept
        self.kept[source] = None if all(mask is None for mask in masks) else tuple(masks)
        if node not in self.explicit:
            self.explicit.discard(source)
        elif so_far is None:
            self.explicit.add(source)

    def _merge(self, source: Node, kept: Array | None, shape: ops.Shape, is_first: bool) -> None:
        earlier = self.kept.get(source)
        if kept is None or (earlier is None and not is_first):
            self.kept[source] = None
            return
        kept = unbroadcast(kept if kept.shape == shape else np.broadcast_to(kept, shape), source.value.shape, ops.any)  # type: ignore[arg-type]
        kept = kept if is_first else earlier | kept
        self.kept[source] = None if isinstance(kept, np.ndarray | np.bool_) and kept.all() else kept


def _is_explicit_selection(node: Any) -> bool:
    if not (node.op is ops.where or (node.op.selects and node.op.family == "reshaping")):
        return False
    owner = node.scope and node.scope[1]
    return owner is where_used or not isinstance(owner, ops.Op)


def _chain_rule(node: Any, kept: Array | None, upstream: Array, slope: Any) -> tuple[Array, Array | None]:
    op = node.op
    if kept is not None and op.family == "reduction":
        kept = op.spread(kept, node.inputs[0].value.shape, node.params["axis"])
    return marked_product(upstream, conjugate(slope), kept, op.selects)


def conjugate(slope: Any) -> Any:
    """The gradient at a complex `x + iy` is `dL/dx + i dL/dy`, which makes the chain rule use the conjugate slope."""
    is_real = type(slope) in (int, float, bool) or (type(slope) is not complex and slope.dtype.kind != "c")
    return slope if is_real else slope.conjugate()


def marked_product(change: Array, slope: Any, kept: Array | None, selects: bool) -> tuple[Array, Array | None]:
    """`change * slope` at the kept elements and 0 elsewhere, and those elements. `selects` drops any of slope 0."""
    if type(slope) in (int, float, complex):  # the change is already zero where it was dropped
        return change if slope == 1 else change * slope, kept
    if selects:
        is_mask = slope.dtype == bool
        chosen = slope if is_mask else slope != 0
        kept = chosen if kept is None else kept & chosen
        if is_mask:
            return ops.where(chosen, change, 0), kept
    return change * slope if kept is None else ops.where(kept, change * slope, 0), kept
