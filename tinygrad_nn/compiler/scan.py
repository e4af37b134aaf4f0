"""`scan`: a loop over time as one op, so that compiling it costs the same for any length.

The loop's body is traced once, into a program. Its gradient is another scan, run the other way, whose body is the
engine's backward pass through that program. A node has one result, and a rule sees the gradient of only that. So a
scan's results are joined into one node, whose gradient one loop takes back, however many of them are used.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.program import Program, Term, in_order
from tinygrad_nn.compiler.ir.tracing import Symbol, Tracer, symbol, term_of
from tinygrad_nn.engine import Node, Pending, Value, history
from tinygrad_nn.engine.backward import needs_gradient
from tinygrad_nn.engine.mode import interpreting, recording, thread
from tinygrad_nn.engine.value import value_gradients
from tinygrad_nn.ops import Array, Op, Params

Body = Callable[[Sequence[Array], Sequence[Array], Sequence[Array]], tuple[Sequence[Array], Sequence[Array]]]
Index = int | range  # one result of a loop, or several, joined along the axis of time with one row for each carry


def scan(
    body: Body, carries: Sequence[Array], sequences: Sequence[Array], constants: Sequence[Array], reverse: bool = False
) -> tuple[list[Array], list[Array]]:
    """Repeat `carries, outputs = body(carries, items, constants)`, where `items` are rows of `sequences`.

    Gives the last carries and the stacked outputs. `body` is pure and made of ops, all operands are floats, and all
    carries and outputs have one shape.
    """
    specs = [(x.shape, x.dtype) for x in carries] + [(x.shape[1:], x.dtype) for x in sequences]
    loop = _traced(body, (*specs, *[(x.shape, x.dtype) for x in constants]), len(carries), len(sequences), reverse)
    operands, indices = [*carries, *sequences, *constants], range(len(loop.body.outputs))
    if thread.mode.recording:
        results = loop.split(scan_result(*operands, loop=loop.saving, index=indices), operands)
    else:
        results = loop.results(operands, indices)
    return results[: len(carries)], results[len(carries) :]


@lru_cache(maxsize=64)
def _traced(body: Body, specs: tuple[Any, ...], carries: int, sequences: int, reverse: bool) -> Loop:
    inputs = [symbol(*spec) for spec in specs]
    with interpreting(Tracer()):
        carried, outputs = body(inputs[:carries], inputs[carries:][:sequences], inputs[carries + sequences :])
    program = Program(list(map(term_of, inputs)), list(map(term_of, [*carried, *outputs])))
    return Loop(program, carries, sequences, reverse)


def _evaluate(terms: Sequence[Term], inputs: dict[Term, Array]) -> dict[Term, Array]:
    """Do the ops of `terms` on arrays, or on Values."""
    for term in terms:
        if term.op is not None:
            inputs[term] = term.op(*[inputs[arg] for arg in term.args], **term.params)
        elif term.value is not None:
            inputs[term] = term.value
    return inputs


def _turns(
    operands: Sequence[Array], body: Program, carries: int, sequences: int, length: int, reverse: bool
) -> Iterator[tuple[int, list[Array]]]:
    """The time of each turn, and its new carries and outputs."""
    state, rows, constants = operands[:carries], operands[carries:][:sequences], operands[carries + sequences :]
    terms = in_order(body.outputs)
    for t in range(length)[:: -1 if reverse else 1]:
        values = _evaluate(terms, dict(zip(body.inputs, [*state, *[row[t] for row in rows], *constants], strict=True)))
        results = [values[output] for output in body.outputs]
        state = results[:carries]
        yield t, results


def _run(*operands: Array, body: Program, carries: int, sequences: int, length: int, reverse: bool) -> list[Array]:
    dtype, results = np.result_type(*operands), list(operands)
    stacks = [
        np.empty((length, *output.shape), bool if output.dtype == bool else dtype) for output in body.outputs[carries:]
    ]
    for t, results in _turns(operands, body, carries, sequences, length, reverse):
        for stack, output in zip(stacks, results[carries:], strict=True):
            stack[t] = output
    return [*[np.array(carry, dtype) for carry in results[:carries]], *stacks]


class _LoopOp(Op):
    family = "loop"


SCAN = _LoopOp("scan", _run)  # in a program: the whole loop, and the terms that pick its results
SCAN.has_several = True  # type: ignore[attr-defined]
RESULT = _LoopOp("result", lambda results, index: results[index])


@dataclass(eq=False)
class Loop:
    """`body` takes the carries, a row of each sequence and the constants. It gives the new carries, then outputs."""

    body: Program
    carries: int
    sequences: int
    reverse: bool
    is_saving: bool = False

    def __repr__(self) -> str:
        return f"a loop of {len(in_order(self.body.outputs))} terms"

    def params(self, operands: Sequence[Any]) -> Params:
        counts = {"carries": self.carries, "sequences": self.sequences, "length": self.length(operands)}
        return {"body": self.body, "reverse": self.reverse, **counts}

    def length(self, operands: Sequence[Any]) -> int:
        return operands[self.carries].shape[0]

    def joined(self, results: Sequence[Array]) -> Array:
        return np.concatenate([result[None] if i < self.carries else result for i, result in enumerate(results)])

    def split(self, joined: Array, operands: Sequence[Any]) -> list[Array]:
        """The inverse of `joined`."""
        whole, *rest = map(range, joined.shape)
        length = self.length(operands)
        stacks = [range(start, start + length) for start in whole[self.carries :: length]]
        return [ops.slice(joined, ranges=(rows, *rest)) for rows in [*range(self.carries), *stacks]]

    def results(self, operands: Sequence[Array], indices: Sequence[int]) -> list[Array]:
        return [scan_result(*operands, loop=self, index=index) for index in indices]

    def unrolled(self, operands: Sequence[Array]) -> list[Array]:
        """What every turn gives, computed op by op, so that a check can look inside the loop."""
        return [result for _, results in _turns(operands, **self.params(operands)) for result in results]

    @cached_property
    def saving(self) -> Loop:
        """This loop with further outputs: what its backward passes need of each turn."""
        if self.is_saving:
            return self
        outputs = self.body.outputs
        needed = [term for term in _Pullback(self, range(len(outputs))).reads if term in self.varying]
        needed += self.body.inputs[: self.carries]  # from these, a higher derivative can recompute whatever it needs
        items = self.body.inputs[self.carries :]
        saved = [term for term in dict.fromkeys(needed) if term not in outputs[self.carries :] and term not in items]
        return Loop(Program(self.body.inputs, outputs + saved), self.carries, self.sequences, self.reverse, True)

    @cached_property
    def varying(self) -> set[Term]:
        """The terms that differ from turn to turn."""
        varying = set(self.body.inputs[: self.carries + self.sequences])
        for term in in_order(self.body.outputs):
            if not varying.isdisjoint(term.args):
                varying.add(term)
        return varying

    @cached_property
    def adjoints(self) -> dict[range, _Adjoint]:
        return {}


class _Pullback:
    """One turn's backward pass, as terms: from gradients of the new carries and some outputs, to those of the inputs.

    `reads` are the terms of the body that it uses.
    """

    def __init__(self, loop: Loop, indices: range) -> None:
        body, terms = loop.body, in_order(loop.body.outputs)
        inputs = [Node(Symbol(term), term.dtype.kind == "f") for term in body.inputs]
        seeded = body.outputs[: loop.carries] + [body.outputs[i] for i in indices if i >= loop.carries]
        seeds = [symbol(term.shape, term.dtype) for term in seeded]
        with interpreting(Tracer()), recording(True):
            values = _evaluate(terms, dict(zip(body.inputs, map(Value.of, inputs), strict=True)))
            for term in terms:  # the same terms as the body's, so that the pass refers to those
                if isinstance(values[term], Value):
                    values[term].node.value.term = term
            ends = {values[term].copy().node: seed for term, seed in zip(seeded, seeds, strict=True)}
            with recording(False):
                gradients = value_gradients(history(ends, needs_gradient), ends)
        self.seeds = list(map(term_of, seeds))
        self.gradients = [None if gradients.get(node) is None else term_of(gradients[node]) for node in inputs]
        forward, own = {*terms, *body.inputs}, in_order(filter(None, self.gradients))
        self.reads = [arg for term in own if term not in forward for arg in term.args if arg in forward]


class _Adjoint:
    """The loop that carries the gradients of some results back, and how its results make each operand's gradient."""

    def __init__(self, forward: Loop, indices: range) -> None:
        self.forward, pullback = forward, _Pullback(forward, indices)
        inputs, first_constant = forward.body.inputs, forward.carries + forward.sequences
        carried = [g or _zeros(term) for g, term in zip(pullback.gradients, inputs[: forward.carries], strict=False)]
        totals: list[Term] = []  # gradients of constants that are summed turn by turn
        stacked: list[Term] = []
        self.recipes: list[Any] = [("carry", i) for i in range(forward.carries)]
        for position in range(forward.carries, len(inputs)):
            gradient = pullback.gradients[position]
            if gradient is None:
                self.recipes.append(None)
            elif position < first_constant:
                self.recipes.append(("stack", gradient))
                stacked.append(gradient)
            elif factors := _factors(gradient):  # a weight's: one large product afterwards is far quicker
                self.recipes.append(("product", *factors))
                stacked += factors
            else:
                self.recipes.append(("carry", len(carried)))
                totals.append(Term(gradient.shape, gradient.dtype))
                carried.append(Term(gradient.shape, gradient.dtype, ops.add, (totals[-1], gradient)))
        self.totals = totals
        # What the forward loop has stacked, or was given as a sequence, is read from there and not computed again.
        self.known = {term: -1 - i for i, term in enumerate(inputs[:first_constant]) if i >= forward.carries}
        self.known |= {term: i for i, term in enumerate(forward.body.outputs) if i >= forward.carries}
        self.stacked = [term for term in dict.fromkeys(stacked) if term not in self.known]
        cut = {term: Term(term.shape, term.dtype) for term in self.known}
        outputs = _substituted(carried + self.stacked, cut)
        used = set(in_order(outputs))
        self.rows = [term for term in self.known if cut[term] in used]
        state, seed_rows = pullback.seeds[: forward.carries] + totals, pullback.seeds[forward.carries :]
        rows = seed_rows + [cut[term] for term in self.rows]
        rows = rows or [Term(inputs[forward.carries].shape, inputs[forward.carries].dtype)]  # it gives the length
        body = Program([*state, *rows, *inputs[first_constant:]], outputs)
        self.loop = Loop(body, len(state), len(rows), not forward.reverse)

    def gradients(self, seeds: dict[int, Array], operands: Sequence[Array]) -> tuple[Any, ...]:
        forward, loop, dtype = self.forward, self.loop, next(iter(seeds.values())).dtype

        def saved(term: Term) -> Array:
            at = self.known[term]
            return operands[-1 - at] if at < 0 else scan_result(*operands, loop=forward, index=at)

        state = [seeds[i] if i in seeds else np.zeros(operands[i].shape, dtype) for i in range(forward.carries)]
        state += [np.zeros(term.shape, dtype) for term in self.totals]
        seed_rows = [seed for i, seed in seeds.items() if i >= forward.carries]
        rows = seed_rows + [saved(term) for term in self.rows] or [operands[forward.carries]]
        given = [*state, *rows, *operands[forward.carries + forward.sequences :]]
        if any(isinstance(x, Value) for x in given):  # one node for each constant, which all results then share
            given = [x if isinstance(x, Value) else Value.of(Node(x)) for x in given]
        results = loop.results(given, range(len(loop.body.outputs)))

        def stack(term: Term) -> Array:
            return saved(term) if term in self.known else results[loop.carries + self.stacked.index(term)]

        def gradient(kind: str, first: Any, second: Any = None) -> Callable[[], Array]:
            if kind == "product":
                return lambda: ops.contract(stack(first), stack(second), labels=((0, 1, 2), (0, 1, 3), (2, 3)))
            return lambda: results[first] if kind == "carry" else stack(first)

        return tuple(recipe and gradient(*recipe) for recipe in self.recipes)


def _zeros(like: Term) -> Term:
    return term_of(np.zeros(like.shape, like.dtype))


def _factors(term: Term) -> list[Term]:
    """`[a, b]` if the term is the matrix `a.T @ b`."""
    if term.op is ops.matmul and len(term.shape) == 2 and term.args[0].op is ops.transpose:
        return [term.args[0].args[0], term.args[1]] if term.args[0].params["axes"] == (1, 0) else []
    return []


def _substituted(roots: list[Term], replacements: dict[Term, Term]) -> list[Term]:
    new = dict(replacements)
    for term in in_order(roots):
        if term not in new:
            args = tuple(new[arg] for arg in term.args)
            new[term] = Term(term.shape, term.dtype, term.op, args, term.params) if args else term
    return [new[root] for root in roots]


# One run gives every result of a loop. They wait here for as long as the one that was asked for first is in use.
_runs: dict[Any, tuple[Sequence[Array], dict[Index, Any]]] = {}


def _one_result(*operands: Array, loop: Loop, index: Index) -> Array:
    key = (loop, *map(id, operands))
    if (run := _runs.get(key)) is not None:
        found = run[1].get(index)
        if (found := found() if isinstance(found, weakref.ref) else found) is not None:
            return found
    arrays = _run(*operands, **loop.params(operands))
    results: dict[Index, Any] = dict(enumerate(arrays))
    first = loop.joined(arrays[: len(index)]) if isinstance(index, range) else arrays[index]
    results[index] = weakref.ref(first, lambda _: _runs.pop(key, None))
    _runs[key] = operands, results  # holding the operands keeps their ids from being reused
    return first


class _ScanResult(Op):
    def infer(self, operands: Sequence[Any], params: Params) -> Any:
        loop, index = params["loop"], params["index"]
        output, length = loop.body.outputs[0 if isinstance(index, range) else index], loop.length(operands)
        if isinstance(index, range):
            return (loop.carries + length * (len(index) - loop.carries), *output.shape), output.dtype
        return output.shape if index < loop.carries else (length, *output.shape), output.dtype

    def as_term(self, tracer: Tracer, inputs: tuple[Node, ...], params: Params, spec: Pending) -> Term:
        loop, index = params["loop"], params["index"]
        if isinstance(index, range):
            with recording(False):
                return term_of(loop.joined(loop.results(list(map(Value.of, inputs)), index)))
        key = (loop, *[node.value.term if type(node.value) is Symbol else id(node.value) for node in inputs])
        if key not in tracer.shared:
            settings = loop.params([node.value for node in inputs])
            tracer.shared[key] = Term((), spec.dtype, SCAN, tuple(map(term_of, inputs)), settings)
        return Term(spec.shape, spec.dtype, RESULT, (tracer.shared[key],), {"index": index})


@_ScanResult.declare(_one_result, symbol="scan")
def scan_result(g: Array, y: Array, *operands: Array, loop: Loop, index: Index) -> Any:
    forward = loop.saving
    indices = index if isinstance(index, range) else range(index, index + 1)
    if indices not in forward.adjoints:
        forward.adjoints[indices] = _Adjoint(forward, indices)
    seeds = loop.split(g, operands) if isinstance(index, range) else [g]
    return forward.adjoints[indices].gradients(dict(zip(indices, seeds, strict=True)), operands)
