"""Functions of the user's that run before or after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from tinygrad_nn.engine.mode import call_in_scope


@dataclass(eq=False)
class Hook:
    """One registered function. `remove()`, or the end of a `with` block, takes it off its module."""

    module: Any
    function: Callable[..., Any]
    is_before: bool
    with_kwargs: bool

    def attach(self, prepend: bool) -> Self:
        if not callable(self.function):
            raise TypeError(f"A hook is a function, not {self.function!r}.")
        others = self.module._hooks
        self.module._hooks = (self, *others) if prepend else (*others, self)
        return self

    def remove(self) -> None:
        self.module._hooks = tuple(hook for hook in self.module._hooks if hook is not self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call `forward`. What a hook returns, unless it is None, takes the place of the arguments or of the result."""
    hooks = module._hooks
    for hook in hooks:
        if hook.is_before and hook.with_kwargs:
            args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
        elif hook.is_before and (changed := hook.function(module, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    result = call_in_scope(module, module.forward, args, kwargs)
    for hook in hooks:
        if not hook.is_before:
            changed = hook.function(module, args, *[kwargs] * hook.with_kwargs, result)
            result = result if changed is None else changed
    return result
