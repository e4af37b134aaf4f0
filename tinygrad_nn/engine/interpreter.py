"""The engine's one hook. `jit`, `vmap` and `debug` each install an interpreter, which is then handed every op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinygrad_nn.engine.mode import flush, thread
from tinygrad_nn.engine.node import Node
from tinygrad_nn.engine.value import Value, as_nodes, wrap
from tinygrad_nn.ops import Op, Params


class Interpreter:
    __slots__ = ()
    presumes_finite = False  # whether it starts again, with more care, if a gradient turns out NaN: see `marks`

    def handle(self, op: Op, operands: Sequence[Any], params: Params) -> Value:
        """The result of `op`."""
        return wrap(self.apply(op, tuple(as_nodes(operands)), params, operands), op, operands, params)

    def apply(self, op: Op, inputs: tuple[Node, ...], params: Params, operands: Sequence[Any]) -> Node:
        """The node for `op` of `inputs`, which the caller passed as `operands`. Its value may be `Pending`."""
        raise NotImplementedError

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        """Do something that changes gradients or parameters: one of the functions in `effects`."""
        raise NotImplementedError

    def flush(self, needed: Node | None = None) -> None:
        """Catch up, because the value of `needed`, or else a gradient or an optimizer's state, is about to be used."""

    def release(self, value: Value) -> Any:
        """`value` for a caller who expects a plain array."""
        return value.data

    def stands_for_array(self, value: Value) -> bool:
        """Whether the caller's code would be holding a plain array here, if this interpreter were not installed."""
        return False

    def rematerialises(self) -> bool:
        """`checkpoint` asks this. True means that the interpreter will itself see to computing what follows again."""
        return False

    def observe(self, owner: Any, attribute: str) -> None:
        """What follows depends on this attribute: a module's `training`, say, or the `node` of a Value."""

    def rebinding(self, value: Value) -> None:
        """`value` is about to be pointed at another node."""


class Delegate(Interpreter):
    """Hands everything on to the interpreter that it replaced, or to the eager engine. A subclass looks on."""

    def __init__(self) -> None:
        self.outer: Interpreter | None = thread.mode.interpreter
        self.presumes_finite = self.outer is not None and self.outer.presumes_finite

    def outside(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function` under the interpreter that this one replaced."""
        mode = thread.mode
        installed, mode.interpreter = mode.interpreter, self.outer
        try:
            return function(*args)
        finally:
            mode.interpreter = installed

    def perform(self, effect: Callable[..., Any], *args: Any) -> Any:
        return self.outside(effect, *args)

    def flush(self, needed: Node | None = None) -> None:
        self.outside(flush, needed)

    def release(self, value: Value) -> Any:
        return self.outside(self.outer.release if self.outer else super().release, value)

    def stands_for_array(self, value: Value) -> bool:
        return self.outer is not None and self.outer.stands_for_array(value)

    def rematerialises(self) -> bool:
        return self.outer is not None and self.outer.rematerialises()

    def observe(self, owner: Any, attribute: str) -> None:
        if self.outer is not None:
            self.outer.observe(owner, attribute)

    def rebinding(self, value: Value) -> None:
        if self.outer is not None:
            self.outside(self.outer.rebinding, value)
