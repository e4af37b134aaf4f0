"""`debug`: an interpreter that runs each op at once, notes the user's line on its node, and stops at the first NaN."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_nn.checks.origins import backward_origin, forward_origin
from tinygrad_nn.checks.reals import as_one_array
from tinygrad_nn.engine import Interpreter, Node, Value, effects
from tinygrad_nn.engine.backward import pull_back
from tinygrad_nn.engine.mode import interpreting, thread
from tinygrad_nn.engine.value import apply, expand
from tinygrad_nn.ops import Op, Params
from tinygrad_nn.transforms.tape import Tape

_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(np.__file__) + os.sep)
_SWEEP = inspect.unwrap(Tape.run).__code__


@contextlib.contextmanager
def debug() -> Iterator[None]:
    """Inside `with debug():` ops remember your line, `jit` runs eagerly, and the first NaN raises FloatingPointError.

    So does a backward pass that makes a gradient NaN or infinite, before any `.grad` has changed.

    >>> with tn.debug():
    ...     np.log(Value(-1.0))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    FloatingPointError: NaN was first made by log: log(-1) = NaN. ...
    """
    with interpreting(Debugger(thread.mode.interpreter)):
        yield


class SourceLine(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f'  File "{self.file}", line {self.number}, in {self.function}\n    {text}'.rstrip()


class TracedNode(Node):
    """A node that knows the user's `line`. If a derivative rule made it, `rule_of` is the node whose rule that was."""

    __slots__ = ("line", "rule_of")
    line: SourceLine | None
    rule_of: Node | None


class Caller(NamedTuple):
    line: SourceLine | None
    rule_of: Node | None
    is_differentiating: bool


def _caller() -> Caller:
    frame, line, rule_of, is_differentiating = inspect.currentframe(), None, None, False
    while frame is not None:
        code = frame.f_code
        if line is None and not code.co_filename.startswith(_LIBRARIES):
            line = SourceLine(code.co_filename, frame.f_lineno, code.co_name)
        if code is pull_back.__code__:
            rule_of = rule_of or frame.f_locals.get("node")
        is_differentiating |= code is pull_back.__code__ or code is _SWEEP
        frame = frame.f_back
    return Caller(line, rule_of, is_differentiating)


class Debugger(Interpreter):
    """A rule or a composite op may make a NaN and then drop it, so only what they hand back is held against them."""

    def __init__(self, outer: Interpreter | None) -> None:
        self.outer = outer
        self.depth = 0  # of composite ops

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        caller = _caller()
        if op.family == "composite":
            self.depth += 1
            try:
                node = expand(op, inputs, params)
            finally:
                self.depth -= 1
        else:
            node = self._run(op, inputs, params, caller)
        if not self.depth and not caller.is_differentiating:
            self._refuse_nan(node)
        return node

    def _run(self, op: Op, inputs: tuple[Node, ...], params: Params, caller: Caller) -> Node:
        with interpreting(self.outer), np.errstate(invalid="ignore"):
            made = apply(op, [Value.of(source) for source in inputs], params).node
            array = made.computed()
        is_kept = (
            made.requires_grad or not np.isfinite(as_one_array(array)).all()
        )  # an origin can be traced through constants too
        node = TracedNode(array, made.requires_grad, op, inputs if is_kept else (), params, thread.mode.scope)
        node.line, node.rule_of = caller.line, caller.rule_of
        return node

    def _refuse_nan(self, node: Node) -> None:
        if np.isnan(as_one_array(node.computed())).any():
            with interpreting(None):
                raise FloatingPointError(str(forward_origin(node)))

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        if effect is effects.backward:
            root, seed = args
            start = np.ones(root.value.shape, root.value.dtype)[()] if seed is None else seed.computed()
            if origin := backward_origin(root, start):
                raise FloatingPointError(str(origin))
        with interpreting(self.outer):
            return effect(*args)

    def release(self, value: Value) -> Any:
        self._refuse_nan(value.node)
        return value.data

    def flush(self, needed: Node | None = None) -> None:
        if self.outer is not None:
            with interpreting(self.outer):
                self.outer.flush(needed)

    def rebinding(self, value: Value) -> None:
        if self.outer is not None:
            self.outer.rebinding(value)
