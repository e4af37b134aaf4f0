"""Large graphs of scalar Values, which are too long to compile op by op, run from a list of instructions.

`scalars` lists a program's operations on single numbers, `runs` gathers like ones into vector instructions, and
`machine` is the small native interpreter for those. Each takes time linear in the size of the graph.
"""
