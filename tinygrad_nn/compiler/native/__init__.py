"""The CPU back end: each step of a plan becomes a function of LLVM IR, and one driver runs them from a table.

target                        which processor to write for
ir                            the few helpers that all IR is written with
arithmetic, polynomials       elementwise operations
loops, products, transposes   a kernel for each kind of step, helped by kernel, accumulators and prefetching
linker                        IR becomes machine code, shared between plans
chunks, jobs, threads, driver the runtime
objects                       how Python's objects are laid out, and a quick way in from Python
reflex, reflex_machine        checks and moves on those objects, which spare a repeated call its bookkeeping
copying                       a batch's copy, on the threads that will read it
compiled_plan, calls          a plan as the driver's tables, and its NumPy steps
executable                    running those on the caller's buffers
"""
