"""The first pass: a program's terms become nodes.

A scan's body joins the same graph. Whatever in it does not depend on a carry or an item is thereby outside the loop.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.looping import Body, runs_users_code
from tinygrad_nn.compiler.ir.program import Program, Term, in_order
from tinygrad_nn.compiler.ir.tracing import settings_key
from tinygrad_nn.compiler.plan.complexes import as_stored
from tinygrad_nn.compiler.plan.fourier import as_products
from tinygrad_nn.compiler.plan.graph import Flow, Graph, Node, Recurrence, Scan
from tinygrad_nn.compiler.plan.indexing import identity, row
from tinygrad_nn.compiler.plan.operations import DTYPES, PARTS
from tinygrad_nn.compiler.plan.placing import concatenate
from tinygrad_nn.compiler.plan.rules import Rules, is_builtin
from tinygrad_nn.compiler.plan.splitting import split_batch

MOST_TERMS_WRITTEN_OUT = 3000  # of all the turns of an inner scan: a fraction of a second of compiling
LARGEST_WRITTEN_OUT = 64  # elements. Larger arrays make up for Python's cost in each turn of the outer scan


def translate(program: Program) -> Flow:
    """The live nodes of `program`."""
    graph, program = Graph(), _without_repeated_scans(program)
    inputs = [graph.fresh("input", *as_stored(term), detail=at) for at, term in enumerate(program.inputs)]
    results, checks = _translate(graph, program, inputs, program.outputs)
    outputs, fresh = [], len(inputs)
    for position, node in enumerate(results):
        if position not in program.overwrites:
            outputs.append((node, fresh))
            fresh += 1
        elif node is not inputs[program.overwrites[position]]:
            outputs.append((_detached(graph, node, None), program.overwrites[position]))
    outputs = [(node, position) for node, position in outputs if node.size]
    return Flow(graph.live([*checks, *(node for node, _ in outputs)]), outputs, checks, len(inputs))


def _without_repeated_scans(program: Program) -> Program:
    """A transform runs a scan for its value, and again for its residuals. The graph merges all else by itself."""
    terms = in_order([*program.checks, *program.outputs])
    bodies = [term.params["body"] for term in terms if _is_op(term, "scan")]
    if len(set(bodies)) == len(bodies):
        return program
    new: dict[Term, Term] = {}
    first: dict[Any, Term] = {}
    for term in terms:
        args = tuple(map(new.__getitem__, term.args))
        if term.op is None:
            key: Any = term if term.value is None else (term.shape, term.dtype, np.asarray(term.value).tobytes())
        else:
            key = term if runs_users_code(term) else (term.op, args, settings_key(term.params))
        new[term] = first.setdefault(key, replace(term, args=args) if args else term)
    return replace(program, outputs=[new[x] for x in program.outputs], checks=[new[x] for x in program.checks])


def _detached(graph: Graph, node: Node, scope: Recurrence | None) -> Node:
    """`node`, in a buffer that stays as it is while inputs or carries are overwritten."""
    if node.base.kind not in ("input", "carry") or node.base.scope is not scope:
        return node
    return graph.fresh("map" if node.dtype in DTYPES else "numpy", node.shape, node.dtype, [node], "copy", scope)


def _is_op(term: Term, name: str) -> bool:
    return term.op is not None and term.op.name == name and is_builtin(term)


def _translate(
    graph: Graph, program: Program, inputs: Sequence[Node], wanted: Sequence[Term]
) -> tuple[list[Node], list[Node]]:
    """The nodes of the `wanted` terms, and the nodes that must run because they can fail."""
    nodes = dict(zip(program.inputs, inputs, strict=True))
    terms = in_order([*program.checks, *wanted])
    readers = Counter([*wanted, *(arg for term in terms for arg in set(term.args))])
    rules = Rules(graph, read_once={term for term in terms if readers[term] == 1})
    taken: dict[Term, set[int]] = defaultdict(set)
    for term in terms:
        if term.is_result:
            taken[term.args[0]].add(term.params["index"])
    results: dict[Term, Any] = {}  # by their position, those of each op that needs no NumPy step
    steps: dict[Any, Term] = {}
    picks: dict[tuple[Node, int], Term] = {}
    for term in terms:
        if term.op is None:
            if term not in nodes:
                nodes[term] = _constant(graph, np.array(term.value, term.dtype).reshape(term.shape))
        elif term.is_result:
            source, index = term.args[0], term.params["index"]
            if source in results:
                nodes[term] = results[source][index]
            else:
                pick = picks.setdefault((nodes[source], index), term)
                nodes[term] = graph.node("result", *as_stored(term), [nodes[source]], pick)
        else:
            args = [nodes[arg] for arg in term.args]
            if _is_op(term, "scan") and (turns := _written_out(graph, args, taken[term], **term.params)):
                results[term], checks = turns
                nodes[term] = graph.number(False, bool)
                rules.guards += checks
            elif _is_op(term, "scan") and (loop := _scan(graph, args, taken[term], **term.params)):
                nodes[term], results[term] = loop
                rules.guards += [loop[0]] * any(arg.kind == "guard" for arg in loop[0].args)
            elif any(arg.scope for arg in args) and (products := as_products(term)):
                (nodes[term],), _ = _translate(graph, products, args, products.outputs)
            elif native := rules.apply(term, args):
                nodes[term], results[term] = native[0], native
            else:
                nodes[term] = _numpy_step(graph, term, args, steps)
    checked = [nodes[term] for term in program.checks if nodes[term].kind == "numpy"]
    return [nodes[term] for term in wanted], list(dict.fromkeys(rules.guards + checked))


def _numpy_step(graph: Graph, term: Term, args: Sequence[Node], earlier: dict[Any, Term]) -> Node:
    """Steps of one built-in op, on the same arguments and with the same settings, are one node."""
    if is_builtin(term) and not _is_op(term, "scan"):
        term = earlier.setdefault((term.op, settings_key(term.params), *args), term)
    return graph.node("numpy", *as_stored(term), args, term)


def _constant(graph: Graph, array: np.ndarray) -> Node:
    if array.dtype in PARTS:
        array = np.stack([array.real, array.imag], axis=-1)
    if array.dtype in DTYPES:
        return graph.constant(array)
    return graph.fresh("constant", array.shape, array.dtype, detail=array)


def _written_out(
    graph: Graph, args: Sequence[Node], taken: set[int], body: Body, length: int, reverse: bool
) -> tuple[dict[int, Node], list[Node]] | None:
    """The results and checks of a short inner scan, turn by turn, so that the outer one can be a native loop."""
    if not any(arg.scope for arg in args):
        return None
    terms, first_constant = in_order([*body.checks, *body.outputs]), body.carries + body.sequences
    if not 0 < length * len(terms) <= MOST_TERMS_WRITTEN_OUT:
        return None
    fits = (0 < math.prod(shape) <= LARGEST_WRITTEN_OUT and dtype in DTYPES for shape, dtype in map(as_stored, terms))
    if not all(fits) or any(map(runs_users_code, terms)):
        return None
    state, outputs, checks = args[: body.carries], {}, []
    for time in reversed(range(length)) if reverse else range(length):
        items = [
            graph.view(x, x.shape[1:], (row(len(x.shape) - 1, {}, time), *identity(len(x.shape) - 1)))
            for x in args[body.carries : first_constant]
        ]
        outputs[time], failing = _translate(graph, body, [*state, *items, *args[first_constant:]], body.outputs)
        state = [
            graph.broadcast(graph.cast(new, x.dtype), x.shape) for x, new in zip(state, outputs[time], strict=False)
        ]
        checks += failing
    results = dict(enumerate(state))
    for index in taken - results.keys():
        parts = [outputs[time][index] for time in range(length)]
        results[index] = concatenate(graph, [graph.broadcast(x, (1, *x.shape)) for x in parts], 0)
    return results, checks


def _scan(
    graph: Graph, args: Sequence[Node], taken: set[int], body: Body, length: int, reverse: bool
) -> tuple[Node, dict[int, Node]] | None:
    """A native loop and its results, unless some part of it has to run in NumPy."""
    carries, sequences = body.carries, body.sequences
    if any(map(runs_users_code, in_order(body.outputs))):
        return None  # a user's kernel runs in every turn, even if its operands stay the same
    edges = [*[(arg.shape, arg.dtype) for arg in args], *map(as_stored, body.outputs)]
    if any(arg.scope for arg in args) or not length or any(0 in shape or dtype not in DTYPES for shape, dtype in edges):
        return None
    scope, first_new = Recurrence(length, reverse), len(graph.nodes)
    inputs = [graph.fresh("carry", arg.shape, arg.dtype, [arg], scope=scope) for arg in args[:carries]]
    inputs += [graph.fresh("item", arg.shape[1:], arg.dtype, [arg], scope=scope) for arg in args[carries:][:sequences]]
    live = body.live_results(taken)
    kept, stacked = [index for index in live if index < carries], [index for index in live if index >= carries]
    wanted = [body.outputs[index] for index in kept + stacked]
    results, checks = _translate(graph, body, [*inputs, *args[carries + sequences :]], wanted)
    if any(node.kind == "numpy" and node.scope for node in graph.nodes[first_new:]):
        return None
    if any(check.kind != "guard" for check in checks):
        return None
    state = tuple(inputs[index] for index in kept)
    updates = tuple(
        _detached(graph, graph.broadcast(graph.cast(update, carry.dtype), carry.shape), scope)
        for carry, update in zip(state, results, strict=False)
    )
    scan = Scan(scope, state, updates, tuple(results[len(kept) :]))
    part = scan if checks else split_batch(graph, scan)
    node = graph.fresh("scan", (), bool, [*checks, *part.carries, *part.updates, *part.outputs], part)
    picked = {}
    for at, (index, carry) in enumerate(zip(kept, state, strict=True)):
        picked[index] = graph.fresh("final", carry.shape, carry.dtype, [node], at)
    for at, (index, output) in enumerate(zip(stacked, scan.outputs, strict=True)):
        picked[index] = graph.fresh("stacked", (length, *output.shape), output.dtype, [node], at)
    return node, picked
