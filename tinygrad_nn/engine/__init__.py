"""The autograd engine. Read `node`, `value` and `backward` first: the other files are refinements."""

from tinygrad_nn.engine import backward, effects, shortcuts, value, views, writing
from tinygrad_nn.engine.mode import Interpreter, no_grad
from tinygrad_nn.engine.node import Node, Pending, history
from tinygrad_nn.engine.value import Value

__all__ = [
    "Interpreter",
    "Node",
    "Pending",
    "Value",
    "backward",
    "effects",
    "history",
    "no_grad",
    "value",
    "views",
    "writing",
]

shortcuts.install()
