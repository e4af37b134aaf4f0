"""The rows of small networks, scalar graphs, transforms and the library's other interfaces."""

from benchmarks import models, problems
from benchmarks.harness import Contender, Workload
from benchmarks.models import MODELS
from benchmarks.rows.row import COMPILED, PEERS, Row
from benchmarks.sides import peak

TARGETS = {  # times faster than the fastest peer, under (jit, trace_once)
    "tiny": (3, 6),
    "digits": (2.5, 4),
    "full-batch": (2, 2),
    "mnist": (1.9, 1.9),
    "wide": (None, None),
    "cnn": (2, 2),
    "lstm": (2, 2),
}
EAGER_TARGETS = {"tiny": 1.5, "digits": 1.5, "full-batch": 0.8, "mnist": 0.8}
DENSE = ["tiny", "digits", "full-batch", "mnist", "wide"]
COMPUTE_BOUND = ["full-batch", "mnist", "wide", "cnn", "lstm"]
SWEEP_TARGET = 2.5
TRANSFORMS = ["grad", "value_and_grad", "jacobian", "hessian", "hvp", "jvp", "vjp", "vmap"]
LEVEL_WHEN_LARGE = ["grad", "value_and_grad", "hvp", "jvp", "vjp"]  # with JAX, under plain jit
AVX2_ONLY = {  # every side is held to the same instructions
    "TINYGRAD_NN_CPU": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def _ours(builder, modes, *arguments):
    return {mode: Contender(f"ours.{builder}", (mode, *arguments)) for mode in modes}


def _training(model, **settings):
    contenders = {
        **_ours("training", ["jit", "trace_once", "jit(model)", "eager"], model),
        "blas": Contender("others.blas_products", (model,)),
        "peak rate": Contender("peak.multiply_adds", units=peak.FLOPS_PER_CALL / model.flops()),
        **{mode: Contender("with_torch.training", (mode, model)) for mode in ["torch.compile", "torch"]},
        "jax": Contender("with_jax.training", (model,)),
    }
    tolerance = {"float32": 1e-4, "float64": 1e-8}[model.dtype]
    return Workload(contenders, checked_calls=models.BATCHES + 2, tolerance=tolerance, **settings)


def _step_rows(prefix, name, workload, peers, **settings):
    for mode, target in zip(COMPILED, TARGETS[name], strict=True):
        yield Row(prefix + name, workload, mode, peers, at_least=target, **settings)
        if name == "wide":
            yield Row(f"{prefix}wide/products", workload, mode, ("blas",), at_least=0.9)


def training_workloads():
    return {name: _training(model) for name, model in MODELS.items()}


def _training_rows(steps):
    for name, workload in steps.items():
        yield from _step_rows("", name, workload, PEERS, or_near_peak=name in COMPUTE_BOUND)
    for name, workload in steps.items():
        for mode in COMPILED:
            yield Row(f"first-call/{name}", workload, mode, ("jax",), at_least=1, metric="first call")
    for name, target in EAGER_TARGETS.items():
        yield Row(f"eager-step/{name}", steps[name], "eager", ("torch",), at_least=target)
    for name in COMPUTE_BOUND:
        yield Row(f"peak/{name}", steps[name], "jit", ("peak rate",))
    for name, workload in steps.items():
        yield Row(f"memory/{name}", workload, "jit", ("torch",), at_most=1, metric="peak memory")


def _avx2_rows():
    for name in DENSE:
        yield from _step_rows("avx2/", name, _training(MODELS[name], environment=AVX2_ONLY), ("jax", "torch"))


def _scalar_rows():
    peers = {name: Contender(f"others.{name}_scalar", (100,)) for name in ["casadi", "micrograd"]}
    scalar = Workload(_ours("scalar", ["eager", "trace_once"], 100) | peers)
    yield Row("scalar", scalar, "eager", ("micrograd",), at_least=5)
    yield Row("scalar/memory", scalar, "eager", ("micrograd",), at_most=0.5, metric="added memory")
    yield Row("scalar-jit", scalar, "trace_once", ("casadi",), at_least=2)
    yield Row("scalar-jit/build", scalar, "trace_once", at_most=4, metric="first call")

    builders = {"eager": "ours.chain", "autograd": "others.autograd_chain", "torch": "with_torch.chain"}
    chain = Workload({name: Contender(each, units=problems.CHAIN_OPS) for name, each in builders.items()})
    yield Row("eager-op", chain, "eager", ("torch", "autograd"), at_least=1.5)


def _science_rows():
    for size in [10, 1000, 1_000_000]:
        gradient = Workload(_ours("gradient", ["trace_once"], size) | {"jax": Contender("with_jax.gradient", (size,))})
        yield Row(f"gradient/{size}", gradient, "trace_once", ("jax",), at_least=2)
    peers = {name: Contender(f"with_{name}.jacobian") for name in ["torch", "jax"]}
    jacobian = Workload(_ours("jacobian", ["trace_once", "eager"]) | peers)
    yield Row("jacobian", jacobian, "trace_once", ("jax",), at_least=2)
    yield Row("jacobian", jacobian, "eager", ("torch",), at_least=1)


def _whole_program_rows():
    for task, target, starts in [("defaults", 2.5, 3), ("cross-validation", 5, 1)]:
        builders = {"ours": "ours.estimator", "sklearn": "others.sklearn_estimator"}
        contenders = {name: Contender(builder, (task,)) for name, builder in builders.items()}
        workload = Workload(contenders, checked_calls=1, tolerance=0.01, cold_starts=starts)
        yield Row(f"estimator/{task}", workload, "ours", ("sklearn",), at_least=target, metric="first call")

    modules = {"ours": "tinygrad_nn", "numpy": "numpy"}
    contenders = {name: Contender("others.import_seconds", (module,)) for name, module in modules.items()}
    imports = Workload(contenders, checked_calls=5, tolerance=None, cold_starts=3)
    yield Row("import", imports, "ours", ("numpy",), at_most=1.3, metric="result")


def _growth_rows():
    jobs = {  # name: (builder, its arguments at a scale of 1 or 10)
        "nodes": ("scalar", lambda scale: ("eager", 310 * scale)),  # 0.2 and 2 million nodes
        "compiled-nodes": ("scalar", lambda scale: ("trace_once", 20 * scale)),
        "drawn-nodes": ("picture", lambda scale: ("draw", 10 * scale)),
        "samples": ("fit", lambda scale: (MODELS["digits"], 16_000 * scale, 2)),
        "steps": ("many_steps", lambda scale: (3000 * scale,)),
        "sequence": ("training", lambda scale: ("jit", models.lstm(32 * scale))),
    }
    for name, (builder, arguments) in jobs.items():
        scales = {"tenfold": 10, "base": 1}
        contenders = {side: Contender(f"ours.{builder}", arguments(scale)) for side, scale in scales.items()}
        workload = Workload(contenders, checked_calls=1, tolerance=None)
        yield Row(f"growth/{name}", workload, "tenfold", ("base",), at_most=12, metric="first call")
        yield Row(f"growth/{name}/memory", workload, "tenfold", ("base",), at_most=12, metric="added memory")


def _sweep_rows(seed, count):
    for name, model in models.random_models(seed, count).items():
        workload = _training(model, round_seconds=0.04, cold_starts=0)
        yield Row(f"sweep/{name}", workload, "jit", ("jax",), at_least=1, within_noise=True)


def _interface_rows():
    def row(name, builder, peer, *arguments, **settings):
        peers = {peer: Contender(f"with_{peer}.{builder}", arguments)} if peer else {}
        contenders = {"ours": Contender(f"ours.{builder}", arguments), **peers}
        workload = Workload(contenders, checked_calls=1, round_seconds=0.02, cold_starts=0, **settings)
        return Row(f"interfaces/{name}", workload, "ours", tuple(peers))

    for size, model, samples in [("small", "digits", 640), ("large", "mnist", 32_000)]:
        # Each side shuffles in its own way, so the final losses are close but not equal.
        yield row(f"fit/{size}", "fit", "jax", MODELS[model], samples, 2, tolerance=0.1)
    for name in TRANSFORMS:
        for size, n in [("small", 10), ("large", 500)]:
            peers = {peer: Contender(f"with_{peer}.transform", (name, n)) for peer in ["torch", "jax"]}
            contenders = _ours("transform", ["eager", "jit", "trace_once"], name, n) | peers
            workload = Workload(contenders, round_seconds=0.02, cold_starts=0)
            for mode, peer in [("eager", "torch"), ("jit", "jax"), ("trace_once", "jax")]:
                target = 1 if (mode, size) == ("jit", "large") and name in LEVEL_WHEN_LARGE else None
                yield Row(f"interfaces/{name}/{size}", workload, mode, (peer,), at_least=target)
    for size, n in [("small", 10), ("large", 1000)]:
        yield row(f"gradcheck/{size}", "gradcheck", "torch", n)
    for name in ["draw", "explore"]:
        for size, samples in [("small", 1), ("large", 30)]:
            yield row(f"{name}/{size}", "picture", None, name, samples)
    for name in ["save", "load"]:
        for size, model in [("small", "digits"), ("large", "wide")]:
            yield row(f"{name}/{size}", "checkpoint", "torch", name, MODELS[model])


def rows(steps, seed, sweep_size):
    return [
        *_training_rows(steps),
        *_scalar_rows(),
        *_science_rows(),
        *_whole_program_rows(),
        *_growth_rows(),
        *_sweep_rows(seed, sweep_size),
        *_avx2_rows(),
        *_interface_rows(),
    ]
