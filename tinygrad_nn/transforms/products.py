"""Derivatives that take one sweep: the gradient, and the products of a Jacobian or a Hessian with a vector."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node
from tinygrad_nn.engine.arrays import own_array
from tinygrad_nn.ops import Array
from tinygrad_nn.ops.numpy_api.arguments import holds_operand
from tinygrad_nn.transforms.boundary import Results, as_value
from tinygrad_nn.transforms.forward import push
from tinygrad_nn.transforms.tape import ArgNums, Function, Tape, zeros_like
from tinygrad_nn.transforms.trees import LEAF, Structure, leaves_like, unflatten


def grad(fun: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """The gradient of a scalar function with respect to the argument `argnums`, or a tuple of them.

    With `has_aux`, `fun` returns `result, aux` and the new function returns `gradient, aux`.

    >>> tn.grad(lambda w: np.sum(w**2))(np.array([1.0, 2.0]))
    array([2., 4.])
    """

    @named_after(fun, "grad")
    def gradient_of(*args: Any, **kwargs: Any) -> Any:
        tape = Tape(fun, args, kwargs, argnums, has_aux)
        leaves, *aux = tape.finish(_gradient(tape))
        gradient = unflatten(tape.input_structure, leaves)
        return (gradient, *aux) if has_aux else gradient

    return gradient_of


def value_and_grad(fun: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function returns `value, gradient`, or `(value, aux), gradient` with `has_aux`.

    >>> tn.value_and_grad(lambda x: x**3)(2.0)
    (8.0, 12.0)
    """

    @named_after(fun, "value_and_grad")
    def value_and_gradient_of(*args: Any, **kwargs: Any) -> Any:
        tape = Tape(fun, args, kwargs, argnums, has_aux)
        leaves, (value,), *aux = tape.finish(_gradient(tape), tape.value())
        return (value, *aux) if has_aux else value, unflatten(tape.input_structure, leaves)

    return value_and_gradient_of


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from a weight for each element of it to a tuple of the primals' gradients.

    >>> y, pull_back = tn.vjp(lambda a, b: a * b, np.array([1.0, 2.0]), 3.0)
    >>> pull_back(np.array([1.0, 10.0]))
    (array([ 3., 30.]), 21.0)
    """
    tape = Tape(fun, primals, {}, range(len(primals)), has_aux)

    def pull_back(cotangent: Any) -> tuple[Any, ...]:
        seeds = _seeds(tape.outputs, tape.output_structure, cotangent, "The cotangent", "result")
        return unflatten(tape.input_structure, tape.results(tape.run(tape.pull, seeds), seeds).release())

    leaves, *aux = copy.copy(tape).finish(tape.value())  # the tape itself is needed again
    return unflatten(tape.output_structure, leaves), pull_back, *aux


def jvp(fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and its derivative in the direction `tangents`. Both arguments are tuples.

    >>> tn.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (6.0, 3.0)
    """
    if not isinstance(primals, tuple | list):
        primals, tangents = (primals,), (tangents,)
    tape = Tape(fun, primals, {}, range(len(primals)), has_aux)
    seeds = _seeds(tape.inputs, tape.input_structure, tangents, "The tangent", "primal")
    derivative = tape.results(tape.run(functools.partial(push, tape), seeds), seeds)
    values, leaves, *aux = tape.finish(tape.value(), derivative)
    return unflatten(tape.output_structure, values), unflatten(tape.output_structure, leaves), *aux


def hvp(fun: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of a scalar function at `primals` times `tangents`, without forming the Hessian.

    Both arguments are tuples. The result is shaped like the only primal, or is a tuple if there are several.

    >>> tn.hvp(lambda x: np.sum(x**3), (np.array([1.0, 2.0]),), (np.array([1.0, 0.5]),))
    array([6., 6.])
    """
    count = len(primals) if isinstance(primals, tuple | list) else 1
    return jvp(grad(fun, 0 if count == 1 else range(count)), primals, tangents)[1]


def named_after(fun: Function, transform: str) -> Function:
    """A decorator that gives a transformed function the name, signature and docstring of the original."""
    if not callable(fun):
        raise TypeError(
            f"tn.{transform} takes a function, but it was given a {type(fun).__name__}. "
            f"Write tn.{transform}(f)(x), not tn.{transform}(f(x))."
        )
    return functools.wraps(fun, updated=())


def _gradient(tape: Tape) -> Results:
    if tape.output_structure is not LEAF:
        kind = "None" if tape.output_structure is None else f"a {tape.output_structure[0].__name__}"
        raise TypeError(
            f"A gradient needs a function that returns one number, but this one returned {kind}. "
            "To return more, use `return loss, aux` with has_aux=True, or take tn.jacobian."
        )
    (output,) = tape.outputs
    if math.prod(output.value.shape) != 1:
        raise TypeError(
            f"A gradient needs a function that returns a scalar, but this one returned shape {output.value.shape}. "
            "Sum the result, or take tn.jacobian."
        )
    return tape.results(tape.run(tape.pull, [zeros_like(output) + 1]))


def _seeds(nodes: list[Node], structure: Structure, tree: Any, name: str, partner: str) -> list[Array]:
    """The user's tangents or cotangents, each in the shape and dtype of its node."""
    seeds = []
    for node, leaf in zip(nodes, leaves_like(structure, tree, name), strict=True):
        seed = as_value(leaf) if holds_operand(leaf) else own_array(leaf)
        if seed.shape != node.value.shape:
            raise ValueError(f"{name} has shape {seed.shape}, but its {partner} has shape {node.value.shape}.")
        dtype = node.value.dtype if node.value.dtype.kind == "f" else np.float64
        seeds.append(seed if seed.dtype == dtype else seed.astype(dtype))
    return seeds
