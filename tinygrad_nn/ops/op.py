"""What an op is: a name, a NumPy kernel and a derivative rule. Its family supplies the rest.

A rule is written with NumPy functions and other ops, which dispatch on their operands. So the same line runs on
arrays, for a plain backward pass, and on Values, for higher derivatives and compiled code.

A rule returns one entry for each operand (a bare entry if there is only one). An entry may be None, for an operand
with no gradient, or a function of no arguments, which is called only if that operand needs its gradient.
For complex numbers, see `complex_parts`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from tinygrad_nn.ops import user_rules

Array = Any  # an ndarray, a NumPy scalar, or a Value that stands for one
Shape = tuple[int, ...]
Params = dict[str, Any]
Function = Callable[..., Any]
Pulled = tuple[Array | None, Any, Sequence[Array] | None]

# What a NumPy function does when it is handed a Value. SciPy's ufuncs are listed by name, to spare importing it.
NUMPY_FUNCTIONS: dict[Any, Function] = {}
BUILT_IN: set[Any] = set()  # those of its keys that come with the package
_NAMESPACES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks", "scipy.special")


class Operand:
    """An operand that takes over the ops that it is given to, as a Value does in order to record them."""

    __slots__ = ()

    @staticmethod
    def _apply(op: Op, operands: Sequence[Any], params: Params) -> Any:
        raise NotImplementedError

    def _is_transpose(self) -> bool:
        raise NotImplementedError

    def _origin(self) -> tuple[Op | None, Sequence[Any], Params]:
        """The op that made it, with that op's operands and settings."""
        raise NotImplementedError

    def _is(self, other: Any) -> bool:
        """Whether both stand for the same step of a graph."""
        raise NotImplementedError

    def _final_numbers(self) -> Array | None:
        """Its array, unless what is being recorded may be run again on other numbers."""
        return None

    def _would_lose_gradient(self) -> bool:
        """Whether using its bare numbers now would cut a graph that is being recorded."""
        raise NotImplementedError


class Op:
    """An operation on arrays, with its derivative. Call it with arrays by position and settings by keyword.

    `Op.elementwise(kernel)` declares one by its local derivative, given the result and the operands:

    >>> @tn.Op.elementwise(lambda x: x / (1 + abs(x)))
    ... def softsign(y, x):
    ...     return 1 / (1 + abs(x)) ** 2
    >>> x = Value(1.0)
    >>> softsign(x).backward()
    >>> x.grad
    0.25

    `Op.general(kernel)` declares any other by the gradient that it passes back, given the gradient `g` of its result:

    >>> @tn.Op.general(lambda x: x[::-1])
    ... def reverse(g, y, x):
    ...     return g[::-1]

    If the kernel is a NumPy function or any ufunc that has no derivative yet, that function then works on Values too.
    """

    family = "general"
    has_several = False  # whether it gives a tuple of results
    spectrum_at: int | None = None  # which of its results holds eigenvalues or singular values
    is_view = False  # whether NumPy's result shares memory with the operand

    def __init__(
        self,
        name: str,
        kernel: Function,
        rule: Function | None = None,
        *,
        symbol: str | None = None,
        shape: Function | None = None,
        dtype: Any = None,
        batch: Function | None = None,
        check: Function | None = None,
        selects: bool = False,
        holomorphic: bool = False,
        numpy: Any = None,
    ) -> None:
        """`shape(*shapes, **params)` gives the result's shape, so that `jit` can record the op without running it.

        `dtype` is the result's, if it is not that of the operands.
        `batch(*operands, **params)` does the op for `vmap`: every operand has one more axis in front, of the batch's
        length or of length 1. `check(*operands, **params)` lets `jit` refuse bad indices while it records.
        `selects` says that the op drops some elements, and `numpy` names the NumPy function that it stands for.
        `holomorphic` says that the op is differentiable in the complex sense, and its rule written as for real numbers.
        """
        self.name, self.kernel, self.rule = name, kernel, rule
        self.symbol, self.holomorphic = symbol or name, holomorphic
        self.shape, self.dtype, self.batch_rule, self.check, self.selects = shape, dtype, batch, check, selects
        self.__module__ = getattr(rule, "__module__", "tinygrad_nn.ops")
        function = numpy or kernel
        if numpy or isinstance(kernel, np.ufunc | type(np.sum)):  # the two kinds that NumPy lets a Value take over
            key = name_of(function) if name_of(function).startswith("scipy.") else function
            if key not in BUILT_IN:  # so a corrected op replaces its first draft, but never one of ours
                NUMPY_FUNCTIONS[key] = self

    @classmethod
    def declare(cls, kernel: Function, *, name: str | None = None, **options: Any) -> Callable[[Function], Self]:
        """A decorator that makes an op of this family from its rule."""
        return lambda rule: cls(name or rule.__name__, kernel, rule, **options)

    @staticmethod
    def elementwise(kernel: Function, **options: Any) -> Callable[[Function], Op]:
        """Declare an op that acts on each element alone, by `rule(y, *operands)`, its local derivative."""
        return lambda rule: Elementwise.declare(kernel, **options)(user_rules.tidy_slopes(rule))

    @staticmethod
    def general(kernel: Function, **options: Any) -> Callable[[Function], Op]:
        """Declare any op by `rule(g, y, *operands)`, the gradient that it passes back to each operand."""
        return lambda rule: Op.declare(kernel, **options)(user_rules.tidy_gradients(rule))

    @property
    def is_built_in(self) -> bool:
        return self.__module__.startswith("tinygrad_nn.")

    def may_raise(self, params: Params) -> bool:
        """Whether it can raise on the numbers or runs a user's code, so that `jit` must run it at its own line."""
        return not self.is_built_in and not isinstance(self.kernel, np.ufunc)

    def gives_view(self, shape: Shape) -> bool:
        """Whether a result of this shape is a view. As in NumPy, an element that an index picks is not."""
        return self.is_view and (bool(shape) or self.name == "reshape")

    def __call__(self, *operands: Any, **params: Any) -> Any:
        for operand in operands:
            if isinstance(operand, Operand):
                return operand._apply(self, operands, params)
        return self.kernel(*operands, **params)

    def pull(self, g: Array, y: Array, operands: Sequence[Array], params: Params) -> tuple[Array | None, Any]:
        """`(upstream, entries)`. Each contribution is upstream x entry, or the entry itself if upstream is None."""
        if not (self.holomorphic and y.dtype.kind == "c"):
            return None, self.rule(g, y, *operands, **params)  # type: ignore[misc]
        entries = as_tuple(self.rule(conj(g), y, *operands, **params))  # type: ignore[misc]
        return None, tuple(None if entry is None else lambda entry=entry: conj(forced(entry)) for entry in entries)

    def pull_kept(self, g: Array, y: Array, operands: Sequence[Array], params: Params, kept: Array) -> Pulled:
        """`pull`, where a selection has dropped the elements of `y` that are not `kept`. See `engine.marks`.

        A family that can tell also gives, for each operand, a mask of the elements that went into those that are.
        """
        return *self.pull(g, y, operands, params), None

    def infer(self, operands: Sequence[Any], params: Params) -> tuple[Shape, np.dtype[Any]] | None:
        """The result's shape and dtype from those of the operands, or None if only running the op can tell."""
        if self.shape is None:
            return None
        shape = self.shape(*[x.shape for x in operands], **params)
        return tuple(shape), np.dtype(self.dtype or np.result_type(*[x.dtype for x in operands]))

    def batch(self, operands: Sequence[Array], params: Params) -> Array | None:
        """The op over a leading batch axis, or None if it has to be looped."""
        return None if self.batch_rule is None else self.batch_rule(*operands, **params)

    def as_one_node(self, inputs: Sequence[Any], params: Params) -> Any:
        """For a composite: the node of its result, if it has a quicker way to that than op by op."""
        return None

    def __reduce__(self) -> str:
        return self.name  # pickled and copied by reference, like a function

    def __repr__(self) -> str:
        return self.name


class Elementwise(Op):
    """Acts on each element alone, with broadcasting. `rule(y, *operands)` gives the local derivatives.

    In an op that `selects`, a local derivative of zero means that the element was dropped.
    """

    family = "elementwise"

    def pull(self, g: Array, y: Array, operands: Sequence[Array], params: Params) -> tuple[Array | None, Any]:
        return g, self.rule(y, *operands, **params)  # type: ignore[misc]

    def infer(self, operands: Sequence[Any], params: Params) -> tuple[Shape, np.dtype[Any]]:
        with np.errstate(all="ignore"):
            sample = self.kernel(*[np.ones(1, x.dtype) for x in operands], **params)
        shapes = {x.shape for x in operands}
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*[x.shape for x in operands]), sample.dtype

    def batch(self, operands: Sequence[Array], params: Params) -> Array:
        return self(*align_batches(operands) if len(operands) > 1 else operands, **params)


def align_batches(operands: Sequence[Array]) -> list[Array]:
    """Give batched operands one rank, so that their examples broadcast as they would alone."""
    rank = max([x.ndim for x in operands])
    return [x if x.ndim == rank else x.reshape(x.shape[:1] + (1,) * (rank - x.ndim) + x.shape[1:]) for x in operands]


def conj(x: Any) -> Any:
    """The complex conjugate. It costs nothing for real numbers."""
    return x.conjugate() if hasattr(x, "dtype") and x.dtype.kind == "c" else x


def needs_gradient(x: Any) -> bool:
    """Whether `x` is a Value whose graph is being recorded."""
    return isinstance(x, Operand) and x._would_lose_gradient()


def as_tuple(entries: Any) -> tuple[Any, ...]:
    """What a rule returned, with an entry for each operand."""
    return entries if type(entries) is tuple else (entries,)


def forced(entry: Any) -> Any:
    """An entry of a rule, computed now if the rule had put that off."""
    return entry() if callable(entry) else entry


def implements(*numpy_functions: Any) -> Callable[[Function], Function]:
    """A decorator that makes a function of ops stand in for NumPy's when an argument is a Value."""

    def register(function: Function) -> Function:
        NUMPY_FUNCTIONS.update(dict.fromkeys(numpy_functions, function))
        return function

    return register


def name_of(function: Any) -> str:
    """A key of `NUMPY_FUNCTIONS`, or any other function, as users spell it: "np.linalg.det", "scipy.special.erf"."""
    name = getattr(function, "__name__", str(function))
    for module in _NAMESPACES:
        if module in sys.modules and vars(sys.modules[module]).get(name) is function:
            return f"{module}.{name}".replace("numpy.", "np.", 1)
    owner = getattr(function, "__module__", None) or ("np.ufunc" if hasattr(function, "__objclass__") else None)
    return f"{owner}.{name}".replace("numpy.", "np.", 1) if owner else name
