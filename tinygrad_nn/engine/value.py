"""`Value`, and `apply`, which computes an op on Values and records it.

A Value is a handle to a node. Nodes never change, so assignment points the handle at a new node, and every graph
that was recorded earlier stays right.

While its numbers can change behind its back, as when the user holds its `.data`, a Value points at a `Draft`, which
makes the node on request. A Draft is false and a Node is true, so in `self._node or ...` the right side is for drafts.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.engine import effects, writing
from tinygrad_nn.engine.array_like import ArrayLike
from tinygrad_nn.engine.arrays import NUMBERS, as_nodes, check_dtype, own_array
from tinygrad_nn.engine.backward import Gradients, backward, pull_back
from tinygrad_nn.engine.drafts import Rows
from tinygrad_nn.engine.marks import Marks
from tinygrad_nn.engine.mode import between_steps, call_in_scope, flush, recording, thread
from tinygrad_nn.engine.node import DIFFERENTIABLE, NO_PARAMS, Leaf, Node, Pending, history, run
from tinygrad_nn.engine.views import View, view_of
from tinygrad_nn.ops import Op, Params, Shape
from tinygrad_nn.ops.numpy_api.arguments import as_operand, holds_operand
from tinygrad_nn.ops.numpy_api.subscripts import get_item, plain_ranges

__all__ = ["Folded", "Value", "apply", "as_nodes", "expand", "handle", "value_gradients", "wrap"]
_new, _FLOATS = object.__new__, (np.float32, np.float64)


def apply(op: Op, operands: Sequence[Any], params: Params) -> Value:
    """Compute `op`, and record it if a gradient may have to flow back through it."""
    mode = thread.mode
    if mode.interpreter is not None:
        return mode.interpreter.handle(op, operands, params)
    inputs = as_nodes(operands)
    if op.family == "composite":
        return handle(op.as_one_node(inputs, params) or expand(op, inputs, params))
    arrays, wanted = [], False
    for source in inputs:
        arrays.append(source.value if type(source.value) is np.ndarray else source.computed())
        wanted |= source.requires_grad
    result = run(op, arrays, params)
    if wanted and mode.recording and op.rule and result.dtype.kind in DIFFERENTIABLE:
        node = Node(result, True, op, tuple(inputs), params, mode.scope)
    else:  # no history is kept, except that a sigmoid remembers its logits for the losses
        node = Node(result, False, op, (Node(arrays[0]),) if op is ops.sigmoid else ())
    return wrap(node, op, operands, params)


def _arithmetic(op: Op) -> Callable[[Value, Any], Value]:
    """The method for one of + - * /. It means `apply`, and has a quick path for the usual operands."""
    kernel = op.kernel

    def method(self: Value, other: Any) -> Value:
        a, mode = self._node, thread.mode
        if mode.interpreter is None and type(a) is Node and a.requires_grad and mode.recording:
            b = other._node if isinstance(other, Value) else type(other) is float and Node(a.value.dtype.type(other))
            if type(b) is Node:
                value = _new(Value)
                value._node = Node(kernel(a.value, b.value), True, op, (a, b), NO_PARAMS, mode.scope)
                return value
        return apply(op, (self, other), NO_PARAMS)

    return method


def _function(op: Op) -> Callable[[Value], Value]:
    """The method for a function such as `tanh`, with the same quick path."""
    kernel = op.kernel

    def method(self: Value) -> Value:
        a, mode = self._node, thread.mode
        if mode.interpreter is None and type(a) is Node and a.requires_grad and mode.recording:
            return handle(Node(kernel(a.value), True, op, (a,), NO_PARAMS, mode.scope))
        return apply(op, (self,), NO_PARAMS)

    return method


def handle(node: Node) -> Value:
    value = _new(Value)
    value._node = node
    return value


def wrap(node: Node, op: Op, operands: Sequence[Any], params: Params) -> Value:
    """A handle for the result of an op, which is a view of the operand where NumPy's result would be."""
    value = _new(Value)
    value._node = view_of(operands[0], node, op, params) if op.is_view and op.gives_view(node.value.shape) else node
    return value


def expand(op: Op, inputs: Sequence[Node], params: Params) -> Node:
    """Run a composite op as the ops that it is made of."""
    result = call_in_scope(op, op.kernel, list(map(handle, inputs)), params)
    (node,) = as_nodes([result])
    if node in inputs:
        node = apply(ops.copy, (result,), NO_PARAMS).node
    if node.requires_grad:
        node.operands = tuple(inputs)
    return node


class Folded(Node):
    """A node that may stand for a whole composite op. A backward pass opens it, unless it has a `pull` of its own."""

    __slots__ = ()
    pull: Any = None  # the function from its gradient to those of its inputs

    def opened(self) -> Node:
        with recording(True):
            return expand(self.op, self.inputs, self.params)  # type: ignore[arg-type]


class Value(ArrayLike):
    """A number or an array that remembers how it was computed, so that gradients can flow back.

    >>> a, b = Value(2.0), Value(-3.0)
    >>> (a * b + a).backward()
    >>> a.grad, b.grad
    (-2.0, 2.0)
    """

    __slots__ = ("__weakref__", "_node")
    _node: Any  # a Node, which is true, or a Draft, which is false
    _apply, _handle = staticmethod(apply), staticmethod(handle)
    __add__, __sub__, __mul__, __truediv__ = map(_arithmetic, (ops.add, ops.subtract, ops.multiply, ops.divide))
    exp, log, sqrt, tanh, relu = map(_function, (ops.exp, ops.log, ops.sqrt, ops.tanh, ops.relu))
    is_parameter = False  # a parameter is only ever written to on purpose, under no_grad

    def __init__(self, data: Any, *, label: str | None = None, requires_grad: bool = True, dtype: Any = None) -> None:
        if type(data) is not float and holds_operand(data):
            self._node = _node_from(as_operand(data), requires_grad, dtype, self.is_parameter)
            if label is not None:
                self.label = label
            return
        array = np.float64(data) if type(data) is float else own_array(data)
        if dtype is not None or (requires_grad and array.dtype.kind not in "fc"):
            array = array.astype(np.dtype(dtype).type)  # in native byte order; np.dtype(None) is float64
            check_dtype(array.dtype, requires_grad)
        self._node = Node(array, bool(requires_grad), None, (), NO_PARAMS, None, Leaf(label))

    @classmethod
    def of(cls, node: Node) -> Self:
        """A new handle to a node."""
        value = _new(cls)
        value._node = node
        return value

    @property
    def node(self) -> Node:
        """The recorded graph that ends here, with whatever has been written into `.data` taken into account."""
        if (interpreter := thread.mode.interpreter) is not None:
            interpreter.observe(self, "node")
        return (held := self._node) or held.resolve(self)

    def _peek(self) -> Node:
        """The node, for questions that no edit of the data can affect."""
        return (held := self._node) or held.peek(self)

    def _rebind(self, node: Any) -> None:
        if (interpreter := thread.mode.interpreter) is not None:
            interpreter.rebinding(self)
        earlier, self._node = self._node, node
        if not earlier:  # a Draft
            earlier.end()

    @property
    def _view(self) -> View | None:
        return self._node if type(self._node) is View else None

    @property
    def base(self) -> Value | None:
        """The Value that it is a view of, if any."""
        return self._node.base if self._shares_memory() else None

    @property
    def data(self) -> Any:
        """A float for a scalar, otherwise an ndarray. Writing to it changes this Value but no recorded graph."""
        return writing.lend_data(self) if self._view is None else self._view.lend_data(self)

    @data.setter
    def data(self, data: Any) -> None:
        if self._view is not None:
            with recording(False):
                self[...] = handle(writing.edited(self, self.node, data))
        elif type(self._node) is not writing.Loan or data is not self._node.array:  # as in `v.data -= step`
            self._rebind(writing.edited(self, self.node, data))

    @property
    def grad(self) -> Any:
        """The gradient, shaped like `data`: a leaf's sum over all passes, or an intermediate's from the last one."""
        node = self._peek()
        return writing.lend_gradient(node) if node.leaf and node.value.shape else node.grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if gradient is None or (type(gradient) in NUMBERS and gradient == 0):
            self.zero_grad()
        else:
            writing.set_gradient(self._peek(), gradient)

    @property
    def label(self) -> str | None:
        """The name that drawings and messages use."""
        return self._peek().label

    @label.setter
    def label(self, label: str | None) -> None:
        node = self._peek()
        (node.leaf or node).name = label

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to it. Set it to False to freeze a parameter."""
        return self._peek().requires_grad

    @requires_grad.setter
    def requires_grad(self, is_required: bool) -> None:
        node = self.node
        if bool(is_required) != node.requires_grad:
            check_dtype(self.dtype, is_required)
            self._rebind(Node(self._array(), bool(is_required), leaf=node.leaf or Leaf(node.name)))

    @property
    def shape(self) -> Shape:
        return ((held := self._node) or held.peek(self)).value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return ((held := self._node) or held.peek(self)).value.dtype

    def backward(self, grad: Any = None) -> None:
        """Add the gradient of this Value to `.grad` of every leaf that it depends on.

        A Value with several elements needs `grad`, the weight of each.
        """
        node = self._node or self.node
        is_plain = grad is None and node.requires_grad and not node.value.shape and node.value.dtype.kind == "f"
        backward(node, None if is_plain else _checked_seed(node, grad))

    def zero_grad(self) -> None:
        """Clear the gradient."""
        effects.clear_gradients([self])

    def detach(self) -> Value:
        """The same numbers, cut off from the graph."""
        return apply(ops.detach, (self,), NO_PARAMS)

    def item(self, *index: int) -> Any:
        """The only element, as a Python number."""
        array = self._array()
        return float(array) if type(array) in _FLOATS and not index else array.item(*index)

    def __getitem__(self, index: Any) -> Value:
        if type(rows := self._node) is Rows and thread.mode.interpreter is None and (place := rows.locate(index)):
            return wrap(rows.get(*place).copy().node, ops.slice, [self], {"ranges": plain_ranges(index, self.shape)})
        return get_item(self, index)

    __setitem__, _in_place = writing.write, writing.in_place

    def _array(self) -> Any:
        if (interpreter := thread.mode.interpreter) is None:
            node = self._node or self.node
            if node.leaf and node.leaf.ended_loan:
                writing.check_ended_loan(node.leaf)
            return node.computed() if isinstance(array := node.value, Pending) else array
        interpreter.flush(node := self.node)
        return node.computed()

    def _origin(self) -> tuple[Op | None, list[Value], Params]:
        """The op that made it, and that op's operands and settings."""
        node = self.node
        return node.op if node.inputs else None, list(map(handle, node.inputs)), node.params

    def _is(self, other: Value) -> bool:
        return self.node is other.node

    def _as_ravel(self) -> Value:
        """Note that this reshape stands for `np.ravel`, which copies more readily."""
        self._node.steps = (self._node.steps[0], np.ravel, {})
        return self

    def _shares_memory(self) -> bool:
        """Whether NumPy's result in its place would be a view."""
        return self._view is not None and self._view.is_shared()

    def _is_transpose(self) -> bool:
        return self._peek().op is ops.transpose

    def _final_numbers(self) -> Any:
        return self._array() if thread.mode.interpreter is None else None

    def _would_lose_gradient(self) -> bool:
        return self.requires_grad and thread.mode.recording

    def _is_being_differentiated(self) -> bool:
        """Whether it was computed inside the function that a transform is differentiating."""
        since, node = thread.mode.differentiated_since, self._peek()
        return since is not None and node.order > since and not node.leaf and self._would_lose_gradient()

    def __repr__(self) -> str:
        node = self.node
        grad = f", grad={node.grad}" if node.requires_grad else ""
        label = "" if node.label is None else f", label={node.label!r}"
        return f"{'Parameter' if self.is_parameter else 'Value'}(data={self._array()}{grad}{label})"

    def __copy__(self) -> Value:
        return (type(self) if self.is_parameter else Value).of(self.node)

    def __deepcopy__(self, memo: dict[int, Any]) -> Value:
        return self.copy() if self._is_being_differentiated() else _restore(*copy.deepcopy(self.__reduce__()[1], memo))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_being_differentiated():
            raise TypeError("Pickling this Value would cut its gradient off. Use .copy(), or pickle its .data.")
        flush()
        with between_steps():  # oldest first, so that each node's inputs are already stored and nothing recurses
            nodes = [self.node] if self.node.leaf else history([self.node])
        return _restore, (type(self) if self.is_parameter else Value, nodes)


def _restore(kind: type[Value], nodes: list[Node]) -> Value:
    for node in nodes:
        if node.op and node.op.family == "composite":
            node.__class__ = Folded
    return kind.of(nodes[-1])


def _node_from(source: Value, requires_grad: bool, dtype: Any, must_be_leaf: bool) -> Node:
    """What `Value(source)` points to: the graph of `source` if it has one to keep, and otherwise a new leaf."""
    if dtype is not None or (requires_grad and source.dtype.kind not in "fc"):
        source = source.astype(np.dtype(dtype))
    check_dtype(source.dtype, requires_grad)
    interpreter = thread.mode.interpreter
    if not must_be_leaf and not requires_grad:
        return source.detach().node
    if not must_be_leaf and (source._would_lose_gradient() or (interpreter and interpreter.stands_for_array(source))):
        return writing.watch(source).node
    return Node(source._array(), requires_grad, leaf=Leaf())


def _checked_seed(root: Node, grad: Any) -> Node | None:
    """The `grad` argument of `backward` as a node. None stands for 1."""
    shape = root.value.shape
    if not root.requires_grad:
        raise RuntimeError(
            "backward() has nowhere to send a gradient: this Value depends on nothing that needs one. It was made "
            "under no_grad, from detached or frozen Values, or by a step-like op such as a comparison or floor."
        )
    if grad is None:
        if shape and np.prod(shape) != 1:
            raise ValueError(
                f"backward() needs a scalar, but this Value has shape {shape}. Reduce it first, as in "
                "value.sum().backward(), or pass the weight of each element: value.backward(grad)."
            )
        if root.value.dtype.kind == "c":
            raise TypeError("backward() needs a real loss, but this Value is complex. Take its .real, or its abs().")
        return None
    given = grad if isinstance(grad, Value) else handle(as_nodes([grad])[0])
    if given.shape not in (shape, ()):
        raise ValueError(f"backward() was given a gradient of shape {given.shape} for a Value of shape {shape}.")
    return np.broadcast_to(given.detach().astype(root.value.dtype), shape).node  # type: ignore[attr-defined]


@np.errstate(all="ignore")
def value_gradients(nodes: list[Node], seeds: Gradients, kept: Gradients | None = None) -> Gradients:
    """`pull_back` on Values, so that the pass can be differentiated, batched or compiled in its turn."""
    return pull_back(nodes, seeds, handle, Marks(handle, kept))
