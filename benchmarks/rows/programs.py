"""The rows of gradients of NumPy programs."""

from benchmarks import programs
from benchmarks.harness import Contender, Workload
from benchmarks.rows.row import COMPILED, Row

JAX = ("jax",)
LOOP_FREE = {  # name: (the program and its settings, times faster than JAX under (jit, trace_once))
    "density": (("density",), (0.7, 5)),
    "particles/50": (("particles", 50), (1, 2)),
    "particles/500": (("particles", 500), (1, 2)),
    "process/100": (("process", 100), (1, 1)),
    "process/500": (("process", 500), (1, 1)),
    "spectrum": (("spectrum",), (1, 1)),
}


def _workload(loop, *program, **settings):
    contenders = {mode: Contender("ours.program", (mode, loop, *program)) for mode in [*COMPILED, "eager"]}
    if program == ("ode",):
        contenders["casadi"] = Contender("others.casadi_ode")
    contenders["jax"] = Contender("with_jax.program", program)
    return Workload(contenders, checked_calls=programs.POINTS, **settings)


def _ode_rows():
    scan, loop = _workload("scan", "ode"), _workload("loop", "ode")
    yield Row("ode/scan", scan, "jit", JAX, at_least=5)
    yield Row("ode/scan/first-call", scan, "jit", JAX, at_least=1, metric="first call")
    yield Row("ode/casadi", scan, "trace_once", ("casadi",), at_least=2)
    yield Row("ode/loop", loop, "trace_once", JAX, at_least=5)
    yield Row("ode/loop/first-call", loop, "trace_once", ("casadi",), at_most=3, metric="first call")
    recorded = _workload("loop", "ode", most_rounds=3)
    yield Row("ode/plain-loop", recorded, "jit", ("eager",), at_most=1.1)
    yield Row("ode/plain-loop/first-call", recorded, "jit", ("eager",), at_most=1.1, metric="first call")


def _stencil_rows():
    for spelling in ["slices", "roll"]:
        for loop, mode in [("scan", "jit"), ("loop", "trace_once")]:
            name, workload = f"stencil/{spelling}/{loop}", _workload(loop, "stencil", spelling)
            yield Row(name, workload, mode, JAX, at_least=2)
            yield Row(f"{name}/memory", workload, mode, JAX, at_most=2, metric="extra memory")
            yield Row(f"{name}/first-call", workload, mode, JAX, metric="first call")


def rows():
    yield from _ode_rows()
    yield from _stencil_rows()
    for name, (program, targets) in LOOP_FREE.items():
        workload = _workload(None, *program)
        for mode, target in zip(COMPILED, targets, strict=True):
            yield Row(name, workload, mode, JAX, at_least=target)
        yield Row(f"{name}/first-call", workload, "jit", JAX, metric="first call")
