"""One graph for any batch size, from the graphs for a few.

A program's shapes are fixed, and Python may have computed anything from them. But the graphs for different sizes
normally have the same nodes, and differ only in constants: lengths, counts, and arrays such as `np.arange(len(x))`.
Each of those is replaced by a formula of the batch size. It is fitted to two of the graphs, and must hold in all.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto

from tinygrad_nn.compiler.ir.program import Program, in_order
from tinygrad_nn.export.graph import Graph
from tinygrad_nn.export.nodes import Nodes, Tensor
from tinygrad_nn.export.signature import Input
from tinygrad_nn.export.tracing import Trace
from tinygrad_nn.ops import Array

REMEDY = (
    "If the batch is not on axis 0, say where with batch_axis=. To keep the example's shapes, pass batch_axis=None."
)


def trial_size(program: Program, least: int) -> int:
    """The next batch size that no other length in the program could be mistaken for."""
    lengths = {length for term in in_order(program.outputs) if not term.has_several for length in term.shape if length}
    return next(size for size in count(least) if all(length % size for length in lengths))


def for_any_size(graphs: Sequence[Graph], sizes: Sequence[Any], inputs: list[Input]) -> Nodes:
    """`graphs` were traced with batches of these `sizes`, which are None if no input has a batch axis."""
    first, whole = graphs[0], Nodes("/batch/")
    for graph in graphs[1:]:
        if graph.nodes != first.nodes:
            node = next((a for a, b in zip(first.nodes, graph.nodes, strict=False) if a != b), first.nodes[-1])
            raise _refusal("it runs other ops", first.origins.get(node.input[0], "."), sizes)
    shapes = {node.input[1] for node in _all_nodes(first.nodes) if node.op_type == "Reshape" and not node.attribute}
    formulas = None
    for name, array in first.constants.items():
        arrays = [graph.constants[name] for graph in graphs]
        if all(_is_same(array, other) for other in arrays[1:]):
            whole.constants[name] = array
        elif name in shapes and (varies := np.ptp(arrays, axis=0) > 0).sum() == 1:
            whole.constants[name] = np.where(varies, -1, array)
        else:
            formulas = formulas or (sizes[0] and _Formulas(whole, sizes, inputs))
            if not formulas or (tensor := formulas.of(arrays)) is None:
                raise _refusal("it uses other numbers", first.origins.get(name, "."), sizes)
            whole.rename(tensor.astype(array.dtype), name)
    whole.nodes += first.nodes
    return whole


def check_route(found: Trace, usual: Trace, size: int) -> None:
    """Refuse a model whose Python takes another branch for a batch of this size."""
    for one, other in (found.route, usual.route), (usual.route, found.route):
        if line := next((line for place, line in one.items() if place not in other), None):
            raise TypeError(
                f"The model can't be exported, because it runs other ops for a batch of {size}{line}\n"
                "Compute the same for every size, or pass batch_axis=None to keep the example's shapes."
            )


def check_numbers(graphs: Sequence[Graph], sizes: Sequence[int], inputs: list[Input]) -> None:
    """Refuse a model whose floats at the first size break the rule that they follow at the others.

    At a size such as 1, NumPy's own rules give other nodes and indices, as `squeeze` does. Those are not compared.
    """
    order = np.argsort(sizes)  # a formula is fitted to the smallest and the largest
    first, formulas = graphs[0], _Formulas(Nodes(), sorted(sizes), inputs)
    for name, array in first.constants.items() if first.nodes == graphs[1].nodes else ():
        arrays = [graph.constants[name] for graph in graphs]
        is_varied = array.dtype.kind == "f" and array.size and not _is_same(array, arrays[1])
        if is_varied and formulas.of([arrays[at] for at in order]) is None:
            raise _refusal("it uses other numbers", first.origins.get(name, "."), sizes)


def _refusal(fault: str, line: str, sizes: Sequence[Any]) -> TypeError:
    when, remedy = ("for another batch size, or on each call", f" {REMEDY}") if sizes[0] else ("on each call", "")
    return TypeError(
        f"The model can't be exported, because {fault} {when}{line}\n"
        f"Pass random numbers and whatever else changes as inputs.{remedy}"
    )


def _all_nodes(nodes: Any) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g.node)


def _is_same(a: Array, b: Array) -> bool:
    return a is b or np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True)


class _Formulas:
    """Nodes that compute a constant from the batch size. Each method gives None if no formula fits."""

    def __init__(self, nodes: Nodes, sizes: Sequence[int], inputs: list[Input]) -> None:
        source = next(each for each in inputs if each.batch_axis is not None)
        shape = Tensor(nodes, source.name, source.dtype).then("Shape", dtype=np.int64)
        self.nodes, self.sizes, self.size = nodes, sizes, shape.then("Gather", source.batch_axis)

    def of(self, arrays: list[Array]) -> Tensor | None:
        if len({array.shape for array in arrays}) > 1:
            return self._rows(arrays)
        if (line := self._line(arrays)) is not None or arrays[0].dtype.kind != "f":
            return line
        for power in (-1, 2, -2):  # such as 1 / n, and the root of n
            with np.errstate(all="ignore"):
                line = self._line([array**power for array in arrays])
            if line is not None and (power == -1 or all((array > 0).all() for array in arrays)):
                return line.then("Pow", line.like(1 / power))
        return None

    def _line(self, arrays: list[Array]) -> Tensor | None:
        """`slope * size + offset`. Floats are fitted to the first and last size, which loses the fewest digits."""
        is_float, sizes = arrays[0].dtype.kind == "f", self.sizes
        wide = [np.asarray(array, np.float64 if is_float else np.int64) for array in arrays]
        rise, run = wide[-1] - wide[0], (sizes[-1] - sizes[0]) or 1
        slope = rise / run if is_float else rise // run
        offset, tolerance = wide[0] - slope * sizes[0], 8 * np.finfo(arrays[0].dtype).eps if is_float else 0
        if not all(np.allclose(slope * n + offset, array, tolerance, 0) for n, array in zip(sizes, wide, strict=True)):
            return None
        return self.size.astype(slope.dtype) * slope + offset

    def _rows(self, arrays: list[Array]) -> Tensor | None:
        """An array that is longer for a larger batch: one that repeats itself, or counts up along one axis."""
        if len({array.ndim for array in arrays}) > 1 or not all(array.size for array in arrays):
            return None
        shapes = [np.array(array.shape) for array in arrays]
        axes = np.flatnonzero(np.ptp(shapes, axis=0))
        corner = tuple(slice(1 if axis in axes else None) for axis in range(arrays[0].ndim))
        starts = [array[corner] for array in arrays]
        start = self.nodes.constant(starts[0]) if all(_is_same(starts[0], s) for s in starts) else self.of(starts)
        if start is None or (shape := self._line(shapes)) is None:
            return None
        if all(_is_same(array, np.broadcast_to(array[corner], array.shape)) for array in arrays):
            return start.then("Expand", shape)
        if len(axes) > 1 or arrays[0].dtype == bool:
            return None
        axis, start = int(axes[0]), start.widened()
        steps = [np.diff(array.astype(start.dtype), axis=axis) for array in arrays]
        step = steps[-1][corner]
        if not all((each == step).all() for each in steps):
            return None
        counts = self.nodes.add("Range", 0, shape.then("Gather", axis), 1).astype(start.dtype)
        return counts.reshape([-1 if i == axis else 1 for i in range(step.ndim)]) * step + start
