"""Forward mode: visit the nodes from oldest to youngest, and work out how fast each moves when the inputs do.

It has no rules of its own. An elementwise op or a reduction already gives its local derivative, a reshaping or a
contraction is linear in each operand, and the rule of any other op is linear in `g`, so it can be transposed.

Marks work as in `engine.marks`, but travel forward: an element that no input moves has the tangent 0, even where
its slope is infinite.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import Node, Value, history
from tinygrad_nn.engine.marks import marked_product
from tinygrad_nn.engine.mode import recording
from tinygrad_nn.engine.node import now
from tinygrad_nn.engine.twins import Twins
from tinygrad_nn.engine.value import expand
from tinygrad_nn.ops import Array, Params
from tinygrad_nn.ops.chain import Ratio
from tinygrad_nn.ops.cones import Cone
from tinygrad_nn.ops.families import kept_shape
from tinygrad_nn.ops.op import as_tuple, forced
from tinygrad_nn.ops.reductions import unbroadcast
from tinygrad_nn.ops.several import Results
from tinygrad_nn.ops.several import result as one_result
from tinygrad_nn.ops.ties import ElementwiseExtreme
from tinygrad_nn.transforms.boundary import as_value
from tinygrad_nn.transforms.tape import Kept, Read, Seeds, Tape, zeros_like

Tangent = tuple[Array, Array | None]  # and the elements that move, in a shape that broadcasts. None means all


def push(tape: Tape, read: Read, seeds: Seeds, kept: Kept | None) -> list[Array]:
    """The forward sweep: the tangent at each output, given one at each input."""
    start = zip(seeds, kept or [None] * len(seeds), strict=True)
    sweep = _Sweep(read, dict(zip(tape.inputs, start, strict=True)), has_marks=kept is not None)
    sweep.visit(tape.nodes, tape.outputs)
    return [sweep.tangents[node][0] if node in sweep.tangents else zeros_like(node) for node in tape.outputs]


class _Sweep:
    def __init__(self, read: Read, tangents: dict[Node, Tangent], has_marks: bool) -> None:
        self.read, self.tangents, self.has_marks = read, tangents, has_marks
        self.used: dict[Node, set[int]] = defaultdict(set)  # for an op with several results, which of them are read

    def visit(self, nodes: list[Any], wanted: Iterable[Node]) -> None:
        """Work out the tangents of `nodes`. Those that are not `wanted` are let go as soon as they have served."""
        last_reader = {source: node for node in nodes for source in node.inputs} | dict.fromkeys(wanted)
        twins = Twins(nodes, lambda node: _recorded(self.read(node)))
        for node in nodes:
            if node.op is one_result:
                self.used[node.inputs[0]].add(node.params["index"])
        for node in nodes:
            moving = {i: self.tangents[source] for i, source in enumerate(node.inputs) if source in self.tangents}
            if moving and node.op.has_several:
                self.tangents[node] = self.several(node, moving, twins.params_for(node))
            elif moving and (terms := getattr(self, node.op.family, self.general)(node, moving)):
                tangent, mask = functools.reduce(_sum_of, terms)
                tangent, shape = _as_dtype(tangent, node.value.dtype), node.value.shape
                self.tangents[node] = tangent if tangent.shape == shape else np.broadcast_to(tangent, shape), mask
            for source in node.inputs:
                if last_reader[source] is node:
                    self.tangents.pop(source, None)

    # One method for each family. It gives the terms whose sum is the node's tangent.

    def elementwise(self, node: Any, moving: dict[int, Tangent]) -> list[Tangent]:
        slopes = as_tuple(node.op.rule(self.read(node), *map(self.read, node.inputs), **node.params))
        return [self._chain_rule(node, i, *moving[i], slopes[i]) for i in moving if slopes[i] is not None]

    def reduction(self, node: Any, moving: dict[int, Tangent]) -> list[Tangent]:
        x, axis = self.read(node.inputs[0]), node.params["axis"]
        slope = node.op.rule(self.read(node).reshape(kept_shape(x.shape, axis)), x, axis)
        tangent, mask = self._chain_rule(node, 0, *moving[0], slope)
        folding = {"axis": axis, "keepdims": node.params["keepdims"]}
        return [(ops.sum(tangent, **folding), None if mask is None else ops.any(_filled(mask, x.shape), **folding))]

    def reshaping(self, node: Any, moving: dict[int, Tangent]) -> list[Tangent]:
        def moved(parts: dict[int, Array], dtype: Any) -> Array:
            operands = [
                parts[i] if i in parts else self.read(x) if _is_index(node, x) else np.zeros(x.value.shape, dtype)
                for i, x in enumerate(node.inputs)
            ]
            return node.op(*operands, **node.params)

        tangent = moved({i: tangent for i, (tangent, _) in moving.items()}, node.value.dtype)
        if not self.has_marks:
            return [(tangent, None)]
        if node.op.is_view:
            whole, mask = moving[0]
            return [(tangent, None if mask is None else node.op(_filled(mask, whole.shape), **node.params))]
        masks = {i: _filled(mask, tangent.shape).astype(np.float32) for i, (tangent, mask) in moving.items()}
        return [(tangent, moved(masks, np.float32) != 0)]

    def contraction(self, node: Any, moving: dict[int, Tangent]) -> list[Tangent]:
        operands = list(map(self.read, node.inputs))
        return [
            (node.op(*operands[:i], tangent, *operands[i + 1 :], **node.params), _anywhere(mask))
            for i, (tangent, mask) in moving.items()
        ]

    linear = contraction  # of one operand

    def composite(self, node: Any, moving: dict[int, Tangent]) -> list[Tangent]:
        start = now()
        with recording(True):
            result = expand(node.op, node.inputs, node.params)
        self.visit(history([result], lambda inner: inner.requires_grad and inner.order > start), [result, *node.inputs])
        return [self.tangents.pop(result)] if result in self.tangents else []

    def general(self, node: Any, moving: dict[int, Tangent]) -> list[Tangent]:
        if node.op is one_result:
            tangents, mask = moving[0]
            return [(tangents[node.params["index"]], mask)] if node.params["index"] in tangents else []
        (tangent,), mask = self._transposed(node, moving, [zeros_like(node)], lambda g: g, node.params)
        return [(tangent, mask)]

    def several(self, node: Any, moving: dict[int, Tangent], params: Params) -> Tangent:
        """The tangents, by position, of those results that are used."""
        shapes, dtypes, used = node.value.shape, node.value.dtype, sorted(self.used[node])

        def as_results(*parts: Array) -> Results:
            return Results(map(dict(zip(used, parts, strict=True)).get, range(len(shapes))))

        zeros = [np.zeros(shapes[i], dtypes[i])[()] for i in used]
        tangents, mask = self._transposed(node, moving, zeros, as_results, params)
        return dict(zip(used, tangents, strict=True)), mask

    def _transposed(
        self, node: Any, moving: dict[int, Tangent], zeros: list[Array], as_gradient: Any, params: Params
    ) -> Tangent:
        """A tangent for each of the results that `zeros` are shaped like."""
        y, *operands = [_recorded(self.read(each)) for each in (node, *node.inputs)]

        # The rule is linear in g, so its derivative is the same at any g, and reads nothing that g touched.
        start, parts = now(), [Node(zero, True) for zero in zeros]
        with recording(True):
            entries = as_tuple(node.op.pull(as_gradient(*map(Value.of, parts)), y, operands, params)[1])
            gradients = [
                zeros_like(node.inputs[i])
                if entry is None
                else _as_dtype(unbroadcast(entry, operands[i].shape), operands[i].dtype)
                for i, entry in ((i, forced(entries[i])) for i in moving)
            ]
        rule = Tape.between(parts, [as_value(gradient).node for gradient in gradients], start)

        def sweep(read: Read, seeds: Seeds, kept: Kept | None) -> list[Array]:
            """A loop's rule is made of other ops, which can tell the elements that don't move from those that do."""
            if kept is not None and node.op.family == "loop":
                kept = [_filled(mask, tangent.shape) for tangent, mask in moving.values()]
            return rule.pull(read, seeds, kept)

        tangents = rule.run(sweep, [tangent for tangent, _ in moving.values()])
        return tangents, functools.reduce(_either, [_anywhere(mask) for _, mask in moving.values()])

    def _chain_rule(self, node: Any, position: int, tangent: Array, mask: Array | None, slope: Any) -> Tangent:
        if type(slope) is Ratio:  # a tangent is of its operand's size, so here the division comes first
            tangent, slope = tangent / forced(slope.bottom), slope.top
            tangent = tangent if mask is None else np.where(mask, tangent, 0)
        slope = forced(slope)
        if isinstance(node.op, Cone):
            slope = node.op.forward_slope(slope, self.read(node), self.read(node.inputs[position]), node.params)
        elif isinstance(node.op, ElementwiseExtreme):
            slope = node.op.forward_slope(slope, self.read(node), [*map(self.read, node.inputs)], node.params)
        return marked_product(tangent, slope, mask, self.has_marks and node.op.selects)


def _recorded(read: Array) -> Value:
    return Value.of(Node(read)) if type(read) is Results else as_value(read)


def _as_dtype(change: Array, dtype: np.dtype[Any]) -> Array:
    """A real number moves only by the real part of a complex change."""
    if change.dtype == dtype:
        return change
    return (change if dtype.kind == "c" else change.real).astype(dtype, copy=False)


def _sum_of(one: Tangent, other: Tangent) -> Tangent:
    return one[0] + other[0], _either(one[1], other[1])


def _either(one: Array | None, other: Array | None) -> Array | None:
    return None if one is None or other is None else one | other


def _is_index(node: Node, operand: Node) -> bool:
    """Whether a reshaping's operand says where elements go. Only `concatenate` takes whole numbers as elements."""
    return operand.value.dtype.kind not in "fc" and node.op is not ops.concatenate


def _filled(mask: Array | None, shape: ops.Shape) -> Array:
    return np.broadcast_to(np.True_ if mask is None else mask, shape)


def _anywhere(mask: Array | None) -> Array | None:
    return None if mask is None else np.any(mask)
