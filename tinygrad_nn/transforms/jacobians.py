"""Whole Jacobians and Hessians: one sweep for each row or for each column, whichever are fewer, done as a batch."""

from __future__ import annotations

import functools
import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.cones import Cone
from tinygrad_nn.transforms.batcher import Batcher
from tinygrad_nn.transforms.boundary import Function, as_value, named_after
from tinygrad_nn.transforms.calls import ArgNums, Call
from tinygrad_nn.transforms.deferring import Derivative, Spec
from tinygrad_nn.transforms.forward import push
from tinygrad_nn.transforms.pickling import picklable
from tinygrad_nn.transforms.tape import Kept, Read, Seeds, Sweep, Tape, derivative_dtype, zeros_like
from tinygrad_nn.transforms.trees import unflatten

ELEMENTS_AT_ONCE = 2**24  # how many numbers a batch of sweeps may hold
ELEMENTS_PER_NODE = 2**18  # a larger batch no longer fits the processor's cache, and is slower


@picklable
def jacobian(fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """The derivative of every element of the result by every element of the argument `argnums`.

    Its shape is the result's followed by the argument's. With `has_aux`, the new function returns `jacobian, aux`.
    By a complex argument, each row of a real result is a gradient. A complex result then has a Jacobian only if
    the function is `holomorphic`.

    >>> tn.jacobian(lambda p: p[0] * np.array([1.0, 2.0, 3.0]) + p[1])(np.zeros(2))
    array([[1., 1.],
           [2., 1.],
           [3., 1.]])
    """

    @named_after(fun, "jacobian")
    def jacobian_of(*args: Any, **kwargs: Any) -> Any:
        call = Call(fun, args, kwargs, argnums, has_aux)
        _check_complex(call.tape, holomorphic)
        count = len(call.tape.outputs)
        leaves, *aux = call.finish(call.derive(BLOCKS))
        remaining = iter(leaves)
        result = unflatten(call.output_structure, [unflatten(call.input_structure, remaining) for _ in range(count)])
        return (result, *aux) if has_aux else result

    return jacobian_of


@picklable
def hessian(fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """The second derivatives: the Jacobian of the Jacobian.

    >>> tn.hessian(lambda x: x[0] ** 2 * x[1])(np.array([3.0, 2.0]))
    array([[4., 6.],
           [6., 0.]])
    """
    return named_after(fun, "hessian")(
        jacobian(jacobian(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
    )


def _are_complex(nodes: list[Node]) -> list[bool]:
    return [node.value.dtype.kind == "c" for node in nodes]


def _check_complex(tape: Tape, holomorphic: bool) -> None:
    inputs, outputs = _are_complex(tape.inputs), _are_complex(tape.outputs)
    if holomorphic and not all(inputs + outputs):
        raise TypeError("holomorphic=True is for complex arguments and results only. Leave it out, or add 0j.")
    if any(inputs) and any(outputs) and not holomorphic:
        raise TypeError(
            "A complex result has one derivative by a complex argument only if the function is holomorphic, that is, "
            "free of abs, conj, .real and .imag. If it is, pass holomorphic=True. Otherwise make the real and "
            "imaginary parts two arguments, or use tn.jvp, tn.vjp or tn.hvp."
        )


def _blocks(tape: Tape, _: Seeds) -> list[Array]:
    """For each output in turn, its derivative by each input."""
    if any(_are_complex(tape.outputs)):  # a sweep starts from a real 1, so it must start at the other end
        return _by_columns(tape)
    if any(_are_complex(tape.inputs)):
        return _by_rows(tape)
    if _size(tape.inputs) == _size(tape.outputs) and any(isinstance(node.op, Cone) for node in tape.nodes):
        return _by_rows(tape)  # only these can be differentiated again at the tip of a cone
    return _by_columns(tape) if _size(tape.inputs) <= _size(tape.outputs) > 1 else _by_rows(tape)


BLOCKS = Derivative(
    _blocks, lambda tape: [_block_spec(output, node) for output in tape.outputs for node in tape.inputs]
)


def _by_rows(tape: Tape) -> list[Array]:
    stacks = _sweep_each_element(tape, tape.pull, tape.outputs, tape.inputs)
    return [
        _as_block(stack[rows], output, node)
        for output, rows in zip(tape.outputs, _spans(tape.outputs), strict=True)
        for node, stack in zip(tape.inputs, stacks, strict=True)
    ]


def _by_columns(tape: Tape) -> list[Array]:
    stacks = _sweep_each_element(tape, functools.partial(push, tape), tape.inputs, tape.outputs)
    return [
        _as_block(stack[columns].transpose((*range(1, stack.ndim), 0)), output, node)
        for output, stack in zip(tape.outputs, stacks, strict=True)
        for node, columns in zip(tape.inputs, _spans(tape.inputs), strict=True)
    ]


def _block_spec(output: Node, node: Node) -> Spec:
    dtype = node.value.dtype
    dtype = np.promote_types(dtype, output.value.dtype) if output.value.dtype.kind in "fc" else dtype
    return output.value.shape + node.value.shape, dtype


def _as_block(block: Array, output: Node, node: Node) -> Array:
    shape, dtype = _block_spec(output, node)
    return (block if block.dtype == dtype else block.astype(dtype)).reshape(shape)


def _sweep_each_element(tape: Tape, sweep: Sweep, starts: list[Node], ends: list[Node]) -> list[Array]:
    """For each of `ends`, a stack of what the sweep brings to it from each single element of `starts`."""
    count = _size(starts)
    if count == 0:
        return [np.zeros((0, *node.value.shape)) for node in ends]
    if count == 1:
        return [end[None] for end in tape.run(sweep, [zeros_like(node) + 1 for node in starts])]
    budget = ELEMENTS_AT_ONCE
    if thread.mode.interpreter is None:  # compiled sweeps are fused, and each chunk adds to the code
        budget = min(budget, ELEMENTS_PER_NODE * (len(tape.nodes) + 1))
    step = max(1, budget // (_size(tape.nodes) + count))
    chunks = [
        tape.run(functools.partial(_sweep_batch, sweep, starts, range(count)[first : first + step]), ())
        for first in range(0, count, step)
    ]
    return chunks[0] if len(chunks) == 1 else [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def _sweep_batch(
    sweep: Sweep, starts: list[Node], elements: range, read: Read, _: Seeds, kept: Kept | None
) -> list[Array]:
    """One sweep from each of `elements`. All other elements count as dropped, so their slopes may be infinite."""
    batcher = Batcher(len(elements))
    places: Array = np.arange(elements.start, elements.stop)[:, None]
    if read is not Node.computed:
        places = as_value(places)  # so that compiled code works the seeds out, and does not have to store them
    masks = [
        (places == np.arange(span.start, span.stop)).reshape(len(elements), *x.value.shape)
        for x, span in zip(starts, _spans(starts), strict=True)
    ]
    seeds = [batcher.example(mask.astype(derivative_dtype(x))) for x, mask in zip(starts, masks, strict=True)]
    ends = batcher.call(sweep, read, seeds, None if kept is None else list(map(batcher.example, masks)))
    stacks = [batcher.whole(as_value(end).node) for end in ends]
    return [stack.node.computed() for stack in stacks] if read is Node.computed else stacks


def _size(nodes: list[Node]) -> int:
    return sum([math.prod(node.value.shape) for node in nodes if not (node.op and node.op.has_several)])


def _spans(nodes: list[Node]) -> list[slice]:
    """Where the elements of each node lie when all are laid end to end."""
    return [slice(*span) for span in pairwise(accumulate([math.prod(x.value.shape) for x in nodes], initial=0))]
