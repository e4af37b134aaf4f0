"""The function under test, as a pure float64 function of one flat vector that holds all its inputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from tinygrad_nn.checks.reals import PARTS, as_reals, from_reals, real_shape, real_size, wide_dtype
from tinygrad_nn.checks.sandbox import Sandbox, is_narrow
from tinygrad_nn.checks.wording import element
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.arrays import own_array
from tinygrad_nn.engine.mode import interpreting, recording, transforming
from tinygrad_nn.engine.node import Leaf, for_user
from tinygrad_nn.nn import Module
from tinygrad_nn.ops import Array, Op, Shape
from tinygrad_nn.ops.families import fill_batches
from tinygrad_nn.transforms.batcher import Batcher


@dataclass(eq=False)
class Variable:
    """An input that is checked. `holder` is the user's own Value, which is pointed at each trial point in turn."""

    name: str
    start: Array
    holder: Value | None = None


@dataclass
class Call:
    """One call of the function: its results as one flat Value, and the leaf that stood for each variable."""

    result: Value
    leaves: list[Node]
    shape: Shape  # of the result before it was flattened. A complex one has a last axis for its two parts
    sandbox: Sandbox
    lower_orders: list[Node] = field(default_factory=list)  # if the result is a derivative: what it was taken from


class Subject:
    """`function(*inputs)`. Floats are its variables; whole numbers are too, if there is nothing else to vary."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Any]) -> None:
        self.function = function
        self._widened: dict[Value, Node] = {}
        names = _argument_names(function, len(inputs))
        for kinds in ("fc", "fciu"):
            self.variables: list[Variable] = []
            self._holders: dict[Value, Variable] = {}
            self._find(getattr(function, "__self__", function), "", "")
            found = [
                self._find(given, name, kinds)
                for given, name in zip(inputs, names or _numbered(len(inputs)), strict=True)
            ]
            if self.variables:
                break
        self.arguments = found if names else []
        if not inputs and not self.variables:
            self._find(list(self.call(np.empty(0)).sandbox.captured), "captured", "")
        self.ends = np.cumsum([real_size(variable.start) for variable in self.variables], dtype=int)
        if not self.variables:
            raise ValueError(
                "gradcheck found nothing to differentiate. Pass the point to check at, as in gradcheck(f, x): "
                "numbers, arrays, Modules, or Values that need a gradient."
            )
        self.start = np.concatenate([np.ravel(as_reals(variable.start)) for variable in self.variables])
        if np.isnan(self.start).any():
            where = self.name_of(int(np.isnan(self.start).argmax()))
            raise ValueError(f"{where} is NaN. Check the gradient at a point that has none.")

    def widen_captured(self, call: Call) -> bool:
        """From now on the narrow floats that `call` captured are float64, even to code that asks. Were there any?"""
        for value in call.sandbox.captured:
            if is_narrow(value.dtype) and value not in self._holders:
                node, dtype = value.node, wide_dtype(value.dtype)
                self._widened[value] = Node(node.computed().astype(dtype), node.requires_grad, leaf=Leaf(node.label))
        return bool(self._widened)

    def _find(self, given: Any, name: str, kinds: str) -> Any:
        """`given`, with a Variable in the place of each array that is to be checked."""
        if isinstance(given, Module):
            for path, parameter in given.named_parameters():
                self._find(parameter, f"{name}.{path}".lstrip("."), kinds)
        elif isinstance(given, Value):
            if given.requires_grad and given not in self._holders:
                holder = None if isinstance(given, Value) and given._view is not None else given
                name = given.label if given.label and not given.is_parameter else name
                self._holders[given] = self._add(name, given.node.computed(), holder)
            return self._holders.get(given, given)
        elif _is_numeric(given):
            array = own_array(given)
            if array.dtype.kind in kinds:
                return self._add(name, array, None)
        elif isinstance(given, dict | list | tuple):
            return _rebuilt(given, lambda key, item: self._find(item, f"{name}[{key!r}]", kinds))
        return given

    def _add(self, name: str, array: Array, holder: Value | None) -> Variable:
        self.variables.append(Variable(name, array.astype(wide_dtype(array.dtype)), holder))
        return self.variables[-1]

    def locate(self, position: int) -> tuple[Variable, tuple[int, ...]]:
        """The variable, and the index in it, of a position in the flat vector."""
        which = int(np.searchsorted(self.ends, position, side="right"))
        variable = self.variables[which]
        offset = (position - self.ends[which]) * variable.start.size // real_size(variable.start) + variable.start.size
        return variable, tuple(map(int, np.unravel_index(offset, variable.start.shape)))

    def name_of(self, position: int) -> str:
        """How a message names a position in the flat vector: `w[2]`, or `z[2].imag`."""
        variable, index = self.locate(position)
        part = PARTS[(position - self.ends[self.variables.index(variable)]) % 2]
        return element(variable.name, index) + (part if variable.start.dtype.kind == "c" else "")

    def call(self, point: Array) -> Call:
        """Call the function on Values."""
        return self._call(point, Value.of)

    def call_on_arrays(self, point: Array) -> Call:
        """Call the function on plain arrays, for it need not be one that the engine can differentiate."""
        return self._call(point, _as_array)

    def ask(self, function: Callable[..., Any]) -> Any:
        """What another function of the same arguments returns at the starting point."""
        with self._sandbox():
            return function(*_filled(self.arguments, self._leaves_at(self.start), _as_array))

    def results_at(self, points: Array) -> Array | None:
        """A row of results for each of `points`, from one call under `vmap`. None if the function can't run so."""
        try:
            with self._sandbox():
                batcher = Batcher(len(points))
                leaves = self._placed([batcher.example(batch).node for batch in self._split(points)])
                result, _ = batcher.call(self._flat_result, leaves, Value.of)
                return batcher.whole(result.node).node.computed()
        except (TypeError, ValueError, RuntimeError, ArithmeticError, IndexError):
            return None
        finally:
            self.call(self.start)  # so that whatever the function stores holds numbers again, and no example

    def _call(self, point: Array, present: Callable[[Node], Any]) -> Call:
        with self._sandbox() as sandbox:
            leaves = self._leaves_at(point)
            result, shape = self._flat_result(leaves, present)
            return Call(Value.of(result.node), list(leaves.values()), shape, sandbox)

    def _flat_result(self, leaves: dict[Variable, Node], present: Callable[[Node], Any]) -> tuple[Value, Shape]:
        return _flattened(self.function(*_filled(self.arguments, leaves, present)))

    def _split(self, points: Array) -> Iterator[Array]:
        """Each variable's part of a flat vector, or of a stack of them."""
        end = 0
        for variable in self.variables:
            start, end = end, end + real_size(variable.start)
            yield from_reals(points[..., start:end], variable.start)[()]

    def _leaves_at(self, point: Array) -> dict[Variable, Node]:
        pairs = zip(self.variables, self._split(point), strict=True)
        return self._placed([Node(array, True, leaf=Leaf(variable.name)) for variable, array in pairs])

    def _placed(self, nodes: list[Node]) -> dict[Variable, Node]:
        """Give each variable its node, and point the user's own Values at theirs."""
        leaves = dict(zip(self.variables, nodes, strict=True))
        for variable, leaf in leaves.items():
            if variable.holder is not None:
                variable.holder._rebind(leaf)
        return leaves

    @contextmanager
    def _sandbox(self) -> Iterator[Sandbox]:
        sandbox = Sandbox()
        try:
            with interpreting(sandbox), recording(True), transforming(), np.errstate(all="ignore"):
                for value, node in self._widened.items():
                    value._rebind(node)
                yield sandbox
        finally:
            sandbox.undo()


def _as_array(leaf: Node) -> Any:
    return for_user(leaf.value)


def _filled(argument: Any, leaves: dict[Variable, Node], present: Callable[[Node], Any]) -> Any:
    """An argument with the leaf of each of its variables, as `present` shows it, and a copy of each other array."""
    if isinstance(argument, Variable):
        return present(leaves[argument]) if argument.holder is None else argument.holder
    if isinstance(argument, dict | list | tuple):
        return _rebuilt(argument, lambda _, item: _filled(item, leaves, present))
    return argument.copy() if isinstance(argument, np.ndarray) else argument


def _is_numeric(given: Any) -> bool:
    """Whether it is a number, an array, a table, or nested lists of plain numbers."""
    if isinstance(given, list):
        return bool(given) and all(
            isinstance(item, list | int | float | complex | np.number) and _is_numeric(item) for item in given
        )
    return isinstance(given, int | float | complex) or (
        hasattr(given, "__array__") and not isinstance(given, str | type)
    )


def _rebuilt(container: Any, change: Callable[[Any, Any], Any]) -> Any:
    if isinstance(container, dict):
        return {key: change(key, item) for key, item in container.items()}
    items = [change(i, item) for i, item in enumerate(container)]
    return container._make(items) if hasattr(container, "_make") else type(container)(items)


def parts_of(result: Any) -> Iterator[Any]:
    """The arrays in nested lists, tuples and dicts."""
    if isinstance(result, Mapping | list | tuple):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from parts_of(item)
    else:
        yield result


def _flattened(result: Any) -> tuple[Value, Shape]:
    parts = [
        part if isinstance(part, Value) else Value(part, requires_grad=False)
        for part in parts_of(result)
        if part is not None
    ]
    if not parts:
        raise TypeError(f"The function that gradcheck was given returned {result!r}. Let it return what it computes.")
    flat = joined(*parts)
    return flat, real_shape(parts[0]) if len(parts) == 1 else flat.shape


def _joined_batch(*parts: Array) -> Array:
    rows = [as_reals(part).reshape(len(part), real_size(part[0])) for part in fill_batches(parts)]
    return np.concatenate(rows, 1, dtype=np.float64)


def _joined(*parts: Array) -> Array:
    return np.concatenate([np.ravel(as_reals(part)) for part in parts], dtype=np.float64)


@Op.general(_joined, batch=_joined_batch)
def joined(g: Array, y: Array, *parts: Array) -> Any:
    """All elements in one real vector. With the usual reshape, a fault in that op's rule could cancel itself."""
    ends = accumulate(map(real_size, parts))
    return tuple(from_reals(g[end - real_size(part) : end], part) for part, end in zip(parts, ends, strict=True))


def _numbered(count: int) -> list[str]:
    return [f"input{i}" for i in range(count)]


def _argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """What the function calls its first `count` arguments. Empty if it takes none, and so must capture its inputs."""
    numbered = _numbered(count)
    function = function.kernel if isinstance(function, Op) else function
    try:
        parameters = inspect.signature(function.forward if isinstance(function, Module) else function).parameters
    except ValueError:  # built-in functions may have no signature
        return numbered
    names = [name for name, p in parameters.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + numbered[len(names) :] if parameters else []
