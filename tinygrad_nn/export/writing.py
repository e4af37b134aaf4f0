"""From a model to its file."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from tinygrad_nn.export.batching import REMEDY, check_numbers, check_route, for_any_size, trial_size
from tinygrad_nn.export.graph import Graph
from tinygrad_nn.export.nodes import IR_VERSION, OPSET, onnx_type
from tinygrad_nn.export.signature import Signature
from tinygrad_nn.export.tracing import Trace, trace
from tinygrad_nn.nn.module import unwrapped
from tinygrad_nn.training.files import replacing

MOST_BYTES = 2_000_000_000  # of constants. A protocol buffer holds 2 GiB in all
LARGE_BATCH = 1000  # the largest trial
TRIAL_BYTES = 2**27  # the most that constants which grow with the batch may take in that trial


def write(model: Callable[..., Any], example: Any, path: str | os.PathLike[str], batch_axis: Any) -> None:
    if not callable(model) or not isinstance(path, str | os.PathLike):
        raise TypeError("The order is tn.export(model, example, path): a module or function, its input, and the file.")
    model = unwrapped(model)
    proto = _model(model, Signature(model, example, batch_axis))
    if columns := {str(key): names for key, names in getattr(model, "_columns", ()) if key is not None}:
        helper.set_model_props(proto, {"columns": json.dumps(columns)})
    with replacing(Path(path)) as draft:
        draft.write_bytes(proto.SerializeToString())


def _model(model: Callable[..., Any], signature: Signature) -> onnx.ModelProto:
    inputs, first = signature.inputs, trace(model, signature, signature.batch_size)
    taken = {each.name for each in inputs}
    names = [f"{name}_output" if name in taken else name for name in first.output_names]
    if Graph(first, inputs, names).nbytes > MOST_BYTES:
        raise ValueError("The model's weights are over the 2 GB that an ONNX file holds. Export it in parts.")
    sizes: list[Any] = [None, None]  # with no batch axis, a second trace still shows whether each call does the same
    if signature.batch_size is not None:
        sizes = [small := trial_size(first.program, 3), trial_size(first.program, small + 1)]
    usual, other = [_trial(model, signature, size, first) for size in sizes]
    graphs = [Graph(usual, inputs, names), Graph(other, inputs, names)]
    if signature.batch_size is not None:
        growth = max(graphs[1].nbytes - graphs[0].nbytes, 1)
        sizes.append(trial_size(first.program, sizes[1] + 1 + min(LARGE_BATCH, TRIAL_BYTES // growth)))
        graphs.append(Graph(_trial(model, signature, sizes[2], first), inputs, names))
    whole = for_any_size(graphs, sizes, inputs)
    for size, found in _special_trials(model, signature, first, _largest_trial(graphs, sizes)):
        check_route(found, usual, size)
        if found.output_names == first.output_names:
            check_numbers([Graph(found, inputs, names), *graphs], [size, *sizes], inputs)
    outputs = []
    for name, *terms in zip(names, *[graph.outputs for graph in graphs], strict=True):
        axes = [list(lengths) for lengths in zip(*[term.shape for term in terms], strict=True)]
        shape = ["batch" if lengths == sizes else lengths[0] if len(set(lengths)) == 1 else None for lengths in axes]
        outputs.append(helper.make_tensor_value_info(name, onnx_type(terms[0].dtype), shape))
    declared = [helper.make_tensor_value_info(x.name, onnx_type(x.dtype), x.shape_for("batch")) for x in inputs]
    graph = helper.make_graph(whole.nodes, getattr(model, "__name__", type(model).__name__), declared, outputs)
    opsets = [helper.make_opsetid("", OPSET)]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="tinygrad_nn")
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in whole.constants.items())
    return proto


def _largest_trial(graphs: list[Graph], sizes: list[Any]) -> float:
    """The batch size at which constants would take TRIAL_BYTES, even if they grow as its square."""
    return (sizes[-1] or 0) * (TRIAL_BYTES / max(graphs[-1].nbytes - graphs[0].nbytes, 1)) ** 0.5


def _special_trials(
    model: Callable[..., Any], signature: Signature, first: Trace, largest: float
) -> Iterator[tuple[int, Trace]]:
    """The batch sizes that Python is likeliest to single out, and their traces. The model may refuse so few rows."""
    named = {size for number in first.thresholds for size in (number, number + 1) if 0 < size <= largest}
    for size in sorted({1, 2, signature.batch_size, *named}) if signature.batch_size else ():
        with contextlib.suppress(ValueError, IndexError, AssertionError, ZeroDivisionError):
            yield size, first if size == signature.batch_size else trace(model, signature, size)


def _trial(model: Callable[..., Any], signature: Signature, size: int | None, first: Trace) -> Trace:
    try:
        found = trace(model, signature, size)
    except (ValueError, IndexError, AssertionError) as error:
        raise ValueError(f"The model takes the example, but not a batch of {size}: {error}\n{REMEDY}") from error
    if found.output_names != first.output_names:
        raise ValueError(f"The model has other outputs for a batch of {size} than for the example. {REMEDY}")
    return found
