"""An autograd engine that shows its work, checks its own gradients and compiles training steps for the CPU."""
# ruff: noqa: F401

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tinygrad_nn.engine import Value, no_grad
from tinygrad_nn.export import export  # not on first use: importing its package would put that in its place
from tinygrad_nn.ops import Op

if TYPE_CHECKING:
    from tinygrad_nn import datasets, estimators, nn, optim, playground, plots, testing
    from tinygrad_nn.checks import GradientError, debug, diagnose, gradcheck
    from tinygrad_nn.compiler import jit, scan
    from tinygrad_nn.nn import seed
    from tinygrad_nn.training import fit, load, save
    from tinygrad_nn.transforms import checkpoint, grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp, vmap
    from tinygrad_nn.viz import draw, draw_network, explore

__version__ = "0.3.0"

# Everything above the engine is imported on first use, which keeps `import tinygrad_nn` quick.
_NAMES = {
    "checks": ["GradientError", "debug", "diagnose", "gradcheck"],
    "compiler": ["jit", "scan"],
    "nn": ["seed"],
    "training": ["fit", "load", "save"],
    "transforms": ["checkpoint", "grad", "hessian", "hvp", "jacobian", "jvp", "value_and_grad", "vjp", "vmap"],
    "viz": ["draw", "draw_network", "explore"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
_MODULES = ["datasets", "estimators", "nn", "optim", "playground", "plots", "testing", "training"]

__all__ = ["Op", "Value", "export", "nn", "no_grad", "optim", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"tinygrad_nn has no {name!r}. NumPy's functions work on Values: np.exp(v), np.stack(vs).")
    globals()[name] = found = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})
