"""The machine's peak float32 rate: independent multiply-adds on registers, on every core, touching no memory."""

import ctypes
import os
import threading

from benchmarks.worker import usable_cores

FLOPS_PER_CALL = 1e10
CHAINS = 12  # enough to hide a multiply-add's latency, and few enough for AVX2's 16 registers


def _spin_module(lanes):
    """`void spin(i64 turns, vector* cells)`: each turn takes each cell but the first to `cell * first + first`."""
    from llvmlite import ir

    count, vector, module = ir.IntType(64), ir.VectorType(ir.FloatType(), lanes), ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [count, vector.as_pointer()]), "spin")
    multiply_add = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32")
    entry, loop, end = (function.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(entry)
    cells = [builder.gep(function.args[1], [count(index)]) for index in range(CHAINS + 1)]
    factor, *starts = (builder.load(cell, align=4) for cell in cells)
    builder.branch(loop)

    builder.position_at_end(loop)
    turn, *chains = phis = [builder.phi(count)] + [builder.phi(vector) for _ in starts]
    nexts = [builder.add(turn, count(1))] + [builder.call(multiply_add, [chain, factor, factor]) for chain in chains]
    for phi, start, following in zip(phis, [count(0), *starts], nexts, strict=True):
        phi.add_incoming(start, entry)
        phi.add_incoming(following, loop)
    builder.cbranch(builder.icmp_signed("<", nexts[0], function.args[0]), loop, end)

    builder.position_at_end(end)
    for cell, result in zip(cells[1:], nexts[1:], strict=True):
        builder.store(result, cell, align=4)
    builder.ret_void()
    return module


def multiply_adds():
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8
    target = binding.Target.from_default_triple()
    machine = target.create_target_machine(cpu=binding.get_host_cpu_name(), features=features.flatten())
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(_spin_module(lanes))), machine)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(engine.get_function_address("spin"))

    cores = usable_cores()
    turns = round(FLOPS_PER_CALL / (2 * lanes * CHAINS * cores))
    cells = [(ctypes.c_float * (lanes * (CHAINS + 1)))() for _ in range(cores)]

    def spin_on(core):
        if hasattr(os, "sched_setaffinity"):  # or Linux may leave two new threads on one core for the whole call
            os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[core]])
        spin(turns, cells[core])

    def call(_keep_alive=engine):
        threads = [threading.Thread(target=spin_on, args=[core]) for core in range(cores)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    return call
