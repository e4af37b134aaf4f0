"""`jit`: record what a function does, plan it, and run it as native code.

`recorder` writes a `script` on every call, `expansion` turns a new script into a `program` of primitive ops, `plan`
fuses and lays that out, and `native` compiles the plan. A `runner` connects the result to arrays and gradients.
"""

from tinygrad_nn.compiler.jitted import jit

__all__ = ["jit"]
