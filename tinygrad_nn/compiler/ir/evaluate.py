"""The one evaluator: a program as a Python function, with a line for each op. Compiled code has to match it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from tinygrad_nn.compiler.ir.program import Program, Term, in_order

Evaluator = Callable[..., tuple[Any, ...]]
FEWEST_ELEMENTS_TO_FREE = 256


def evaluator(program: Program, on_values: bool = False) -> Evaluator:
    """A function from the inputs of `program` to a tuple of its outputs. Its attribute `source` is its text.

    It calls each op's NumPy kernel, or, `on_values`, the op itself, so that the work is recorded. As in the engine, a
    scalar is a NumPy scalar. An output may be an input, a constant or a view of one, so copy it before writing to it.
    """
    if on_values not in program.derived:
        program.derived[on_values] = _Source(program, on_values).function()
    return program.derived[on_values]


@np.errstate(all="ignore")
def interpret(program: Program, buffers: list[Any]) -> None:
    """Fill the outputs, as `Executable.run` does."""
    inputs = [np.asarray(x, term.dtype)[()] for term, x in zip(program.inputs, buffers, strict=False)]
    results = evaluator(program)(*inputs)
    if program.overwrites:  # a result may be a view of an input that is about to change
        results = tuple([result.copy() for result in results])
    fresh = iter(buffers[len(program.inputs) :])
    for position, result in enumerate(results):
        target = buffers[program.overwrites[position]] if position in program.overwrites else next(fresh)
        target[...] = result


class _Source:
    """Python source in which kernels, settings and constants are global names."""

    def __init__(self, program: Program, on_values: bool) -> None:
        self.on_values = on_values
        self.globals: dict[str, Any] = {}
        self._global_names: dict[int, str] = {}
        self.names = names = {term: f"x{at}" for at, term in enumerate(program.inputs)}
        self.lines = [f"def evaluate({self._listed(program.inputs)}):"]
        terms = [term for term in in_order([*program.checks, *program.outputs]) if term not in names]
        last_reader = {arg: term for term in terms for arg in term.args} | dict.fromkeys(program.outputs)
        for at, term in enumerate(terms):
            if term.op is None:
                names[term] = self._global(np.asarray(term.value, term.dtype)[()], "constant")
                continue
            names[term] = f"t{at}"
            self.lines.append(f"    t{at} = {self._call(term)}")
            if dead := [arg for arg in dict.fromkeys(term.args) if last_reader[arg] is term and _is_large(arg)]:
                self.lines.append(f"    del {self._listed(dead)}")
        self.lines.append(f"    return ({self._listed(program.outputs)}{',' * (len(program.outputs) == 1)})")

    def _listed(self, terms: Iterable[Term]) -> str:
        return ", ".join([self.names[term] for term in terms])

    def _global(self, thing: Any, role: str) -> str:
        if (name := self._global_names.get(id(thing))) is None:
            name = self._global_names[id(thing)] = f"{role if role.isidentifier() else 'op'}_{len(self.globals)}"
            self.globals[name] = thing
        return name

    def _call(self, term: Term) -> str:
        op: Any = term.op
        callee = self._global(op if self.on_values else op.kernel, op.name)
        settings = "".join([f", {name}={self._global(setting, name)}" for name, setting in term.params.items()])
        call = f"{callee}({self._listed(term.args)}{settings})"
        maker: Any = term.args[0].op if term.is_result else op
        if self.on_values or term.has_several:
            return call
        if not maker.is_built_in:
            return f"{self._global(partial(_checked, maker.name, term.shape, term.dtype), 'checked')}({call})"
        if term.shape or type(op.kernel) is np.ufunc:
            return call
        return f"{self._global(term.dtype.type, 'scalar')}({call})"

    def function(self) -> Evaluator:
        source = "\n".join(self.lines)
        exec(compile(source, f"{__file__} (generated)", "exec"), self.globals)
        function = self.globals.pop("evaluate")  # left among its own globals, it would be a reference cycle
        function.source = source
        return function


def _is_large(term: Term) -> bool:
    return term.op is not None and (term.has_several or math.prod(term.shape) >= FEWEST_ELEMENTS_TO_FREE)


def _checked(name: str, shape: tuple[int, ...], dtype: np.dtype[Any], result: Any) -> Any:
    """What a user's kernel returned, in the form that its shape rule promised."""
    if np.shape(result) != shape:
        raise ValueError(
            f"The op {name!r} returned shape {np.shape(result)}, but its shape rule promised {shape}. "
            "Correct the rule, or declare the op with Op.general and no rule."
        )
    return np.asarray(result, dtype)[()]
