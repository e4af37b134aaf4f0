"""The CPU back end: each step of a plan becomes a function of LLVM IR, and one driver runs them from a table.

target                        which processor to write for
ir                            the few helpers that all IR is written with
arithmetic, polynomials       elementwise operations
loops, products, transposes   a kernel for each kind of step, helped by kernel, accumulators and prefetching
linker                        IR becomes machine code, shared between plans
chunks, jobs, threads, driver the runtime
arenas, alignment             working memory, and arrays that start on a cache line
compiled_plan, calls          a plan as the driver's tables, and its NumPy steps
executable                    running those on the caller's buffers
"""
