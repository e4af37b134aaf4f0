"""`vmap`: run a function that is written for one example on a whole batch at once. A `Batcher` does the work."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import thread, transforming
from tinygrad_nn.transforms.batcher import Batcher
from tinygrad_nn.transforms.boundary import Function, Results, as_value, holds_value, named_after, result_node
from tinygrad_nn.transforms.pickling import picklable
from tinygrad_nn.transforms.tables import noting_names
from tinygrad_nn.transforms.trees import Structure, flatten, spread, unflatten


@picklable
def vmap(fun: Function, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None) -> Function:
    """A function that maps `fun` over an axis of its arguments, with no Python loop.

    `in_axes` is that axis, or None for an argument that all examples share, or a tuple with an entry for each
    argument. `out_axes` says where the batch goes in the results. Keyword arguments are mapped over axis 0.

    >>> tn.vmap(tn.grad(lambda w, x: (w * x) ** 2), in_axes=(None, 0))(0.5, np.array([1.0, 2.0]))
    array([1., 4.])
    """

    def batched_results(args: Any, kwargs: Any) -> tuple[Results, Structure]:
        leaves, structure = flatten((args, kwargs))
        axes = spread(structure, (in_axes, 0), "in_axes")
        batches = {i: _axis_first(leaves[i], axis) for i, axis in enumerate(axes) if axis is not None}
        batcher = Batcher(_batch_size(list(batches.values()), axis_size), is_vmap=True)
        operands = [batcher.example(batches[i]) if i in batches else _shared(leaf) for i, leaf in enumerate(leaves)]
        each_args, each_kwargs = unflatten(structure, operands)
        with transforming():
            outputs, structure = flatten(
                batcher.call(noting_names(fun, [leaves[i] for i in batches]), *each_args, **each_kwargs)
            )
        nodes = batcher.call(lambda: list(map(result_node, outputs)))  # a view that was written to is taken afresh
        placed = zip(nodes, spread(structure, out_axes, "out_axes"), strict=True)
        results = [_placed(batcher, node, axis) for node, axis in placed]
        are_values = holds_value(leaves) or (thread.mode.recording and any(each.requires_grad for each in results))
        return Results(results, are_values), structure

    @named_after(fun, "vmap")
    def mapped(*args: Any, **kwargs: Any) -> Any:
        results, structure = batched_results(args, kwargs)  # whose other arrays are let go before these are released
        return unflatten(structure, results.release())

    return mapped


def _shared(leaf: Any) -> Any:
    """An argument that is not mapped. An array becomes a constant, so that an example can index it."""
    return as_value(leaf) if type(leaf) is np.ndarray and leaf.ndim and leaf.dtype.kind in "fciub" else leaf


def _axis_first(leaf: Any, axis: Any) -> Value:
    batch = as_value(leaf)
    if not _is_axis(axis, batch):
        raise ValueError(
            f"tn.vmap can't map over axis {axis!r} of an argument of shape {batch.shape}. Give in_axes=None for an "
            "argument that all examples share. A list counts as a container of arguments: np.array makes it a batch."
        )
    return _moved(batch, int(axis), 0)


def _batch_size(batches: list[Value], axis_size: int | None) -> int:
    sizes = [len(batch) for batch in batches] + ([] if axis_size is None else [axis_size])
    if not sizes:
        raise ValueError("tn.vmap has nothing to map over. Give one argument an axis in in_axes, or pass axis_size.")
    if len(set(sizes)) > 1:
        raise ValueError(
            f"tn.vmap needs mapped axes of one length, but they have lengths {sizes}. "
            "Give in_axes=None for an argument that all examples share."
        )
    return sizes[0]


def _placed(batcher: Batcher, node: Node, axis: Any) -> Value:
    if axis is None:
        if batcher.owns(node):
            raise ValueError("out_axes is None for a result that differs between examples. Give it an axis.")
        return Value.of(node)
    batch = batcher.whole(node)
    if not _is_axis(axis, batch):
        raise ValueError(f"out_axes={axis!r} is no axis of a batch of results, each of shape {node.value.shape}.")
    return _moved(batch, 0, int(axis))


def _is_axis(axis: Any, batch: Value) -> bool:
    return isinstance(axis, numbers.Integral) and -batch.ndim <= int(axis) < batch.ndim


def _moved(batch: Any, source: int, destination: int) -> Any:
    return batch if source == destination else np.moveaxis(batch, source, destination)
