"""`scan`, as users call it."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.frontend.randomness import Generators
from tinygrad_nn.compiler.ir.looping import Body
from tinygrad_nn.compiler.ir.program import in_order
from tinygrad_nn.compiler.loops.capturing import BodyTracer, loop_of
from tinygrad_nn.compiler.loops.deriving import once_for_each_body
from tinygrad_nn.compiler.loops.op import scan_op
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import interpreting, recording, transforming
from tinygrad_nn.transforms.boundary import Results, as_value, holds_value
from tinygrad_nn.transforms.trees import LEAF, Structure, flatten, leaves_like, unflatten

_NUMBERS = (bool, int, float, complex)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Repeat `carry, y = f(carry, x)` for each row `x` of `xs`. Gives the last carry, and the stacked `y`.

    `init`, `xs` and `y` may be nested tuples, lists and dicts of arrays and Values, or None. Without `xs`, `length` is
    the number of turns. `f` runs once, on Values that stand for any turn, so any length compiles as quickly.

    >>> tn.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (6.0, array([0., 1., 3.]))
    >>> tn.grad(lambda rate: tn.scan(lambda y, _: (rate * y, None), 1.0, length=3)[0])(2.0)
    12.0
    """
    if not callable(f):
        raise TypeError(f"tn.scan takes a function f(carry, x) first, but it was given a {type(f).__name__}.")
    (given, carry_tree), (rows, row_tree) = flatten(init), flatten(xs)
    sequences = _as_values(rows, row_tree, "xs")
    length = _length(sequences, row_tree, length)
    carries = _as_values(given, carry_tree, "init")
    # As in NumPy, a Python number takes its precision from the arrays that it meets.
    weak = {at for at, leaf in enumerate(given) if type(leaf) in _NUMBERS}
    floats = [
        np.finfo(x.dtype).dtype for at, x in enumerate(carries + sequences) if x.dtype.kind in "fc" and at not in weak
    ]
    precision = np.result_type(*floats or [np.dtype(float)])
    carries = [
        as_value(precision.type(leaf)) if type(leaf) is float else x for leaf, x in zip(given, carries, strict=True)
    ]
    while (turn := _Turn(f, carries, carry_tree, sequences, row_tree)).widens(carries, weak, precision):
        pass
    results = turn.run(carries, sequences, length=length, reverse=bool(reverse))
    are_values = holds_value((init, xs)) or any(result.requires_grad for result in results)
    results = results if are_values else Results(results, are_values).release()
    return unflatten(carry_tree, results[: len(carries)]), unflatten(turn.output_tree, results[len(carries) :])


scan.op = scan_op  # type: ignore[attr-defined]  # pickles find it here


def _names(tree: Structure, name: str) -> Iterator[str]:
    """Each leaf, as the user would index it."""
    if tree is LEAF:
        yield name
    elif tree is not None:
        _, keys, children = tree
        for key, child in zip(keys or range(len(children)), children, strict=True):
            yield from _names(child, f"{name}[{key!r}]")


def _as_values(leaves: Sequence[Any], tree: Structure, name: str) -> list[Value]:
    for at, leaf in enumerate(leaves):
        if not isinstance(leaf, (Value, range, *_NUMBERS)) and not hasattr(leaf, "__array__"):
            raise TypeError(
                f"tn.scan works on numbers, arrays and Values, or lists, tuples and dicts of them, but "
                f"{[*_names(tree, name)][at]} is {reprlib.repr(leaf)}. Let f read anything else from outside."
            )
    return list(map(as_value, leaves))


def _length(sequences: Sequence[Value], tree: Structure, length: Any) -> int:
    lengths = {} if length is None else {operator.index(length): "length is"}
    for name, sequence in zip(_names(tree, "xs"), sequences, strict=True):
        if not sequence.shape:
            raise ValueError(
                f"tn.scan takes rows from each array in xs, but {name} is a single number. A list counts as several "
                "arrays: to loop over its items, pass np.array(items), or np.stack(items) for Values."
            )
        lengths.setdefault(sequence.shape[0], f"the length of {name} is")
    if not lengths:
        raise ValueError("tn.scan needs xs to loop over, or else length=, the number of turns.")
    if len(lengths) > 1 or min(lengths) < 0:
        found = " and ".join(f"{words} {count}" for count, words in lengths.items())
        raise ValueError(f"tn.scan needs one number of turns, which is 0 or more, but {found}.")
    return min(lengths)


class _Turn:
    """One run of the user's function, on symbols.

    An outside Value that it writes to, such as dropout's key, is put back as it was and becomes a further carry.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        carries: list[Value],
        carry_tree: Structure,
        sequences: list[Value],
        row_tree: Structure,
    ) -> None:
        self.tracer = tracer = BodyTracer()
        self.carry_tree = carry_tree
        carry = unflatten(carry_tree, [tracer.input(x.shape, x.dtype) for x in carries])
        item = unflatten(row_tree, [tracer.input(x.shape[1:], x.dtype) for x in sequences])
        generators = Generators(f)
        try:
            with interpreting(tracer), recording(True), transforming():
                self._take(f(carry, item), carries)
                self.state = [(value, before, value.node) for value, before in tracer.overwritten.values()]
        finally:
            for value, before in tracer.overwritten.values():
                value._node = before
        if generators.have_drawn():
            raise RuntimeError(
                "The function of tn.scan drew random numbers from NumPy or `random`, but its Python runs only once, so "
                "every turn would get the same ones. Draw them before the scan and pass them as xs, or use nn.random."
            )

    def _take(self, returned: Any, carries: list[Value]) -> None:
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            what = f"{len(returned)} things" if isinstance(returned, tuple | list) else f"one {type(returned).__name__}"
            raise TypeError(
                f"The function of tn.scan must return a pair (carry, y), but it returned {what}. y may be None."
            )
        leaves = leaves_like(self.carry_tree, returned[0], "In tn.scan, the carry that f returns and init")
        if len(flatten(returned[0])[0]) != len(leaves) or any(
            isinstance(x, tuple | list | dict | None) for x in leaves
        ):
            raise ValueError(
                "In tn.scan, the carry that f returns and init must be nested in the same way. Where init has an "
                "array, return one array: np.stack makes one from a list. Where it has None, return None."
            )
        for at, (leaf, carry) in enumerate(zip(leaves, carries, strict=True)):
            if type(leaf) in _NUMBERS and np.result_type(carry.dtype, leaf) == carry.dtype:
                leaves[at] = carry.dtype.type(leaf)
        outputs, self.output_tree = flatten(returned[1])
        results = _as_values(leaves, self.carry_tree, "carry") + _as_values(outputs, self.output_tree, "y")
        self.results = [(x.node, x) for x in results]

    def widens(self, carries: list[Value], weak: set[int], precision: np.dtype[Any]) -> bool:
        """Give each carry that began as a Python number the dtype that it turned out to need. Whether any changed."""
        needs = {at: self.results[at][0].value.dtype for at in weak}
        changed = [
            at
            for at in weak
            if needs[at] != carries[at].dtype and np.can_cast(carries[at].dtype, needs[at], "same_kind")
        ]
        for at in changed:
            if needs[at].kind in "fc" and needs[at].kind != carries[at].dtype.kind:
                needs[at] = np.result_type(precision, 1j) if needs[at].kind == "c" else precision
            else:
                weak.remove(at)
            carries[at] = carries[at].astype(needs[at])
        return bool(changed)

    def _check(self, at: int, carry: Value) -> None:
        node, result = self.results[at]
        shape, dtype = node.value.shape, node.value.dtype
        if shape == carry.shape and dtype == carry.dtype:
            return
        if shape == carry.shape and _as_computed(dtype) == _as_computed(carry.dtype):
            with interpreting(self.tracer), recording(True):
                result = result.astype(carry.dtype)
                self.results[at] = result.node, result
            return
        name = [*_names(self.carry_tree, "carry")][at]
        before, after = (
            f"shape {x.shape}" if shape != carry.shape else f"dtype {x.dtype}" for x in (carry, node.value)
        )
        raise TypeError(
            f"In tn.scan the carry must keep its shape and dtype, but {name} goes in "
            f"with {before} and comes out with {after}. Give init that {after.split()[0]}, or change what f returns."
        )

    def run(self, carries: list[Value], sequences: list[Value], **params: Any) -> list[Value]:
        """The last carries and the stacked outputs."""
        tracer, count = self.tracer, len(carries)
        for at, carry in enumerate(carries):
            self._check(at, carry)
        outputs = [tracer.number(node, result) for node, result in self.results]
        state = [tracer.number(before, value) for value, before, _ in self.state]
        outputs[count:count] = [tracer.number(after, Value.of(after)) for _, _, after in self.state]
        items = range(count, count + len(sequences))
        loop = loop_of(
            tuple(tracer.rows), (*range(count), *state), tuple(items), tuple(outputs), tracer.is_checkpointed
        )
        constants = loop.constants([tracer.operand(number) for number in tracer.captured if number not in state])
        operands = [*carries, *[value for value, _, _ in self.state], *sequences, *constants]
        results = list(map(as_value, scan_op(*operands, body=loop.body, **params)))
        for at in range(count, count + len(state)):
            if alone := _on_its_own(loop.body, at):  # so that under `vmap` a random key does not become a batch
                (results[at],) = scan_op(*[operands[i] for i in alone[1]], body=alone[0], **params)
        for (value, _, after), last in zip(self.state, results[count:], strict=False):
            _assign(value, last, after)
        return results[:count] + results[count + len(state) :]


def _as_computed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype that ops work in when given this one. It is another under `gradcheck`, which widens all floats."""
    return ops.copy(as_value(np.zeros((), dtype))).dtype


@once_for_each_body
def _on_its_own(body: Body, carry: int) -> tuple[Body, list[int]] | None:
    """The loop of one carry that depends on no other and on no item, and the positions of its operands."""
    read = set(in_order([body.outputs[carry]]))
    positions = [at for at, term in enumerate(body.inputs) if term in read or at == carry]
    if sum(at < body.carries + body.sequences for at in positions) > 1:
        return None
    return Body([body.inputs[at] for at in positions], [body.outputs[carry]], carries=1), positions


def _assign(value: Value, last: Value, traced: Node) -> None:
    """Write to an outside Value in the way that the body did: to its data, or with a graph."""
    if traced.leaf or traced.op is ops.assign or not last.requires_grad:
        value.data = last
    else:
        value._rebind(last.node)
