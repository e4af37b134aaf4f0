"""The scan op. `ir.looping` says what its operands, settings and results are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.evaluate import evaluator
from tinygrad_nn.compiler.ir.looping import Body, PublicName, run_scan, turns
from tinygrad_nn.compiler.ir.program import Term, in_order
from tinygrad_nn.compiler.ir.tracing import term_of
from tinygrad_nn.compiler.loops import deriving
from tinygrad_nn.compiler.loops.adjoint import adjoint_of, saving
from tinygrad_nn.compiler.loops.deriving import once_for_each_body, stand_in
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.mode import thread
from tinygrad_nn.ops import Array, Op, Params
from tinygrad_nn.ops.op import Pulled, needs_gradient
from tinygrad_nn.ops.several import Several, result, unpacked
from tinygrad_nn.transforms.batcher import Batcher
from tinygrad_nn.transforms.boundary import as_value


class _Scan(Several):
    family = "loop"
    load_body = staticmethod(Body.load)

    def __call__(self, *operands: Any, body: Body, **params: Any) -> Any:
        """If a gradient may follow, the node has the residuals as further results."""
        count, wanted = len(body.outputs), tuple([isinstance(x, Value) and x.requires_grad for x in operands])
        if thread.mode.recording and any(wanted) and wanted != body.wanted:
            body = saving(body, wanted)
        whole = Op.__call__(self, *operands, body=body, **params)
        return tuple([result(whole, index=at) for at in range(count)])

    def infer(self, operands: Sequence[Any], params: Params) -> Any:
        body, length = params["body"], params["length"]
        return [((length,) * (at >= body.carries) + term.shape, term.dtype) for at, term in enumerate(body.outputs)]

    def may_raise(self, params: Params) -> bool:
        return _may_raise(params["body"])

    def pull(self, g: Array, y: Array, operands: Sequence[Array], params: Params) -> tuple[Array | None, Any]:
        if thread.mode.recording and any(isinstance(part, Value) and part.requires_grad for part in g):
            return self.pull_kept(g, y, operands, params, None)[
                :2
            ]  # a NaN might show only in the pass's own derivative
        return None, self._run_adjoint(g, y, operands, params, [None] * len(g), None)[0]

    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Pulled:
        kept = kept or [None] * len(g)
        masked = tuple(at for at, mask in enumerate(kept) if mask is not None)
        entries, used = self._run_adjoint(g, y, operands, params, kept, masked)
        return None, entries, used

    def _run_adjoint(
        self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Any, masked: Any
    ) -> Any:
        seeded = tuple(at for at, part in enumerate(g) if part is not None)
        moving = frozenset(at for at in seeded if needs_gradient(g[at])) if any(map(needs_gradient, operands)) else None
        adjoint = adjoint_of(params["body"], seeded, masked, moving)
        backwards = partial(self, length=params["length"], reverse=not params["reverse"])
        return adjoint.pull(backwards, g, kept, unpacked(y), operands)

    def batch(self, operands: Sequence[Array], params: Params) -> Array:
        """A scan of the batched body. Every carry is a batch, and what all examples share stays as it is."""
        body, (size,) = params["body"], np.broadcast_shapes(*[x.shape[:1] for x in operands])
        are_batches = tuple(at < body.carries or len(x) == size for at, x in enumerate(operands))
        given = [np.broadcast_to(x, (size, *x.shape[1:])) for x in operands[: body.carries]]
        for at, x in enumerate(operands[body.carries :], body.carries):
            is_sequence = at < body.carries + body.sequences
            given.append(x[0] if not are_batches[at] else np.swapaxes(x, 0, 1) if is_sequence else x)
        results = self(*given, **{**params, "body": _batched(body, size, are_batches)})
        return *results[: body.carries], *[np.swapaxes(stack, 0, 1) for stack in results[body.carries :]]

    def unrolled(self, operands: Sequence[Array], params: Params) -> list[Array]:
        """What every turn gives, computed op by op, so that a check can look inside the loop."""
        return [
            x for _, results in turns(evaluator(params["body"], on_values=True), operands, **params) for x in results
        ]

    def widened(self, params: Params) -> Params:
        """The settings of this scan, with all its floats in double precision."""
        return {**params, "body": _widened(params["body"])}

    def __reduce__(self) -> Any:
        return PublicName().__reduce__()


scan_op = _Scan("scan", run_scan, _Scan.pull)


@once_for_each_body
def _may_raise(body: Body) -> bool:
    return any(term.op and term.op.may_raise(term.params) for term in in_order([*body.checks, *body.outputs]))


@once_for_each_body
def _batched(body: Body, size: int, are_batches: tuple[bool, ...]) -> Body:
    inputs = [Term((size,) * is_batch + x.shape, x.dtype) for x, is_batch in zip(body.inputs, are_batches, strict=True)]
    with deriving.tracing() as tracer:
        batcher = Batcher(size)
        examples = [
            batcher.example(stand_in(x)) if b else stand_in(x) for x, b in zip(inputs, are_batches, strict=True)
        ]
        results = batcher.call(evaluator(body, on_values=True), *examples)
        outputs = [term_of(batcher.whole(as_value(x).node)) for x in results]
    return replace(body, inputs=inputs, outputs=outputs, checks=tracer.checks, wanted=())


@once_for_each_body
def _widened(body: Body) -> Body:
    def wide(dtype: Any) -> Any:
        return np.result_type(dtype, np.float64) if isinstance(dtype, np.dtype) and dtype.kind in "fc" else dtype

    new: dict[Any, Any] = {}
    for term in in_order([*body.inputs, *body.checks, *body.outputs]):
        params = scan_op.widened(term.params) if term.op is scan_op else {k: wide(v) for k, v in term.params.items()}
        dtype = (
            np.dtype([(name, wide(term.dtype[name])) for name in term.dtype.names or ()])
            if term.has_several
            else wide(term.dtype)
        )
        new[term] = replace(term, dtype=dtype, args=tuple(map(new.__getitem__, term.args)), params=params)
    inputs, outputs, checks = ([new[term] for term in terms] for terms in (body.inputs, body.outputs, body.checks))
    return replace(body, inputs=inputs, outputs=outputs, checks=checks)
