"""Derivatives of solvers. They come from the equation that the answer satisfies, never from the iterations.

`tracing` and `closures` make a pure function of the user's. `problems` has the two ops that every solver uses, and
`roots`, `flows` and `integrals` have the rules. `jumps` finds the discontinuities for which those rules do not hold.
"""
