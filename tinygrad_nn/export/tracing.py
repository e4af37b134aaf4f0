"""Calling a model on symbols, which gives its program for one batch size."""

from __future__ import annotations

import contextlib
import dis
import linecache
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.compiler.ir.program import Program, Term
from tinygrad_nn.compiler.ir.tracing import Symbol, Tracer, infer, symbol, term_of
from tinygrad_nn.engine import Node, Pending, Value, no_grad
from tinygrad_nn.engine.mode import interpreting, thread
from tinygrad_nn.engine.value import apply
from tinygrad_nn.export.layers import has_layer_rule
from tinygrad_nn.export.signature import Signature, named_leaves
from tinygrad_nn.nn.random import streams
from tinygrad_nn.ops import Op, Params
from tinygrad_nn.training.evaluation import Forward
from tinygrad_nn.training.modes import evaluating

_COMPARISONS = dis.opmap["COMPARE_OP"], dis.opmap["CONTAINS_OP"]


@dataclass
class Trace:
    program: Program
    output_names: list[str]
    lines: dict[Term, str]  # where the user's code made each term
    route: dict[Any, str]  # each expression of the user's that ran an op, and its line
    thresholds: set[int]  # the whole numbers to which the user's code may have compared the batch size


def trace(model: Callable[..., Any], signature: Signature, batch_size: int | None) -> Trace:
    modules = model.modules() if isinstance(model, nn.Module) else []
    state = [*model.parameters(), *model.buffers()] if isinstance(model, nn.Module) else []
    inputs = [symbol(each.shape_for(batch_size), each.dtype) for each in signature.inputs]
    terms, tracer = list(map(term_of, inputs)), _Exporter(state)
    with _attributes_restored(modules), evaluating(modules), no_grad(), interpreting(tracer):
        outputs = named_leaves("output", Forward(model)(signature.arguments(inputs)))
        if isinstance(model, nn.Module) and not {*map(id, state)} <= {*map(id, model.parameters() + model.buffers())}:
            raise TypeError("The model replaces one of its buffers when it is called, but an ONNX file keeps no state.")
        results = [term_of(output if isinstance(output, Value) else np.asarray(output)) for output in outputs.values()]
    if not results or any(term.dtype.kind not in "fciub" for term in results):
        raise TypeError("An exported model must return an array, or a tuple, list or dict of arrays.")
    return Trace(Program(terms, results), list(outputs), tracer.lines, tracer.route, tracer.thresholds)


@contextlib.contextmanager
def _attributes_restored(modules: list[nn.Module]) -> Iterator[None]:
    """What a `forward` keeps in an attribute would otherwise be left there as a symbol, with no numbers."""
    before = [dict(vars(module)) for module in modules]
    try:
        yield
    finally:
        for module, attributes in zip(modules, before, strict=True):
            vars(module).clear()
            vars(module).update(attributes)


class _Exporter(Tracer):
    """Computes at once what does not depend on the inputs, and keeps whole the layers that ONNX has nodes for."""

    def __init__(self, state: list[Value]) -> None:
        super().__init__()
        self.state, self.lines = set(map(id, state)), dict[Term, str]()
        self.route: dict[Any, str] = {}
        self.thresholds: set[int] = set()

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        # A gradient that is taken inside the function needs the graph of every primitive op.
        is_recorded = thread.mode.recording and any(node.requires_grad for node in inputs)
        if not is_recorded and not any(isinstance(node.value, Pending) for node in inputs):
            with interpreting(None):
                return apply(op, list(map(Value.of, inputs)), params).node
        if not is_recorded and has_layer_rule(op, [node.value for node in inputs]):
            spec = infer(op, inputs, params)
            assert spec is not None
            node = self.primitive(op, inputs, params, spec)
        else:
            node = super().apply(op, inputs, params, operands)
        if type(node.value) is Symbol and node.value.term not in self.lines:
            self.lines[node.value.term] = self.route[_users_expression()] = _users_line()
            self.thresholds.update(_thresholds())
        return node

    def refuse(self) -> NoReturn:
        raise TypeError(
            f"The model can't be exported, because its Python reads numbers that depend on the input{_users_line()}\n"
            "An ONNX file holds only array operations. Use np.where in the place of `if` and of boolean masks, tn.scan "
            "for a loop, and no .item(), .data or print."
        )

    def perform(self, effect: Callable[..., Any], *args: Any) -> NoReturn:
        raise TypeError(f"The model can't be exported, because it changes gradients or parameters{_users_line()}")

    def rebinding(self, value: Value) -> None:
        if value is streams.key:
            raise TypeError(
                f"The model can't be exported, because it draws random numbers{_users_line()}\nDraw them only in "
                "training mode, or pass them as an input. If a function calls a module, call its eval() first."
            )
        if id(value) in self.state or value.is_parameter or _is_buffer(value):
            raise TypeError(
                f"The model can't be exported, because it changes a parameter or buffer{_users_line()}\nAn ONNX file "
                "keeps no state. If a function calls a module, call that module's eval() first."
            )


def _is_buffer(value: Value) -> bool:
    """Whether a module that is being called holds `value`."""
    scope = thread.mode.scope
    while scope is not None:
        scope, owner = scope
        if isinstance(owner, nn.Module) and any(held is value for held in vars(owner).values()):
            return value._peek().leaf is not None
    return False


def _is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in ("tinygrad_nn", "numpy")


def _users_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and not _is_users(frame):
        frame = frame.f_back
    return frame


def _thresholds() -> Iterator[int]:
    """The whole numbers that the model's running functions name, if they read a length and compare something."""
    frame: FrameType | None = sys._getframe()
    while frame and (code := frame.f_code) is not trace.__code__:
        names, operations = code.co_names, code.co_code[::2]
        if _is_users(frame) and {"len", "shape"} & {*names} and any(op in operations for op in _COMPARISONS):
            named = [*code.co_consts, *frame.f_locals.values(), *map(frame.f_globals.get, names)]
            named += [vars(owner).get(name) for owner in named if hasattr(owner, "__dict__") for name in names]
            named += [item for items in named if isinstance(items, tuple | frozenset) for item in items]
            yield from (number for number in named if type(number) is int)
        frame = frame.f_back


def _users_expression() -> tuple[Any, ...]:
    """The file, lines and columns of what the user's code is computing."""
    frame = _users_frame()
    return frame.f_code.co_filename, *next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))


def _users_line() -> str:
    """The end of a sentence that quotes the innermost line that is not the library's."""
    frame = _users_frame()
    file, number = frame.f_code.co_filename, frame.f_lineno
    return f", at {file}, line {number}:\n    {linecache.getline(file, number).strip()}".rstrip(": \n")
