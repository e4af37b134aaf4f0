"""`einsum`: take diagonals, sum what only one operand has, and then contract the operands two at a time."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import combinations
from string import ascii_letters
from typing import Any

import numpy as np

from tinygrad_nn.ops import contractions
from tinygrad_nn.ops.families import composite
from tinygrad_nn.ops.numpy_api.arguments import as_operands
from tinygrad_nn.ops.op import Array, Shape, implements

_LETTERS = sorted(ascii_letters)  # NumPy's numbering of the labels
Term = tuple[Array, Shape]  # an operand, and a number for each of its axes


@implements(np.einsum)
def _einsum(*arguments: Any, optimize: Any = False, dtype: Any = None) -> Array:
    """The order of the products is always chosen for speed, so `optimize` has nothing to add."""
    if isinstance(arguments[0], str):
        subscripts, operands = arguments[0], arguments[1:]
    else:
        subscripts, operands = ",".join(map(_spelled, arguments[1::2])), arguments[:-1:2]
        subscripts += f"->{_spelled(arguments[-1])}" if len(arguments) % 2 else ""
    arrays = as_operands(*operands)
    if len(arrays) > 1 or dtype is not None:
        dtype = np.result_type(*[x.dtype for x in arrays]) if dtype is None else dtype
        return einsum(*[x if x.dtype == dtype else x.astype(dtype) for x in arrays], subscripts=subscripts)
    return einsum.kernel(*arrays, subscripts=subscripts)  # which may be a view, as in NumPy


def _spelled(sublist: Any) -> str:
    return "".join("..." if label is Ellipsis else _LETTERS[label] for label in sublist)


@lru_cache(maxsize=1024)
def _parsed(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[Shape], Shape, dict[int, int]]:
    """The labels of each operand and of the result, and the length of each label. Those of `...` follow the letters."""
    np.einsum(subscripts, *[np.zeros((1,) * len(shape)) for shape in shapes])  # NumPy's own checks of the spelling
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")

    def numbered(term: str, rank: int) -> Shape:
        before, dots, after = term.partition("...")
        unnamed = reversed(range(len(_LETTERS), len(_LETTERS) + rank - len(before + after))) if dots else ()
        return (*map(_LETTERS.index, before), *unnamed, *map(_LETTERS.index, after))

    labels = [numbered(term, len(shape)) for term, shape in zip(inputs.split(","), shapes, strict=True)]
    sizes: dict[int, int] = {}
    for own, shape in zip(labels, shapes, strict=True):
        for label, length in zip(own, shape, strict=True):
            if length != shape[own.index(label)] or (length != 1 and sizes.get(label, 1) not in (1, length)):
                name = _LETTERS[label] if label < len(_LETTERS) else "..."
                raise ValueError(f"In einsum {subscripts!r} of shapes {shapes}, the lengths of {name!r} differ.")
            sizes[label] = sizes.get(label, 1) if length == 1 else length
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if inputs.count(letter) == 1)
    return labels, numbered(output, len(output.replace("...", "")) + sum(i >= len(_LETTERS) for i in sizes)), sizes


def _simplified(x: Array, labels: Shape, wanted: set[int], sizes: dict[int, int]) -> Term:
    """An operand with no repeated label, no axis that broadcasts, and no label that is not `wanted`."""
    for label in labels:
        while labels.count(label) > 1:
            first, second = [i for i, other in enumerate(labels) if other == label][:2]
            x = np.diagonal(x, 0, first, second)
            labels = (*[other for i, other in enumerate(labels) if i not in (first, second)], label)
    summed = tuple(i for i, label in enumerate(labels) if label not in wanted or x.shape[i] != sizes[label])
    if not summed:
        return x, labels
    return x.sum(summed).astype(x.dtype, copy=False), tuple(label for i, label in enumerate(labels) if i not in summed)


@composite
def einsum(*operands: Array, subscripts: str) -> Array:
    all_labels, output, sizes = _parsed(subscripts, tuple(x.shape for x in operands))
    terms = list(zip(operands, all_labels, strict=True))

    def wanted_beyond(*places: int) -> set[int]:
        return set(output).union(*[labels for i, (_, labels) in enumerate(terms) if i not in places])

    def product_labels(pair: tuple[int, int]) -> Shape:
        wanted = wanted_beyond(*pair)
        return tuple(label for label in dict.fromkeys(terms[pair[0]][1] + terms[pair[1]][1]) if label in wanted)

    for _ in range(2):  # dropping an axis that broadcasts can leave its label to one operand alone
        for i, term in enumerate(terms):
            terms[i] = _simplified(*term, wanted_beyond(i), sizes)
    while len(terms) > 1:
        pair = min(combinations(range(len(terms)), 2), key=lambda p: math.prod(sizes[i] for i in product_labels(p)))
        labels = output if len(terms) == 2 else product_labels(pair)
        (b, in_b), (a, in_a) = terms.pop(pair[1]), terms.pop(pair[0])
        terms.append((contractions.contract(a, b, labels=(in_a, in_b, labels)), labels))
    x, labels = terms[0]
    return x if labels == output else x.transpose([labels.index(label) for label in output])
