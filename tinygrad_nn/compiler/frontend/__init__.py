"""From a call of a jitted function to a run of compiled code.

jit, recorder, tape, lines   the function runs, and its ops and effects are only written on a tape
script, expansion, runner    a new tape's structure becomes a program
entries, launch, source      a cache entry: one generated function that guards a tape, binds its arrays and runs
cache, policy                each function's entries, and when compiling another pays
fallback, raising, preview   running a tape in NumPy, ops that must run at their line, and reads by other threads
capture, guards              what a stretch of recording depended on, so that its Python can be skipped
regions, trace_once, replay  the two uses of that: the library's pure layers, and a whole function
adoption                     a graph that has already run goes on a tape, so that its backward pass is compiled
buffers                      which arrays native code may write to
"""
