"""`Module`: a function that owns Values. It finds them by looking through its attributes, so nothing is registered."""

from __future__ import annotations

from collections.abc import Mapping
from types import FunctionType
from typing import Any, Self

import numpy as np

from tinygrad_nn.engine import Value, effects
from tinygrad_nn.engine.mode import call_in_scope, thread
from tinygrad_nn.nn.arguments import fitting
from tinygrad_nn.nn.summary import summary


class Parameter(Value):
    """A Value that a module learns. Writing to it outside `no_grad` raises.

    >>> nn.Parameter([1.0, 2.0]).shape
    (2,)
    """

    __slots__ = ()
    is_parameter = True


class Bias(Parameter):
    """A parameter that only shifts a result, which `l2_penalty` leaves out."""

    __slots__ = ()


class Module:
    """The base of every layer and model. Keep parameters and modules in attributes, and define `forward`.

    >>> class Scale(nn.Module):
    ...     def __init__(self):
    ...         self.factor = nn.Parameter(2.0)
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale()(3.0).data, list(Scale().state_dict())
    (6.0, ['factor'])
    """

    _training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method. Define forward(self, x).")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call_in_scope(self, self.forward, args, kwargs)

    @property
    def training(self) -> bool:
        """Whether dropout drops and batch normalisation uses the batch's own statistics."""
        return watched(self, "_training")

    @training.setter
    def training(self, is_training: bool) -> None:
        watched(self, "_training")
        self._training = bool(is_training)

    def train(self, mode: bool = True) -> Self:
        """Put this module and all inside it into training mode."""
        self.training = mode
        for child in self.children():
            inside = child.modules()
            if any(module is self for module in inside):  # it refers back to us, so its `train` would never end
                for module in inside:
                    module.training = mode
            else:
                child.train(mode)
        return self

    def eval(self) -> Self:
        """Put this module and all inside it into evaluation mode."""
        return self.train(False)

    def _members(self) -> Mapping[str, Any]:
        """Where to look for Values and modules, by name."""
        return vars(self)

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, named '', and every module inside it, each once and with its path."""
        return _once([("", self), *((path, held) for path, held in _walk(self) if isinstance(held, Module))])

    def modules(self) -> list[Module]:
        """This module and every module inside it."""
        return [module for _, module in self.named_modules()]

    def named_children(self) -> list[tuple[str, Module]]:
        """The modules that this one holds itself, with their paths."""
        children: list[tuple[str, Module]] = []
        for path, held in _walk(self):
            if isinstance(held, Module) and not (children and path.startswith(children[-1][0] + ".")):
                children.append((path, held))
        return _once(children)

    def children(self) -> list[Module]:
        """The modules that this one holds itself."""
        return [module for _, module in self.named_children()]

    def _leaves(self) -> list[tuple[str, Value]]:
        """Parameters and buffers under each of their paths. A result that `forward` has kept is neither."""
        return [(path, held) for path, held in _walk(self) if isinstance(held, Value) and held._peek().leaf]

    def named_parameters(self) -> list[tuple[str, Value]]:
        """Every Parameter, and every other leaf that needs a gradient, each once and with its path."""
        return _once([(path, leaf) for path, leaf in self._leaves() if leaf.is_parameter or leaf.requires_grad])

    def parameters(self) -> list[Value]:
        """What an optimizer should update."""
        return [parameter for _, parameter in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, Value]]:
        """The Values made with `requires_grad=False`, which are saved but not learned, with their paths."""
        return _once([(path, leaf) for path, leaf in self._leaves() if not (leaf.is_parameter or leaf.requires_grad)])

    def buffers(self) -> list[Value]:
        """The Values that are saved but not learned."""
        return [buffer for _, buffer in self.named_buffers()]

    def register_buffer(self, name: str, data: Any) -> None:
        """Keep `data` in the attribute `name`, as a Value that is saved but not learned."""
        setattr(self, name, Value(data.data if isinstance(data, Value) else data, requires_grad=False))

    def zero_grad(self) -> None:
        """Clear the gradient of every parameter."""
        effects.clear_gradients(self.parameters())

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze every parameter, given False, or let them learn again."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def state_dict(self) -> dict[str, np.ndarray[Any, Any]]:
        """A copy of every parameter and buffer, by path."""
        return {path: np.array(leaf._array(), order="C") for path, leaf in self._leaves()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Take the numbers of a `state_dict`, ours or PyTorch's. If any of it does not fit, nothing changes.

        With `strict=False`, names that only one side has are passed over.
        """
        leaves = dict(self._leaves())
        missing, extra = [path for path in leaves if path not in state], [key for key in state if key not in leaves]
        if strict and (missing or extra):
            raise ValueError(
                f"The state does not fit this {type(self).__name__}. Missing: {missing or 'nothing'}. Unexpected: "
                f"{extra or 'nothing'}. Build the model as it was when saved, or pass strict=False to load the rest."
            )
        arrays = {path: fitting(path, state[path], leaf) for path, leaf in leaves.items() if path in state}

        def commit() -> None:
            for path, array in arrays.items():
                leaves[path].data = array

        effects.all_or_nothing(commit)

    def extra_repr(self) -> str:
        """The settings that `print` shows in brackets after the class's name."""
        return ""

    def __repr__(self) -> str:
        return summary(self)


_PLAIN = {int, float, bool, str, type(None), FunctionType}  # most attributes, passed over at once
_SEQUENCES = (list, tuple)
_HOLDERS = (Module, *_SEQUENCES, dict, Mapping)


def watched(owner: Any, attribute: str) -> Any:
    """An attribute that decides which ops run, so that a function that is traced once must notice a change."""
    if (interpreter := thread.mode.interpreter) is not None:
        interpreter.observe(owner, attribute)
    return getattr(owner, attribute)


def called(module: Module) -> str:
    """How a message names a module that is being called: its class, and its path in the outermost model."""
    scope, outermost = thread.mode.scope, module
    while scope is not None:
        scope, owner = scope
        if isinstance(owner, Module) and any(inner is module for inner in owner.modules()):
            outermost = owner
    path = next(path for path, inner in outermost.named_modules() if inner is module)
    return f"{type(module).__name__} {path!r}" if path else type(module).__name__


def _walk(holder: Any, prefix: str = "", around: tuple[int, ...] = ()) -> list[tuple[str, Any]]:
    """Every Value and module in `holder`, by path. A reference back to something `around` it is not followed."""
    around, found = (*around, id(holder)), list[tuple[str, Any]]()
    members = holder._members() if isinstance(holder, Module) else holder
    for name, held in enumerate(members) if isinstance(members, _SEQUENCES) else members.items():
        if type(held) in _PLAIN:
            continue
        if isinstance(held, Value):
            found.append((f"{prefix}{name}", held))
        elif isinstance(held, _HOLDERS) and id(held) not in around:
            if isinstance(held, Module):
                found.append((f"{prefix}{name}", held))
            found += _walk(held, f"{prefix}{name}.", around)
    return found


def _once(named: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for path, held in named:
        first.setdefault(id(held), (path, held))
    return list(first.values())
