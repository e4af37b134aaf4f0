"""`Module`: a function that owns Values. It finds them by looking through its attributes, so nothing is registered."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from tinygrad_nn.engine import Value, effects
from tinygrad_nn.engine.mode import call_in_scope, thread
from tinygrad_nn.engine.node import now
from tinygrad_nn.nn import members, orphans
from tinygrad_nn.nn.arguments import fitting
from tinygrad_nn.nn.columns import Columns, arguments_in_order
from tinygrad_nn.nn.hooks import Hook, call_with_hooks
from tinygrad_nn.nn.members import BUFFER, PARAMETER, Named, Parameter, contents, role_of, unwrapped
from tinygrad_nn.nn.summary import summary
from tinygrad_nn.nn.torch_names import Absent

__all__ = ["Bias", "Module", "Parameter", "called", "unwrapped", "watched"]


class Bias(Parameter):
    """A parameter that only shifts a result, which `l2_penalty` leaves out."""

    __slots__ = ()


class IncompatibleKeys(NamedTuple):
    """The names that `load_state_dict` found on one side only."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(members.Owner):
    """The base of every layer and model. Keep parameters and modules in attributes, and define `forward`.

    >>> class Scale(nn.Module):
    ...     def __init__(self):
    ...         self.factor = nn.Parameter(2.0)
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale()(3.0).data, list(Scale().state_dict())
    (6.0, ['factor'])
    """

    _training: bool | None = True  # None: evaluation mode that `fit` or `load` chose, which the next `fit` undoes
    _columns: Columns = ()  # the names of the columns that `fit` saw
    _replacements = 0  # of parameters and buffers by other Values, after which a trace would read the old ones
    _has_buffer_items = False  # whether a list or dict holds buffers
    _hooks: tuple[Hook, ...] = ()
    _roles: Mapping[str, str] = {}  # see `members`. It is replaced and never edited, for a shallow copy shares it

    cpu, cuda, float, double, half, to = (Absent() for _ in range(6))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _then_checked(cls.__init__)  # type: ignore[method-assign]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method. Define forward(self, x).")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._columns:
            args, kwargs = arguments_in_order(self._columns, self.forward, args, kwargs)
        if thread.mode.interpreter is not None:
            watched(self, "_hooks")
            if self._has_buffer_items:
                return self._call_watching_items(args, kwargs)
        if self._hooks:
            return call_with_hooks(self, args, kwargs)
        return call_in_scope(self, self.forward, args, kwargs)

    def _call_watching_items(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`self.means[0] = ...` assigns no attribute, so only a look before and after shows it to a trace."""
        before = self._buffer_items()
        result = call_with_hooks(self, args, kwargs)
        if list(map(id, before)) != list(map(id, self._buffer_items())):
            self._note_replacement()
        return result

    def _buffer_items(self) -> list[Any]:
        return [held for path, held in contents(self._members()) if "." in path and self._roles.get(path) == BUFFER]

    def _note_replacement(self) -> None:
        vars(self)["_replacements"] = watched(self, "_replacements") + 1

    def __setattr__(self, name: str, new: Any) -> None:
        old = vars(self).get(name)
        if type(new) not in members.PLAIN or type(old) not in members.PLAIN or name in self._roles:
            new = self._admitted(name, old, new)
        super().__setattr__(name, new)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._note_roles(name, {})

    def _admitted(self, name: str, old: Any, new: Any) -> Any:
        """What the attribute is to hold. Raises if a parameter would be lost."""
        roles = {**self._roles, **members.roles_in(contents({name: old}))}
        if roles.get(name) == PARAMETER and members.is_data(new):
            raise members.lost_parameter(self, name)
        if roles.get(name) == BUFFER and members.is_data(new):
            new = Value(new, requires_grad=False)
        elif (
            roles.get(name) == BUFFER
            and isinstance(new, Value)
            and (type(new) is not Value or new._view is not None)
            and not role_of(new)
        ):
            new = new.copy()  # loading a state into a view would write to its base
        noted = {name: BUFFER} if new is None and roles.get(name) == BUFFER else {}
        for path, held in contents({name: new}, roles=roles):
            if role := role_of(held) or self._inherited_role(path, held, roles):
                noted[path] = role
            elif isinstance(held, Value):
                orphans.refuse(self, path, held)
        if noted:
            orphans.forget_parameters()
        if noted and new is not old and name in vars(self):
            self._note_replacement()
        self._note_roles(name, noted)
        return new

    def _inherited_role(self, path: str, held: Any, roles: Mapping[str, str]) -> str | None:
        """The role of something that is no leaf: a buffer if it has replaced one, and otherwise none."""
        if path not in roles or isinstance(held, Module):
            return None
        if roles[path] == PARAMETER:
            raise members.lost_parameter(self, path)
        if not isinstance(held, Value):
            raise members.lost_buffer(self, path)
        return BUFFER

    def _note_roles(self, name: str, noted: Mapping[str, str]) -> None:
        roles = {path: role for path, role in self._roles.items() if path.partition(".")[0] != name} | dict(noted)
        self._set_roles(roles)

    def _set_roles(self, roles: Mapping[str, str]) -> None:
        if roles != self._roles:
            has_items = any("." in path and role == BUFFER for path, role in roles.items())
            vars(self).update(_roles=roles, _has_buffer_items=has_items)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args, result)` after each `forward`. It may return another result."""
        return Hook(self, hook, False, bool(with_kwargs)).attach(prepend)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args)` before each `forward`. It may return other arguments."""
        return Hook(self, hook, True, bool(with_kwargs)).attach(prepend)

    def apply(self, function: Callable[[Module], Any]) -> Self:
        """Call `function` on every module inside this one, children before their parent, and last on this one."""
        for _, module in _once([*_children_first(self), ("", self)]):
            function(module)
        return self

    @property
    def training(self) -> bool:
        """Whether dropout drops and batch normalisation uses the batch's own statistics."""
        return bool(watched(self, "_training"))

    @training.setter
    def training(self, is_training: bool) -> None:
        watched(self, "_training")
        self._training = bool(is_training)

    def train(self, mode: bool = True) -> Self:
        """Put this module and all inside it into training mode."""
        waiting, seen, overriding = list[Module]([self]), {id(self)}, []
        for module in waiting:
            # A `train` of the user's is called, unless its module refers back to us, so that it would never end.
            if module is self or _has_plain_train(module) or any(inner is self for inner in module.modules()):
                module.training = mode
                waiting += [child for child in module.children() if id(child) not in seen]
                seen.update(map(id, waiting[len(seen) :]))
            else:
                overriding.append(module)
        for module in overriding:  # last, so that they decide for a part that is shared
            module.train(mode)
        return self

    def eval(self) -> Self:
        """Put this module and all inside it into evaluation mode."""
        return self.train(False)

    def _members(self) -> Mapping[str, Any]:
        """Where to look for Values and modules, by name."""
        return vars(self)

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, named '', and every module inside it, each once and with its path."""
        return _once([("", self), *_modules_in(self)])

    def modules(self) -> list[Module]:
        """This module and every module inside it."""
        return [module for _, module in self.named_modules()]

    def get_submodule(self, path: str) -> Module:
        """The module that `named_modules` lists under this path."""
        if (module := dict([("", self), *_modules_in(self)]).get(path)) is None:
            raise AttributeError(f"{type(self).__name__} has no module {path!r}. named_modules() lists their paths.")
        return module

    def named_children(self) -> list[tuple[str, Module]]:
        """The modules that this one holds itself, with their paths."""
        return _once(_inside(self, "", (id(self),)))

    def children(self) -> list[Module]:
        """The modules that this one holds itself."""
        return [module for _, module in self.named_children()]

    def _leaves(self) -> list[tuple[str, Value]]:
        """Parameters and buffers under each of their paths, in the order of the attributes."""
        return [(path, held) for path, held, _ in _state_of(self)]

    def named_parameters(self) -> list[tuple[str, Value]]:
        """Every Parameter, and every other leaf that needs a gradient, each once and with its path.

        A module's own come before those of the modules inside it. That is PyTorch's order, and its optimizers' too.
        """
        return _once([(path, held) for path, held, role in _state_of(self, own_first=True) if role == PARAMETER])

    def parameters(self) -> list[Value]:
        """What an optimizer should update."""
        return [parameter for _, parameter in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, Value]]:
        """The Values made with `requires_grad=False`, which are saved but not learned, with their paths."""
        return _once([(path, held) for path, held, role in _state_of(self) if role == BUFFER])

    def buffers(self) -> list[Value]:
        """The Values that are saved but not learned."""
        return [buffer for _, buffer in self.named_buffers()]

    def register_buffer(self, name: str, data: Any, persistent: bool = True) -> None:
        """Keep `data` in the attribute `name`, as a Value that is not learned. It is saved if it is `persistent`."""
        buffer = None if data is None else Value(data.data if isinstance(data, Value) else data, requires_grad=False)
        vars(self)[name] = buffer if persistent or buffer is None else buffer.copy()  # an op's result is not saved
        self._note_roles(name, {name: BUFFER} if persistent else {})

    def register_parameter(self, name: str, parameter: Parameter | None) -> None:
        """The same as assigning the attribute `name`."""
        setattr(self, name, parameter)

    def add_module(self, name: str, module: Module | None) -> None:
        """The same as assigning the attribute `name`."""
        setattr(self, name, module)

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
        leaves = self._leaves()
        by_path = dict(leaves)
        if hidden := [path for path, leaf in leaves if by_path[path] is not leaf]:
            raise ValueError(
                f"Two weights have the path {hidden[0]!r}, so one would not be saved. Rename a dict's key."
            )
        with effects.between_steps():
            arrays = {path: leaf._array() for path, leaf in leaves}  # no step overwrites an array that is held
        return {path: np.array(array, order="C") for path, array in arrays.items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Take the numbers of a `state_dict`, ours or PyTorch's. If any of it does not fit, nothing changes.

        With `strict=False`, names that only one side has are passed over, and returned. A tied weight needs to be
        there under only one of its names.
        """
        leaves = dict(self._leaves())
        given = {id(leaf) for path, leaf in leaves.items() if path in state}
        missing = [path for path, leaf in leaves.items() if id(leaf) not in given]
        extra = [key for key in state if key not in leaves]
        if strict and (missing or extra):
            raise ValueError(
                f"The state does not fit this {type(self).__name__}. Missing: {missing or 'nothing'}. Unexpected: "
                f"{extra or 'nothing'}. Build the model as it was when saved, or pass strict=False to load the rest."
            )
        arrays = {path: fitting(path, state[path], leaf) for path, leaf in leaves.items() if path in state}
        _check_ties(leaves, arrays)

        def commit() -> None:
            for path, array in arrays.items():
                leaves[path].data = array

        effects.all_or_nothing(commit)
        return IncompatibleKeys(missing, extra)

    def extra_repr(self) -> str:
        """The settings that `print` shows in brackets after the class's name."""
        return ""

    def __repr__(self) -> str:
        return summary(self)


def _has_plain_train(module: Module) -> bool:
    return getattr(module.train, "__func__", None) is Module.train


def _then_checked(initialise: Callable[..., None]) -> Callable[..., None]:
    """An `__init__` that ends by noting the roles in the lists and dicts that it has filled, and checking them."""

    @functools.wraps(initialise)
    def checked(self: Module, /, *args: Any, **kwargs: Any) -> None:
        start = now()
        initialise(self, *args, **kwargs)
        own = contents(self._members())
        if roles := members.roles_in(own):
            self._set_roles({**self._roles, **roles})
        if results := [(path, held) for path, held in own if isinstance(held, Value) and path not in roles]:
            orphans.refuse_any_since(start, self, results, self.parameters())

    return checked


def _check_ties(leaves: Mapping[str, Value], arrays: Mapping[str, Any]) -> None:
    first: dict[int, str] = {}
    for path, array in arrays.items():
        other = first.setdefault(id(leaves[path]), path)
        if other != path and not np.array_equal(array, arrays[other], equal_nan=True):
            raise ValueError(
                f"{other!r} and {path!r} are one tied weight here, but the state has different numbers for them. "
                "Untie them, or delete one of the two from the state."
            )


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


def _inside(module: Module, prefix: str, around: tuple[int, ...]) -> Named:
    """The modules that `module` holds. A reference back to one that is `around` it is not followed."""
    held = contents(module._members(), prefix)
    return [(path, child) for path, child in held if isinstance(child, Module) and id(child) not in around]


def _modules_in(module: Module, prefix: str = "", around: tuple[int, ...] = ()) -> Named:
    around = (*around, id(module))
    children = _inside(module, prefix, around)
    return [found for path, child in children for found in [(path, child), *_modules_in(child, f"{path}.", around)]]


def _children_first(module: Module, around: tuple[int, ...] = ()) -> Named:
    around = (*around, id(module))
    children = _inside(module, "", around)
    return [found for path, child in children for found in [*_children_first(child, around), (path, child)]]


def _state_of(
    module: Module, prefix: str = "", around: tuple[int, ...] = (), own_first: bool = False
) -> list[tuple[str, Value, str]]:
    """The path, Value and role of each parameter and buffer."""
    around, found, later = (*around, id(module)), list[Any](), list[Any]()
    for path, held in contents(module._members(), roles=module._roles):
        if isinstance(held, Module):
            if id(held) not in around:
                (later if own_first else found).extend(_state_of(held, f"{prefix}{path}.", around, own_first))
        elif role := role_of(held) or module._inherited_role(path, held, module._roles):
            # PyTorch keeps a list of parameters in a child module.
            (later if own_first and "." in path else found).append((prefix + path, held, role))
    return found + later


def _once(named: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for path, held in named:
        first.setdefault(id(held), (path, held))
    return list(first.values())
