"""What each thread is doing with its ops: whether it records them, inside which module, and who runs them."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tinygrad_nn import engine

if TYPE_CHECKING:
    from tinygrad_nn.engine.node import Node
    from tinygrad_nn.engine.value import Value
    from tinygrad_nn.ops import Op, Params

Scope = tuple[Any, Any] | None  # (the scope around this one, the module or composite op that is being called)


class Interpreter:
    """The engine's one hook. `jit`, `vmap` and `debug` each install one, and every op is then handed to it."""

    presumes_finite = False  # whether it starts again, with more care, if a gradient turns out NaN: see `marks`

    def handle(self, op: Op, operands: Sequence[Any], params: Params) -> Value:
        """The result of `op`."""
        node = self.apply(op, tuple(engine.value.as_nodes(operands)), params, operands)
        return engine.value.wrap(node, op, operands, params)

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

    def observe(self, owner: Any, attribute: str) -> None:
        """What follows depends on this attribute: a module's `training`, say, or the `node` of a Value."""

    def rebinding(self, value: Value) -> None:
        """`value` is about to be pointed at another node."""

    def link(self) -> None:
        """The graph so far is about to be read."""


class Mode:
    __slots__ = ("interpreter", "recording", "scope")

    def __init__(self) -> None:
        self.recording = True
        self.scope: Scope = None
        self.interpreter: Interpreter | None = None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


thread = _Thread()


class Setting:
    """A context manager, or a decorator, that changes one attribute of this thread's mode for a while."""

    def __init__(self, attribute: str, value: Any) -> None:
        self.attribute, self.value = attribute, value
        self.earlier: dict[Mode, list[Any]] = {}  # one object may be entered twice, or by two threads

    def __enter__(self) -> None:
        mode = thread.mode
        self.earlier.setdefault(mode, []).append(getattr(mode, self.attribute))
        setattr(mode, self.attribute, self.value)

    def __exit__(self, *exception: object) -> None:
        mode = thread.mode
        setattr(mode, self.attribute, self.earlier[mode].pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def within(*args: Any, **kwargs: Any) -> Any:
            with Setting(self.attribute, self.value):
                return function(*args, **kwargs)

        return within


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Stop recording in this thread: `with no_grad():`, or as a decorator.

    >>> with tn.no_grad():
    ...     (Value(3.0) * 2).requires_grad
    False
    """
    return recording(False) if function is None else recording(False)(function)


def recording(is_on: bool) -> Setting:
    return Setting("recording", is_on)


def interpreting(interpreter: Interpreter | None) -> Setting:
    return Setting("interpreter", interpreter)


def flush(needed: Node | None = None) -> None:
    if (interpreter := thread.mode.interpreter) is not None:
        interpreter.flush(needed)


def call_in_scope(owner: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call `function`, and let the nodes that it makes remember that they were made inside `owner`."""
    mode = thread.mode
    outer = mode.scope
    mode.scope = (outer, owner)
    try:
        return function(*args, **kwargs)
    finally:
        mode.scope = outer
