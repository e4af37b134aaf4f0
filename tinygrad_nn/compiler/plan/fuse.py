"""Fusion: which nodes are stored in memory, and which of those share a loop.

A node that is not stored is computed inside each loop that reads it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from tinygrad_nn.compiler.plan.graph import Flow, Node
from tinygrad_nn.compiler.plan.operations import cost
from tinygrad_nn.compiler.plan.scheduling import depth_first, free_early

CHEAP_COST, CHEAP_ARRAYS = 8, 2  # up to here, computing a node again beats storing it
MOST_OPS, MOST_ARRAYS = 64, 12  # bound one expression, and with it the time to compile a loop
MOST_COST, MANY_ELEMENTS = 70, 100  # past this cost, a processor cannot overlap the turns of a loop
LARGE_PASS = 1 << 15  # elements, past which a reduction waits for memory
GIVEN = ("input", "number", "constant")


@dataclass
class Expression:
    """What it takes to compute a node from stored ones."""

    ops: int
    cost: float
    reads: dict[Node, bool]  # stored node -> whether only the element at the loop's own position is read


@dataclass
class Fusion:
    """`groups` are in running order. Each is one loop, or a lone node of another kind.

    `shared` are the stored nodes that something outside their own group reads.
    """

    stored: set[Node]
    groups: list[list[Node]]
    shared: set[Node]


def fuse(flow: Flow) -> Fusion:
    """Group the nodes of `flow`."""
    expressions = _choose_stored(flow)
    groups = _group(expressions)
    group_of = {node: group[0] for group in groups for node in group}
    needs = {
        group[0]: list({group_of[read]: None for node in group for read in expressions[node].reads if read in group_of})
        for group in groups
    }
    shared = {node.base for node, _ in flow.outputs}
    for node, expression in expressions.items():
        shared.update(read for read in expression.reads if group_of.get(read) is not group_of.get(node))
    members = {group[0]: group for group in groups}
    order = [members[first] for first in depth_first(flow, group_of, needs)]
    reads = {node: list(expression.reads) for node, expression in expressions.items()}
    return Fusion(set(expressions), free_early(flow, order, reads, shared), shared)


def _inlinable_args(node: Node) -> tuple[Node, ...]:
    if node.kind == "gather":
        return node.args[1:]
    return node.args if node.kind in ("map", "reduce", "assemble") else ()


def _repeats(view: Node) -> bool:
    return view.size > view.base.size or any(size > 1 and not view.varies(a) for a, size in enumerate(view.shape))


def _choose_stored(flow: Flow) -> dict[Node, Expression]:
    """The stored nodes, each after those that it reads."""
    required = {node.base for node, _ in flow.outputs}
    elements_read: Counter[Node] = Counter()
    for node in flow.nodes:
        if node.kind != "view":
            inlinable = set(_inlinable_args(node))
            required.update(arg.base for arg in node.args[: len(node.args) - len(_inlinable_args(node))])
            for arg in inlinable:
                elements_read[arg.base] += arg.size
                if arg.scope is not node.scope or (arg.kind == "view" and _repeats(arg)):
                    required.add(arg.base)
        if node.kind == "assemble" and node.args[0].base.kind != "number" and node.args[0].size == node.size:
            # An array that is patched can stay where it is, once the patches no longer need its old contents.
            required.update(arg.base for arg in node.args[1:] if not node.detail[-1].adds)

    stored: dict[Node, Expression] = {}
    inlined: dict[Node, Expression] = {}
    for node in flow.nodes:
        if node.kind == "view":
            continue
        whole = Expression(1, cost(node.detail if node.kind == "map" else "divide", node.dtype), {})
        for arg in dict.fromkeys(node.args):
            part = inlined.get(arg.base) or Expression(0, 0, {} if arg.base.kind == "number" else {arg.base: True})
            whole.ops += part.ops
            whole.cost += part.cost
            for read, aligned in part.reads.items():
                aligned = aligned and arg.kind != "view" and node.kind in ("map", "reduce")
                whole.reads[read] = aligned and whole.reads.get(read, True)
        arrays = sum(read.size >= node.size for read in whole.reads)
        cheap = whole.cost <= CHEAP_COST and arrays <= CHEAP_ARRAYS
        small = whole.ops <= MOST_OPS and arrays <= MOST_ARRAYS
        wanted_once = elements_read[node] <= node.size + node.size // 8
        if node.kind in ("map", "gather") and node not in required and small and (cheap or wanted_once):
            inlined[node] = whole
        else:
            stored[node] = whole
    for node, expression in stored.items():
        if node.kind == "reduce" and node.shape and _runs_best_alone(stored.get(node.args[0])):
            expression.reads[node.args[0]] = False
    return stored


def _runs_best_alone(expression: Expression | None) -> bool:
    """Dear work on arrays of one shape is one long row, which a reduction along some axis would cut into short ones."""
    if expression is None or expression.cost <= CHEAP_COST:
        return False
    return all(aligned or read.size == 1 for read, aligned in expression.reads.items())


def _fusible(node: Node, expression: Expression) -> Iterator[tuple[Node, bool]]:
    """What `node` reads, and whether each can be computed in the same loop."""
    for read, aligned in expression.reads.items():
        yield read, aligned and read.kind == "map" and read.scope is node.scope


def _passes_of(node: Node, expression: Expression) -> list[Hashable]:
    """One for each large array that a reduction reads. Reductions that have one in common can share a loop."""
    if node.kind != "reduce" or (whole := node.args[0]).size < LARGE_PASS:
        return []
    return [(read, whole.shape, node.detail[1], node.scope) for read in expression.reads if read.size >= whole.size]


def _depths(expressions: dict[Node, Expression]) -> dict[Node, int]:
    """How many loops end before each node's own starts. Nodes of one depth can share a loop without making a cycle."""
    depth: dict[Node, int] = {}
    for node, expression in expressions.items():
        depth[node] = max((depth[read] + (not fusible) for read, fusible in _fusible(node, expression)), default=0)
    latest: dict[Node, tuple[int, bool]] = {}  # the greatest depth allowed, and whether it would be alone there
    siblings = defaultdict(list)
    for node, expression in expressions.items():
        for key in _passes_of(node, expression):
            siblings[key].append(node)
    for node, expression in reversed(expressions.items()):
        if (keys := _passes_of(node, expression)) and node in latest:  # it waits for a pass that it can share
            depth[node] = max(depth[x] for key in keys for x in siblings[key] if depth[x] <= latest[node][0])
        if node in latest and not latest[node][1] and node.shape:
            depth[node] = latest[node][0]  # it waits for a reader that it can join
        for read, fusible in _fusible(node, expression):
            limit = (depth[node] - (not fusible), not fusible)
            latest[read] = min(latest.get(read, limit), limit)
    return depth


def _group(expressions: dict[Node, Expression]) -> list[list[Node]]:
    """Loops, each holding nodes of one depth that read one another element for element. Scalars need only the depth."""
    depth, leader = _depths(expressions), {node: node for node in expressions}

    def find(node: Node) -> Node:
        while leader[node] is not node:
            leader[node] = node = leader[leader[node]]
        return node

    passes: dict[Hashable, Node] = {}
    for node, expression in expressions.items():
        for read, fusible in _fusible(node, expression):
            if fusible and depth[read] == depth[node]:
                leader[find(read)] = node
        for key in _passes_of(node, expression):
            leader[find(passes.setdefault((key, depth[node]), node))] = node

    groups: list[list[Node]] = []
    filling: dict[object, list[Node]] = {}
    totals: dict[object, Expression] = {}
    for node in sorted(expressions, key=lambda node: node.kind == "reduce"):
        if node.kind in GIVEN:
            continue
        key = (depth[node], node.scope) if node.kind == "map" and not node.shape else find(node)
        if key not in filling or not _has_room(filling[key], totals[key], node, expressions[node]):
            filling[key], totals[key] = [], Expression(0, 0, {})
            groups.append(filling[key])
        filling[key].append(node)
        totals[key].ops += expressions[node].ops
        totals[key].cost += expressions[node].cost
    return groups


def _has_room(group: list[Node], total: Expression, node: Node, expression: Expression) -> bool:
    if total.ops > 3 * MOST_OPS or (node.shape and len(group) >= MOST_ARRAYS):
        return False
    if node.size >= MANY_ELEMENTS and total.cost > CHEAP_COST and total.cost + expression.cost > MOST_COST:
        return False
    return group[-1].kind != "reduce" or group[-1].detail[1] == node.detail[1]
