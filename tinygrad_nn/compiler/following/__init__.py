"""Plain `jit`, once calls repeat.

A `lesson` notes one call's moves. A `routine` then only compares each op with the move that it expects, and takes
`shortcuts` past the library's own layers, losses and optimizers.
"""
