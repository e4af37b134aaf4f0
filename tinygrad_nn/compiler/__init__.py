"""`jit`: record what a function does, plan it, and run it as native code.

recording              a call becomes a script, and the script a program that can run on the call's arrays
following, replaying   quicker ways to repeat a call: for plain `jit`, and for `trace_once`. They share `reflexes`,
                       `holders`, `alignment` and `patience`
program, tracing       the dataflow graph of primitive ops, and how ops on symbols write one
plan, native, tape     a program becomes machine code; `build` joins them, and `interpret` is what they must match
scan, flat             two uses of programs outside `jit`: recurrent layers, and composites in long eager loops
"""

from tinygrad_nn.compiler.jitted import jit
from tinygrad_nn.compiler.moved import put_up_signposts
from tinygrad_nn.compiler.regions import passes, pure

__all__ = ["jit", "passes", "pure"]

put_up_signposts()
