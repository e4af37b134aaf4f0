"""A program as ONNX nodes. Every length is written into a constant, which `batching` can then replace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import helper

from tinygrad_nn import ops
from tinygrad_nn.compiler.ir.looping import Body
from tinygrad_nn.compiler.ir.program import Program, Term, in_order
from tinygrad_nn.export import arrays, elementwise, layers
from tinygrad_nn.export.nodes import Nodes, Tensor, onnx_type, working_dtype
from tinygrad_nn.export.signature import Input
from tinygrad_nn.export.tracing import Trace
from tinygrad_nn.ops import Op


class Graph(Nodes):
    def __init__(self, trace: Trace, inputs: list[Input], output_names: list[str]) -> None:
        super().__init__()
        self.lines, self.line, self.outputs = trace.lines, ".", trace.program.outputs
        self.origins: dict[str, str] = {}  # the user's line for each name, to quote in errors
        results = self.program(trace.program, [Tensor(self, each.name, each.dtype) for each in inputs])
        for result, name in zip(results, output_names, strict=True):
            self.rename(result, name)

    def program(self, program: Program, inputs: Sequence[Tensor]) -> list[Tensor]:
        known: dict[Term, Any] = dict(zip(program.inputs, inputs, strict=True))
        for term in in_order(program.outputs):
            self.line, first = self.lines.get(term, self.line), len(self.nodes)
            if term.dtype.kind == "c":
                raise TypeError(f"ONNX can't compute with complex numbers, which the model makes{self.line}")
            if term.op is None:
                known[term] = known.get(term) or self.constant(term.value)
            elif term.op in (ops.detach, ops.assign):  # only the body of a scan keeps these
                known[term] = known[term.args[0]]
            elif term.is_result:
                known[term] = known[term.args[0]][term.params["index"]]
            elif term.has_several and term.op.name == "scan":
                known[term] = self._scan([known[arg] for arg in term.args], **term.params)
            else:
                known[term] = self._op(term, term.op, [known[arg] for arg in term.args]).astype(term.dtype)
            for node in self.nodes[first:]:
                for name in node.input:
                    self.origins.setdefault(name, self.line)
        return [known[term] for term in program.outputs]

    def _op(self, term: Term, op: Op, operands: list[Tensor]) -> Tensor:
        name = op.name if getattr(ops, op.name, None) is op else None  # a user's op may have the name of one of ours
        if rule := layers.RULES.get(op) or arrays.RULES.get(name or ""):
            return rule(term, *operands, **term.params)
        if name in elementwise.UNCAST_RULES:
            return elementwise.UNCAST_RULES[name](*operands, **term.params)
        if name in elementwise.EXACT_RULES:
            return elementwise.EXACT_RULES[name](*[each.astype(term.dtype) for each in operands])
        if name in elementwise.RULES:
            dtype = working_dtype(*([each.dtype for each in operands] if term.dtype == bool else [term.dtype]))
            return elementwise.RULES[name](*[each.astype(dtype) for each in operands], **term.params)
        raise TypeError(
            f"The model can't be exported, because ONNX has no form of the op {op.name!r}{self.line}\n"
            "Write that step with other NumPy functions, or do it outside the exported model."
        )

    def _scan(self, operands: list[Tensor], body: Body, length: int, reverse: bool) -> list[Tensor]:
        """The body reads the constants from the graph around it. A count of the turns makes sure of one sequence."""
        carries, sequences = body.carries, body.sequences
        moving, outer = carries + sequences, self.nodes
        turns = self.add("Range", 0, length, 1)
        terms = [*body.inputs[:moving], Term((), turns.dtype)]
        inputs, names = [Tensor(self, next(self.names), term.dtype) for term in terms], []
        self.nodes = []
        for result in self.program(body, [*inputs[:moving], *operands[moving:]]):
            names.append(next(self.names))
            self.rename(result, names[-1])
        inner = helper.make_graph(
            self.nodes, "body", _declared([each.name for each in inputs], terms), _declared(names, body.outputs)
        )
        self.nodes = outer
        given = [each.astype(term.dtype).name for each, term in zip([*operands[:moving], turns], terms, strict=True)]
        results = [Tensor(self, next(self.names), term.dtype) for term in body.outputs]
        settings: dict[str, Any] = {"num_scan_inputs": sequences + 1}
        if reverse:
            settings["scan_input_directions"] = [1] * (sequences + 1)
        if reverse and len(results) > carries:
            settings["scan_output_directions"] = [1] * (len(results) - carries)
        outer.append(helper.make_node("Scan", given, [each.name for each in results], body=inner, **settings))
        return results


def _declared(names: list[str], terms: Sequence[Term]) -> list[Any]:
    pairs = zip(names, terms, strict=True)
    return [helper.make_tensor_value_info(name, onnx_type(t.dtype), [None] * len(t.shape)) for name, t in pairs]
