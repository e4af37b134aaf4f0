"""`jit`: record what a function does, plan it, and run it as native code.

frontend      a call becomes a tape, and a tape finds its cache entry: guards, bindings and an executable
ir            the one program format, its tracer and its evaluator
loops         `scan`, whose body is a program too
plan, native  a program becomes machine code
scalar_tape   a long program of scalars becomes instructions for a native interpreter
build         chooses between the last two
"""

from tinygrad_nn.compiler.frontend.flat import FlatComposite
from tinygrad_nn.compiler.frontend.jit import jit
from tinygrad_nn.compiler.frontend.regions import passes, pure
from tinygrad_nn.compiler.loops import scan
from tinygrad_nn.compiler.migration import register_old_names

__all__ = ["FlatComposite", "jit", "passes", "pure", "scan"]

register_old_names()
