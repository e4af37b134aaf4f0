"""Modules that stand in for NumPy's and SciPy's: a name that one does not define is looked up in the original."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_PREFIX = "tinygrad_nn."
_PUBLIC = ("__all__", "__version__", "__array_namespace_info__")


def forward(name: str, adapt: Callable[[Any], Any] = lambda found: found) -> tuple[Any, Any]:
    """`__getattr__` and `__dir__` for our module of this name. What the original has goes through `adapt`."""
    original_name = name.removeprefix(_PREFIX)

    def look_up(attribute: str) -> Any:
        if attribute.startswith("__") and attribute not in _PUBLIC:
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        module = sys.modules[name]
        if PathFinder.find_spec(attribute, getattr(module, "__path__", [])):
            return import_module(f"{name}.{attribute}")
        found = adapt(getattr(import_module(original_name), attribute))
        setattr(module, attribute, found)
        return found

    return look_up, lambda: list(vars(import_module(original_name)))


class _OtherModules(MetaPathFinder, Loader):
    """Serves `import tinygrad_nn.scipy.interpolate`, and every other submodule for which we have no file."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not name.startswith((f"{_PREFIX}numpy.", f"{_PREFIX}scipy.")):
            return None
        return importlib.util.find_spec(name.removeprefix(_PREFIX)) and ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(zip(("__getattr__", "__dir__"), forward(module.__name__), strict=True))


sys.meta_path.append(_OtherModules())
