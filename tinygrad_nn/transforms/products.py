"""Derivatives that take one sweep: the gradient, and the products of a Jacobian or a Hessian with a vector."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

from tinygrad_nn.engine import Node
from tinygrad_nn.engine.arrays import own_array
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.arguments import holds_operand
from tinygrad_nn.transforms.boundary import Function, Results, as_value, named_after
from tinygrad_nn.transforms.calls import ArgNums, Call
from tinygrad_nn.transforms.deferring import Derivative, Spec
from tinygrad_nn.transforms.forward import push
from tinygrad_nn.transforms.pickling import picklable
from tinygrad_nn.transforms.tape import Seeds, Tape, derivative_dtype, zeros_like
from tinygrad_nn.transforms.trees import LEAF, Structure, leaves_like, unflatten


@picklable
def grad(fun: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """The gradient of a scalar function with respect to the argument `argnums`, or a tuple of them.

    With `has_aux`, `fun` returns `result, aux` and the new function returns `gradient, aux`.

    >>> tn.grad(lambda w: np.sum(w**2))(np.array([1.0, 2.0]))
    array([2., 4.])
    """

    @named_after(fun, "grad")
    def gradient_of(*args: Any, **kwargs: Any) -> Any:
        call = Call(fun, args, kwargs, argnums, has_aux)
        leaves, *aux = call.finish(_gradient(call))
        gradient = unflatten(call.input_structure, leaves)
        return (gradient, *aux) if has_aux else gradient

    return gradient_of


@picklable
def value_and_grad(fun: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function returns `value, gradient`, or `(value, aux), gradient` with `has_aux`.

    >>> tn.value_and_grad(lambda x: x**3)(2.0)
    (8.0, 12.0)
    """

    @named_after(fun, "value_and_grad")
    def value_and_gradient_of(*args: Any, **kwargs: Any) -> Any:
        call = Call(fun, args, kwargs, argnums, has_aux)
        leaves, (value,), *aux = call.finish(_gradient(call), call.value())
        return (value, *aux) if has_aux else value, unflatten(call.input_structure, leaves)

    return value_and_gradient_of


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from a weight for each element of it to a tuple of the primals' gradients.

    >>> y, pull_back = tn.vjp(lambda a, b: a * b, np.array([1.0, 2.0]), 3.0)
    >>> pull_back(np.array([1.0, 10.0]))
    (array([ 3., 30.]), 21.0)
    """
    call = Call(fun, primals, {}, range(len(primals)), has_aux)

    def pull_back(cotangent: Any) -> tuple[Any, ...]:
        seeds = _seeds(call.tape.outputs, call.output_structure, cotangent, "The cotangent", "result")
        return unflatten(call.input_structure, call.derive(PULLED, seeds).release())

    leaves, *aux = copy.copy(call).finish(call.value())  # its tape is needed again
    return unflatten(call.output_structure, leaves), pull_back, *aux


def jvp(fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and its derivative in the direction `tangents`. Both arguments are tuples.

    >>> tn.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (6.0, 3.0)
    """
    if not isinstance(primals, tuple | list):
        primals, tangents = (primals,), (tangents,)
    call = Call(fun, primals, {}, range(len(primals)), has_aux)
    seeds = _seeds(call.tape.inputs, call.input_structure, tangents, "The tangent", "primal")
    derivative = call.derive(PUSHED, seeds)
    values, leaves, *aux = call.finish(call.value(), derivative)
    return unflatten(call.output_structure, values), unflatten(call.output_structure, leaves), *aux


def hvp(fun: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of a scalar function at `primals` times `tangents`, without forming the Hessian.

    Both arguments are tuples. The result is shaped like the only primal, or is a tuple if there are several.

    >>> tn.hvp(lambda x: np.sum(x**3), (np.array([1.0, 2.0]),), (np.array([1.0, 0.5]),))
    array([6., 6.])
    """
    count = len(primals) if isinstance(primals, tuple | list) else 1
    return jvp(grad(fun, 0 if count == 1 else range(count)), primals, tangents)[1]


def _pulled(tape: Tape, seeds: Seeds) -> list[Array]:
    """Without seeds, each is 1."""
    return tape.run(tape.pull, seeds or [zeros_like(output) + 1 for output in tape.outputs])


def _pushed(tape: Tape, seeds: Seeds) -> list[Array]:
    return tape.run(functools.partial(push, tape), seeds)


def _specs(nodes: list[Node]) -> list[Spec]:
    return [(node.value.shape, derivative_dtype(node)) for node in nodes]


PULLED = Derivative(_pulled, lambda tape: _specs(tape.inputs))
PUSHED = Derivative(_pushed, lambda tape: _specs(tape.outputs))


def _gradient(call: Call) -> Results:
    if call.output_structure is not LEAF:
        kind = "None" if call.output_structure is None else f"a {call.output_structure[0].__name__}"
        raise TypeError(
            f"A gradient needs a function that returns one number, but this one returned {kind}. "
            "To return more, use `return loss, aux` with has_aux=True, or take tn.jacobian."
        )
    (output,) = call.tape.outputs
    if math.prod(output.value.shape) != 1:
        raise TypeError(
            f"A gradient needs a function that returns a scalar, but this one returned shape {output.value.shape}. "
            "Sum the result, or take tn.jacobian."
        )
    if output.value.dtype.kind == "c":
        raise TypeError("A gradient needs a real result, but this one is complex. Return its .real, or its abs().")
    return call.derive(PULLED)


def _seeds(nodes: list[Node], structure: Structure, tree: Any, name: str, partner: str) -> list[Array]:
    """The user's tangents or cotangents, each in the shape and dtype of its node."""
    seeds = []
    for node, leaf in zip(nodes, leaves_like(structure, tree, name), strict=True):
        seed = as_value(leaf) if holds_operand(leaf) else own_array(leaf)
        if seed.shape != node.value.shape:
            raise ValueError(f"{name} has shape {seed.shape}, but its {partner} has shape {node.value.shape}.")
        dtype = derivative_dtype(node)
        seeds.append(seed if seed.dtype == dtype else seed.astype(dtype))
    return seeds
