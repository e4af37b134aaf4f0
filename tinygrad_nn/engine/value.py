"""`Value`, and `apply`, through which every op on a Value passes.

A Value is a handle to a node. Nodes never change, so assignment points the handle at a new node, and every graph
that was recorded earlier stays right.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tinygrad_nn import engine, ops
from tinygrad_nn.engine.array_like import ArrayLike
from tinygrad_nn.engine.arrays import as_scalar, own_array
from tinygrad_nn.engine.drafts import Loan, Rows
from tinygrad_nn.engine.mode import call_in_scope, flush, thread
from tinygrad_nn.engine.node import NO_PARAMS, Leaf, Node, for_user, history, run
from tinygrad_nn.ops import Op, Params, Shape
from tinygrad_nn.ops.numpy_api.arguments import as_operand, holds_operand
from tinygrad_nn.ops.numpy_api.subscripts import get_item

_new = object.__new__
_NUMBERS, _FLOATS = (float, int, bool), (np.float32, np.float64)


def apply(op: Op, operands: Sequence[Any], params: Params) -> Value:
    """Compute `op`, and record it if a gradient may have to flow back through it."""
    mode = thread.mode
    if mode.interpreter is not None:
        return mode.interpreter.handle(op, operands, params)
    inputs = as_nodes(operands)
    if op.family == "composite":
        return Value.of(op.as_one_node(inputs, params) or expand(op, inputs, params))
    arrays, wanted = [], False
    for source in inputs:
        arrays.append(source.value if type(source.value) is np.ndarray else source.computed())
        wanted |= source.requires_grad
    result = run(op, arrays, params)
    if wanted and mode.recording and op.rule and result.dtype.kind == "f":
        node = Node(result, True, op, tuple(inputs), params, mode.scope)
    else:  # no history is kept, except that a sigmoid remembers its logits for the losses
        node = Node(result, False, op, tuple(inputs) if op is ops.sigmoid else ())
    return wrap(node, op, operands, params)


def wrap(node: Node, op: Op, operands: Sequence[Any], params: Params) -> Value:
    """A handle for the result of an op."""
    if op.is_view and op.gives_view(node.value.shape):
        return engine.views.View(node, operands[0], op, params)
    value = _new(Value)
    value._node = node
    return value


def as_nodes(operands: Sequence[Any]) -> list[Node]:
    """A node for each operand. Arrays and numbers become constants."""
    nodes: list[Any] = []
    for operand in operands:
        if isinstance(operand, Value):
            nodes.append(operand._node or operand.node)
        elif type(operand) in _NUMBERS:
            nodes.append(None)
        elif type(operand) is not np.ndarray and holds_operand(operand):
            nodes.append(as_operand(operand).node)
        elif type(operand) is np.matrix and len(operands) == 2:
            raise TypeError("For an np.matrix * is the matrix product, but for a Value it is not. Pass np.asarray(m).")
        else:
            nodes.append(Node(own_array(operand)))
    if None in nodes:
        dtypes = [node.value.dtype for node in nodes if node]
        return [node or Node(as_scalar(number, dtypes)) for node, number in zip(nodes, operands, strict=True)]
    return nodes


def expand(op: Op, inputs: Sequence[Node], params: Params) -> Node:
    """Run a composite op as the ops that it is made of."""
    result = call_in_scope(op, op.kernel, list(map(Value.of, inputs)), params)
    (node,) = as_nodes([result])
    return apply(ops.copy, (result,), NO_PARAMS).node if node in inputs else node


class Value(ArrayLike):
    """A number or an array that remembers how it was computed, so that gradients can flow back.

    >>> a, b = Value(2.0), Value(-3.0)
    >>> (a * b + a).backward()
    >>> a.grad, b.grad
    (-2.0, 2.0)
    """

    __slots__ = ("__weakref__", "_draft", "_node")
    _node: Node | None  # None while there is a draft
    _draft: Loan | Rows | None
    _apply = staticmethod(apply)
    is_parameter = False  # a parameter is only ever written to on purpose, under no_grad

    def __init__(self, data: Any, *, label: str | None = None, requires_grad: bool = True, dtype: Any = None) -> None:
        if type(data) is not float and holds_operand(data):
            self._node = engine.writing.node_from_values(as_operand(data), requires_grad, dtype, self.is_parameter)
            if label is not None:
                self.label = label
            return
        array = np.float64(data) if type(data) is float else own_array(data)
        if dtype is not None or (requires_grad and array.dtype.kind != "f"):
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
        if self._node is None and (draft := self._draft):
            if not draft.settle():
                return draft.node
            self._node, self._draft = draft.node, None
        return self._node or self.node

    def _peek(self) -> Node:
        """The node, for questions that no edit of the data can affect."""
        return self._node or (draft.node if (draft := self._draft) else self.node)

    def _rebind(self, node: Node) -> None:
        if (interpreter := thread.mode.interpreter) is not None:
            interpreter.rebinding(self)
        self._node, self._draft = node, None

    @property
    def data(self) -> Any:
        """A float for a scalar, otherwise an ndarray. Writing to it changes this Value but no recorded graph."""
        if self._node is None and type(loan := self._draft) is Loan:
            flush()
            return loan.array if self._draft is loan else self.data
        node = self.node
        flush(node)
        data = for_user(node.computed())
        if node.value.ndim:
            self._draft, self._node = Loan(node, data), None
        return data

    @data.setter
    def data(self, data: Any) -> None:
        # `v.data -= step` has already written to the lent array
        if self._node or type(self._draft) is not Loan or data is not self._draft.array:
            self._rebind(engine.writing.edited(self.node, data))

    @property
    def grad(self) -> Any:
        """The gradient, shaped like `data`: a leaf's sum over all passes, or an intermediate's from the last one."""
        flush()
        node = self._peek()
        if node.leaf is None or not node.value.shape:
            return node.grad
        if node.leaf.lent is None:
            node.leaf.lent = node.grad
            node.leaf.adjoint = None if node.leaf.adjoint is None else node.leaf.lent
        return node.leaf.lent

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if gradient is None or (type(gradient) in _NUMBERS and gradient == 0):
            self.zero_grad()
        else:
            engine.writing.set_gradient(self._peek(), gradient)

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
        return (self._node or self._peek()).value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return (self._node or self._peek()).value.dtype

    def backward(self, grad: Any = None) -> None:
        """Add the gradient of this Value to `.grad` of every leaf that it depends on.

        A Value with several elements needs `grad`, the weight of each.
        """
        node = self._node or self.node
        is_plain = grad is None and node.requires_grad and not node.value.shape
        engine.effects.backward(node, None if is_plain else engine.backward.checked_seed(node, grad))

    def zero_grad(self) -> None:
        """Clear the gradient."""
        engine.effects.clear_gradients([self])

    def detach(self) -> Value:
        """The same numbers, cut off from the graph."""
        return apply(ops.detach, (self,), NO_PARAMS)

    def item(self, *index: int) -> Any:
        """The only element, as a Python number."""
        if not index and type(value := (self._node or self.node).value) in _FLOATS and not thread.mode.interpreter:
            return float(value)
        return self._array().item(*index)

    def __getitem__(self, index: Any) -> Value:
        if self._node is None and type(self._draft) is Rows and thread.mode.interpreter is None:
            return engine.writing.read_row(self, self._draft, index)
        return get_item(self, index)

    def __setitem__(self, index: Any, new: Any) -> None:
        engine.writing.write(self, index, new)

    def _in_place(self, result: Value) -> Value:
        return engine.writing.in_place(self, result)

    def _array(self) -> Any:
        if (interpreter := thread.mode.interpreter) is None:
            return (self._node or self.node).computed()
        interpreter.flush(node := self.node)
        return node.computed()

    def _is_transpose(self) -> bool:
        return self._peek().op is ops.transpose

    def _would_lose_gradient(self) -> bool:
        return self.requires_grad and thread.mode.recording

    def __repr__(self) -> str:
        node = self.node
        grad = f", grad={node.grad}" if node.requires_grad else ""
        label = "" if node.label is None else f", label={node.label!r}"
        return f"{'Parameter' if self.is_parameter else 'Value'}(data={self._array()}{grad}{label})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Oldest first, so that each node's inputs are already stored and nothing recurses.
        flush()
        return _restore, (type(self) if self.is_parameter else Value, history([self.node]))


def _restore(kind: type[Value], nodes: list[Node]) -> Value:
    return kind.of(nodes[-1])


def check_dtype(dtype: np.dtype[Any], requires_grad: bool) -> None:
    if dtype.kind not in ("f" if requires_grad else "fiub"):
        remedy = ", or pass requires_grad=False" if dtype.kind in "iub" else ""
        raise TypeError(f"A Value of dtype {dtype} can't have a gradient. Use a float dtype{remedy}.")
