"""Which op is to blame: each recorded node's rule is compared, alone, with differences of its own kernel."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.checks import differences
from tinygrad_nn.checks.comparison import WORK_BUDGET, Comparison, backward_passes, weights_for
from tinygrad_nn.checks.reals import PARTS, as_reals, from_reals, real_shape, real_size
from tinygrad_nn.checks.subject import joined
from tinygrad_nn.checks.unrolling import is_scan, unrolled
from tinygrad_nn.checks.wording import apart, element, number
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import recording
from tinygrad_nn.engine.node import Leaf, run
from tinygrad_nn.ops import Array, Op

MOST_NODES = 300
MOST_ELEMENTS = 2048


@dataclass
class Audit:
    """The first node whose rule is wrong, with the evidence, and the ops that were met exactly at a kink."""

    culprit: Node | None = None
    evidence: str = ""
    kinked: dict[Op, None] = field(default_factory=dict)


def audit(reached: dict[Node, Array]) -> Audit:
    """Check the nodes that matter to the result. In a large graph, every op gets its turn before any gets another."""
    by_op: dict[Any, list[Any]] = defaultdict(list)
    nodes = [node for node, matters in reached.items() if node.inputs and not node.leaf and matters.any()]
    # A result is checked with its op, and the mark of a cone's tip has no slope to measure.
    nodes = [node for node in nodes if node.op not in (ops.result, ops.off_the_tip)]
    for i in np.random.default_rng(0).permutation(len(nodes)):
        by_op[nodes[i].op].append(nodes[i])
    found = Audit()
    for node in islice(filter(None, chain.from_iterable(zip_longest(*by_op.values()))), MOST_NODES):
        is_real = all(each.value.dtype.kind != "c" for each in (node, *node.inputs))
        check = _check_slopes if node.op.family == "elementwise" and is_real else _check_gradient
        for position, source in enumerate(node.inputs):
            if source.requires_grad and (evidence := check(node, position, reached[node], found)):
                found.culprit, found.evidence = node, evidence
                return (is_scan(node) and _inside_loop(node)) or found
    return found


def _inside_loop(node: Node) -> Audit | None:
    """A loop's rule is made of those of its body, so the fault is likely to be with one of them."""
    root, leaves = unrolled(node)
    found = audit(backward_passes(root, leaves, weights_for(root.value, np.inf)).reached)
    return found if found.culprit else None


def _alone(node: Any, operands: list[Array], position: int) -> tuple[Node, Node]:
    """A graph of this one op, and its leaf for the operand at `position`."""
    inputs = [Node(operand) for operand in operands]
    inputs[position] = leaf = Node(operands[position], True, leaf=Leaf())
    return Node(run(node.op, operands, node.params), True, node.op, tuple(inputs), node.params), leaf


def _rerun(node: Any, operands: list[Array], position: int, operand: Array) -> Array:
    """The node's op, with another operand at `position`."""
    if node.op is ops.assign:  # an edit of .data is meant to pass the gradient on as if nothing had changed
        return operand
    return run(node.op, [*operands[:position], operand, *operands[position + 1 :]], node.params)


def _check_slopes(node: Any, position: int, matters: Array, found: Audit) -> str:
    """An elementwise op has one slope for each element, so all can be measured at once."""
    operands = [np.broadcast_to(source.computed(), node.value.shape)[matters] for source in node.inputs]
    if operands[0].size > MOST_ELEMENTS:
        evenly = np.argsort(operands[position])[np.linspace(0, operands[0].size - 1, MOST_ELEMENTS, dtype=int)]
        operands = [operand[evenly] for operand in operands]
    (root, leaf), x = _alone(node, operands, position), operands[position]
    claimed = backward_passes(root, [leaf], np.ones((1, x.size))).gradients[0]
    result = _rerun(node, operands, position, x)
    noise = np.finfo(result.dtype).eps * (abs(result) + abs(claimed * x))

    def change(step: Array) -> Array:
        try:
            return _rerun(node, operands, position, x + step) - result
        except (ValueError, ArithmeticError):  # the step has left the kernel's domain
            return np.full(x.shape, np.nan)

    verdict = differences.judge(change, claimed, differences.magnitudes(x), noise)
    if verdict.is_kink.any():
        found.kinked[node.op] = None
    left, right = verdict.left, verdict.right
    is_outside = ((claimed - left.slope) * (claimed - right.slope) > 0) & ~left.allows(claimed) & ~right.allows(claimed)
    is_undefined = ~np.isfinite(claimed) & verdict.best.confirms(verdict.best.slope) & ~verdict.is_kink
    is_faulty = verdict.is_wrong | is_undefined | (verdict.is_kink & is_outside)
    if not is_faulty.any():
        return ""
    i = is_faulty.argmax()
    at = f"{node.op}({', '.join(number(operand[i]) for operand in operands)})"
    which = f" in operand {position}" if len(operands) > 1 else ""
    given, true = apart(claimed[i], verdict.best.slope[i])
    if verdict.is_kink[i]:
        true = f"{number(left.slope[i])} on the left and {number(right.slope[i])} on the right"
    return f"at {at} it gives the slope {given}{which}, but the op's own values have the slope {true}"


def _check_gradient(node: Any, position: int, matters: Array, found: Audit) -> str:
    operands = [source.computed() for source in node.inputs]
    (root, leaf), x = _alone(node, operands, position), operands[position]
    used = np.flatnonzero(matters).tolist() if node.op.has_several else None

    def flat(whole: Array) -> Array:
        return joined(whole) if used is None else joined(*[ops.result(whole, index=index) for index in used])

    with recording(True):
        root = flat(Value.of(root)).node
    result, work = root.value, WORK_BUDGET / 8
    if not x.size:
        return ""
    weights = weights_for(result, work)
    gradients, noise, _ = backward_passes(root, [leaf], weights)

    def function(point: Array) -> Array:
        return flat(_rerun(node, operands, position, from_reals(point, x)[()]))

    comparison = Comparison(function, np.ravel(as_reals(x)), result, weights, gradients, noise)
    for trial in comparison.trials(np.array([real_size(x)]), work):
        if trial.is_wrong:
            positions, claimed, verdict = comparison.narrowed(trial)
            assert verdict is not None
            row = verdict.is_wrong.argmax()
            given, true = apart(claimed[row], verdict.best.slope[row])
            index = np.unravel_index(positions[0], real_shape(x)) if len(positions) == 1 else ()
            where = element(f"operand {position}", index[: x.ndim]) + "".join(PARTS[i] for i in index[x.ndim :])
            return f"checked alone, it passes {given} back to {where}, but the op's own values call for {true}"
        if trial.verdict is not None and trial.verdict.is_kink.any():
            found.kinked[node.op] = None
    return ""
