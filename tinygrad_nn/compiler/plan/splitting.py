"""Cut a scan into parts along its batch, when no row of the batch depends on another.

One step of a small recurrent layer is too short to share among threads. Each part instead runs all the steps alone.
"""

from __future__ import annotations

from dataclasses import replace

from tinygrad_nn.compiler.plan.graph import Graph, Node, Scan
from tinygrad_nn.compiler.plan.indexing import Index, row

LEAST_ELEMENTS = 50_000  # of the carries, over all the steps
MOST_WEIGHTS = 1 << 17  # every part reads all the weights, so they must stay in a core's cache


class _Entangled(Exception):
    """Rows of the batch meet."""


def split_batch(graph: Graph, scan: Scan) -> Scan:
    """The scan of one part, with `scope.parts` set; or else `scan` itself."""
    if not scan.carries or len(scan.carries[0].shape) < 2:
        return scan
    batch = scan.carries[0].shape[0]
    parts = next((n for n in (8, 4) if batch % (16 * n) == 0), 2 if batch % 2 == 0 and batch >= 8 else 1)
    if parts == 1 or scan.scope.length * sum(carry.size for carry in scan.carries) < LEAST_ELEMENTS:
        return scan
    nodes = [node for node in graph.live([*scan.carries, *scan.updates, *scan.outputs]) if node.scope is scan.scope]
    factors = {arg.base for node in nodes if node.kind == "contract" for arg in node.args}
    if sum(factor.size for factor in factors if not factor.scope) > MOST_WEIGHTS:
        return scan
    shrinker = _Shrinker(graph, batch, batch // parts)
    try:
        for node in nodes:
            shrinker.add(node)
        carries, updates = (tuple(shrinker.along(x, 0) for x in group) for group in (scan.carries, scan.updates))
        outputs = tuple(shrinker.along(output, 0) for output in scan.outputs)
    except _Entangled:
        return scan
    scan.scope.parts = parts
    return Scan(scan.scope, carries, updates, outputs)


class _Shrinker:
    """Follows the batch axis through a scan's body, and makes each node again with that axis shorter."""

    def __init__(self, graph: Graph, batch: int, share: int) -> None:
        self.graph, self.batch, self.share = graph, batch, share
        self.shrunk: dict[Node, tuple[Node, int]] = {}

    def _shape(self, node: Node, axis: int) -> tuple[int, ...]:
        if node.shape[axis : axis + 1] != (self.batch,):
            raise _Entangled
        return (*node.shape[:axis], self.share, *node.shape[axis + 1 :])

    def along(self, node: Node, axis: int) -> Node:
        """The shorter `node`, whose batch must lie along `axis`."""
        if node in self.shrunk and self.shrunk[node][1] == axis:
            return self.shrunk[node][0]
        shape = self._shape(node, axis)
        if node.scope or node.varies(axis):
            raise _Entangled
        return self.graph.view(node.base, shape, node.index)

    def _axis_of(self, args: tuple[Node, ...]) -> int:
        return next(self.shrunk[arg][1] for arg in args if arg.scope)

    def add(self, node: Node) -> None:
        args, detail = node.args, node.detail
        match node.kind:
            case "carry" | "item":
                axis = 0
            case "view":
                base, axis = self.shrunk[node.base]
                args, axis = (base,), _follower(node.index, axis)
            case "map" | "contract" | "reduce":
                axis = self._axis_of(args)
                args = tuple(self.along(arg, axis) for arg in args)
                if node.kind == "reduce":
                    if axis in detail[1]:
                        raise _Entangled
                    axis -= sum(reduced < axis for reduced in detail[1])
            case "assemble" if not any(write.picks for write in detail):
                write = next(write for write in detail if write.value.scope)
                own = self.shrunk[write.value][1]
                axis = next((at for at, line in enumerate(write.index) if line[own + 1]), 0)
                detail = tuple(replace(w, value=self.along(w.value, _follower(w.index, axis))) for w in detail)
                args = tuple(write.value for write in detail)
            case _:
                raise _Entangled
        self.shrunk[node] = (
            self.graph.fresh(node.kind, self._shape(node, axis), node.dtype, args, detail, node.scope),
            axis,
        )


def _follower(index: Index, axis: int) -> int:
    """The axis of a view that follows `axis` of the array step for step, and moves along no other."""
    rank = len(index[axis]) - 1
    for own in range(rank):
        if index[axis] == row(rank, {own: 1}) and sum(line[own + 1] != 0 for line in index) == 1:
            return own
    raise _Entangled
