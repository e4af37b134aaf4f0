"""`jit(trace_once=True)`.

`once` sorts calls by their arguments. The first of each kind is a `trace`, with `stand_ins` for its arrays, and its
`wiring` says where inputs came from and results went. A `replay` repeats that, while the modules' `parts` stay.
"""
