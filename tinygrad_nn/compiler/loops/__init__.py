"""`scan`: a loop as one op, so that compiling it costs the same for any length.

scanning    the public function: trees, checks, and the state that a body changes
capturing   the user's function is traced into a body, which is found again by its structure
deriving    new bodies are made by tracing old ones
op          the op itself, with its batching rule
adjoint     its gradient, which is another scan that runs the other way
repeats     where a trace repeats itself, so that `jit` can make a scan of a Python loop
"""

from tinygrad_nn.compiler.loops.scanning import scan

__all__ = ["scan"]
