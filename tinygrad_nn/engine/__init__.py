"""The autograd engine. Read `node`, `value` and `backward` first: the other files are refinements."""

from tinygrad_nn.engine.interpreter import Interpreter
from tinygrad_nn.engine.mode import no_grad
from tinygrad_nn.engine.node import Node, Pending, history
from tinygrad_nn.engine.value import Value

__all__ = ["Interpreter", "Node", "Pending", "Value", "history", "no_grad"]
