"""Where a NaN or an infinity was first made.

We follow one bad element through the graph, so a NaN that a selection dropped is never blamed. The search ends at the
first op that made something non-finite out of finite numbers.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.checks.reals import as_one_array
from tinygrad_nn.checks.remedies import remedy_for_slope, remedy_for_value
from tinygrad_nn.checks.unrolling import is_scan, unrolled
from tinygrad_nn.checks.wording import element, number, place, source_line
from tinygrad_nn.engine import Node, history
from tinygrad_nn.engine.backward import needs_gradient, pull_back
from tinygrad_nn.engine.marks import Marks
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.op import as_tuple, forced

Index = tuple[int, ...]
Spot = tuple[Node, Index]


@dataclass(frozen=True)
class Origin:
    """The node and the element at which a NaN or an infinity was made, by the op ("forward") or by its rule."""

    node: Node
    index: Index
    direction: str
    message: str
    loop: Node | None = None  # the outermost scan that `node` was unrolled from

    def __str__(self) -> str:
        return self.message


def _worst(array: Array) -> Index | None:
    """The index of the first NaN, or else of the first infinity."""
    for is_bad in (np.isnan(array := as_one_array(array)), np.isinf(array)):
        if is_bad.any():
            return tuple(map(int, np.unravel_index(is_bad.argmax(), is_bad.shape)))
    return None


def _broadcast_from(index: Index, shape: Index) -> Index:
    return tuple(i if n > 1 else 0 for i, n in zip(index[len(index) - len(shape) :], shape, strict=True))


def _at(spot: Spot) -> Any:
    return as_one_array(spot[0].computed())[spot[1]]


def _feeds(node: Any, index: Index) -> list[Array]:
    """For each operand, a mask of the elements that went into one element of the result, or of all that may have."""
    operands = [source.computed() for source in node.inputs]
    if node.op.family not in ("reshaping", "reduction", "contraction") or node.op.rule is None:
        return [np.True_] * len(operands)
    chosen = np.zeros(node.value.shape)
    chosen[index] = 1
    if node.op.family == "reduction":
        return [node.op.spread(chosen[()], operands[0].shape, node.params["axis"]) != 0]
    ones = [np.ones_like(operand) if operand.dtype.kind in "fc" else operand for operand in operands]
    _, entries = node.op.pull(chosen[()], node.computed(), ones, node.params)
    return [np.False_ if entry is None else forced(entry) != 0 for entry in as_tuple(entries)]


def _bad_operand(node: Any, index: Index) -> Spot | None:
    """The non-finite element that went into this one, if there is one. A NaN comes before an infinity."""
    if not node.inputs:
        return None
    if node.op is ops.result:
        spots = [(node.inputs[0], _worst(node.inputs[0].computed()) or ())]
    elif node.op.family == "elementwise":
        spots = [(source, _broadcast_from(index, source.value.shape)) for source in node.inputs]
        if node.op.name == "where":
            spots = [spots[1] if _at(spots[0]) else spots[2]]
    else:
        fed = zip(node.inputs, _feeds(node, index), strict=True)
        spots = [(s, at) for s, mask in fed if (at := _worst(np.where(mask, s.computed(), 0))) is not None]
    bad = [spot for spot in spots if not np.isfinite(_at(spot))]
    return max(bad, key=lambda spot: bool(np.isnan(_at(spot))), default=None)


def _operands(node: Any, index: Index) -> list[Any]:
    """What an elementwise op was given at one element. Empty for other ops."""
    if node.op.family != "elementwise":
        return []
    return [_at((source, _broadcast_from(index, source.value.shape))) for source in node.inputs]


def _expression(node: Any, index: Index) -> str:
    if operands := _operands(node, index):
        return f"{node.op}({', '.join(map(number, [*operands, *filter(np.isscalar, node.params.values())]))})"
    arrays = [as_one_array(source.computed()) for source in node.inputs if as_one_array(source.value).size]
    ranges = [f"an array {a.shape} from {number(a.min())} to {number(a.max())}" for a in arrays[:3]]
    return f"{node.op}({', '.join(ranges)})"


def _position(index: Index) -> str:
    return f", at element {element('', index)}" if index else ""


@np.errstate(all="ignore")
def forward_origin(root: Node) -> Origin | None:
    """The origin of a non-finite element of `root`, if it has one."""
    index = _worst(root.computed())
    return None if index is None else _traced((root, index))


def _traced(spot: Spot) -> Origin:
    sequel = ""
    while (earlier := _bad_operand(*spot)) is not None:
        if np.isnan(_at(spot)) and not np.isnan(_at(earlier)):
            sequel = f"\nIt became NaN in {place(spot[0])}: {_expression(*spot)}.{source_line(spot[0])}"
        spot = earlier
    node, index = spot
    if is_scan(node) and node.inputs and (inside := forward_origin(unrolled(node, from_constants=True)[0])):
        return replace(inside, loop=node, message=f"{inside}\nThat is inside {place(node)}.{source_line(node)}")
    value, index = number(_at(spot)), () if node.op and node.op.has_several else index
    if (owner := getattr(node, "rule_of", None)) is not None:  # `debug` saw a derivative rule make this node
        at = index if owner.op.family == "elementwise" and owner.value.shape == node.value.shape else None
        text = f"{value} was first made in the backward pass, by the rule of {place(owner)}{_position(at or ())}."
        remedy = remedy_for_slope(owner, [] if at is None else _operands(owner, at))
        return Origin(owner, at or (), "backward", f"{text} {remedy}{source_line(owner)}")
    if node.inputs:
        remedy = remedy_for_value(node, _operands(node, index), _at(spot))
        text = (
            f"{value} was first made by {place(node)}{_position(index)}: {_expression(node, index)} = {value}. {remedy}"
        )
    elif node.op is not None:
        text = (
            f"{value} came from {place(node)}{_position(index)}, whose operands were not recorded. "
            "Check the data that goes into it, or run the code inside `with tn.debug():`."
        )
    else:
        kind = "a Value" if node.requires_grad else "an input or constant"
        name = f"{kind} of shape {node.value.shape}" if node.label is None else f"'{node.label}'"
        remedy = "If an update put it there, lower the learning rate or clip the gradients."
        remedy = remedy if node.requires_grad else "Remove or fill in such numbers, for example with np.nan_to_num."
        text = f"{value} was already in {name}{_position(index)}. {remedy}"
    return Origin(node, index, "forward", text + source_line(node) + sequel)


class _Witness(Marks):
    """Notes, for each node, who passed it a gradient that is not finite."""

    def __init__(self) -> None:
        super().__init__(Node.computed)
        self.senders: dict[Node, list[tuple[Node, Array]]] = defaultdict(list)

    def contribution(self, node: Any, position: int, upstream: Array, entry: Any, gradients: dict[Node, Any]) -> Array:
        contribution = super().contribution(node, position, upstream, entry, gradients)
        if not np.isfinite(as_one_array(contribution)).all():
            self.senders[node.inputs[position]].append((node, contribution))
        return contribution


@np.errstate(all="ignore")
def backward_origin(root: Node, seed: Array) -> Origin | None:
    """The origin of a non-finite gradient at a leaf, if a backward pass from `root` gives one."""
    nodes, witness = history([root], needs_gradient), _Witness()
    gradients = pull_back(nodes, {root: seed}, Node.computed, witness)
    ends = (node for node in nodes if (node.leaf or not node.inputs) and gradients[node] is not None)
    end = next((node for node in ends if _worst(gradients[node]) is not None), None)
    if end is None:
        return None
    node: Any = end
    while witness.senders[node]:
        node, passed = witness.senders[node][0]
        index: Any = _worst(passed)
        is_elementwise = node.op.family == "elementwise"
        if np.isfinite(gradients[node][index] if is_elementwise else as_one_array(gradients[node])).all():
            return _made_by_rule(node, index, as_one_array(passed)[index], gradients[node])
    text = "The gradient was not finite from the start" if node is root else "Finite gradients overflowed in their sum"
    return Origin(node, _worst(gradients[node]) or (), "backward", f"{text}. Scale the loss down, or use float64.")


def _made_by_rule(node: Any, index: Index, passed: float, upstream: Array) -> Origin:
    """The rule was handed a finite gradient. Either it met a non-finite value, or it is the origin itself."""
    if node.op.family == "elementwise":
        spot = _bad_operand(node, index) or (None if np.isfinite(_at((node, index))) else (node, index))
    else:
        spot = next(((n, at) for n in (*node.inputs, node) if (at := _worst(n.computed())) is not None), None)
    if spot is not None:
        origin = _traced(spot)
        text = f"{origin}\nThe result hides it, but it spoils the gradient in the rule of {place(node)}."
        return Origin(origin.node, origin.index, "forward", text)
    if is_scan(node) and (inside := backward_origin(root := unrolled(node)[0], np.ones(root.value.shape))):
        return replace(inside, loop=node, message=f"{inside}\nThat is inside {place(node)}.{source_line(node)}")
    given = f" turned the gradient {number(upstream[index])} into" if _operands(node, index) else " passed back"
    text = (
        f"{number(passed)} was first made in the backward pass, by {place(node)}{_position(index)}: the slope of "
        f"{_expression(node, index)}{given} {number(passed)}. {remedy_for_slope(node, _operands(node, index))}"
    )
    return Origin(node, index, "backward", text + source_line(node))
