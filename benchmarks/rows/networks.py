"""The rows of larger networks, and of the ways to call them other than one compiled step of one shape."""

from dataclasses import replace

from benchmarks import arithmetic
from benchmarks.harness import Contender, Workload
from benchmarks.networks import NETWORKS, Transformer
from benchmarks.rows.row import COMPILED, PEERS, Row
from benchmarks.sides import peak

TARGETS = {"gpt": 3, "resnet": 3, "unet": 2, "mobile": 2, "attention": 1}  # times faster than the fastest peer
TOKENS = 100
# Adam turns the rounding of a tiny float32 gradient into a whole step, so deep networks drift apart sooner than small.
CHECK = {"checked_calls": 4, "tolerance": 2e-4}


def _training(network):
    images = not isinstance(network, Transformer)
    torch = lambda mode, channels_last: Contender("torch_networks.training", (mode, network, channels_last))
    contenders = {
        **{mode: Contender("our_networks.training", (mode, network)) for mode in ["jit", "jit(model)", "eager"]},
        "peak rate": Contender("peak.multiply_adds", units=peak.FLOPS_PER_CALL / arithmetic.flops(network)),
        "jax": Contender("jax_networks.training", (network,)),
        "torch.compile": torch("torch.compile", images),
        **({"channels_last": torch("torch", True)} if images else {}),
        "torch": torch("torch", False),
    }
    workload = Workload(contenders, **CHECK, round_seconds=0.2)
    if images or not network.dropout:
        return workload
    # Each side draws its own masks, so the losses are only close. The twin spares PyTorch a second compilation.
    twin = _training(replace(network, dropout=0.0))
    del twin.contenders["torch.compile"], twin.contenders["peak rate"]
    return replace(workload, tolerance=0.02, exact_twin=twin)


def _training_rows(small):
    steps = {name: _training(network) for name, network in NETWORKS.items()}
    present = lambda workload, *names: tuple(name for name in (*names, "channels_last") if name in workload.contenders)
    for name, workload in steps.items():
        yield Row(name, workload, "jit", present(workload, *PEERS), at_least=TARGETS[name], or_near_peak=True)
    yield Row("attention/memory", steps["attention"], "jit", ("torch",), at_most=1.5, metric="extra memory")
    yield Row("gpt/memory", steps["gpt"], "jit", ("torch",), at_most=1, metric="extra memory")
    for name, workload in steps.items():
        yield Row(f"first-call/{name}", workload, "jit", ("jax",), metric="first call")
    for name, workload in steps.items():
        yield Row(f"peak/{name}", workload, "jit", ("peak rate",))
    steps |= small
    for name in ["gpt", "resnet", "cnn", "mnist"]:
        peers = present(steps[name], "torch", "torch.compile")
        yield Row(f"jit-model/{name}", steps[name], "jit(model)", peers, at_least=1.5)
    for name in ["gpt", "resnet", "cnn", "lstm"]:
        yield Row(f"eager/{name}", steps[name], "eager", present(steps[name], "torch"), at_least=0.7)


def _beside_eager(name, target, builder, *arguments, **settings):
    """A row that times one whole job from a cold start, compiling included."""
    contenders = {mode: Contender(f"our_networks.{builder}", (mode, *arguments)) for mode in ["jit", "eager"]}
    workload = Workload(contenders, checked_calls=1, **settings)
    return Row(name, workload, "jit", ("eager",), at_most=target, metric="first call")


def _changing_shape_rows():
    for lengths in [25, 40]:
        network = Transformer(depth=2, width=64, context=48, lengths=lengths)
        for steps, target in [(600, 0.7), (150, 1.5)]:
            yield _beside_eager(f"lengths/{lengths}/{steps}", target, "many_steps", network, steps, tolerance=1e-3)

    network = replace(NETWORKS["gpt"], context=128, dropout=0.0)
    yield _beside_eager("sampling/growing", 1.2, "growing_sampling", network, TOKENS, tolerance=1e-4, cold_starts=3)
    sides = {"our_networks": COMPILED, "torch_networks": ("torch.compile", "torch")}
    contenders = {
        mode: Contender(f"{side}.cached_sampling", (mode, network, TOKENS)) for side in sides for mode in sides[side]
    }
    cached = Workload(contenders, tolerance=1e-4)
    for mode in COMPILED:
        yield Row("sampling/cached", cached, mode, ("torch", "torch.compile"), at_least=2)


def rows(small):
    """`small` has the training workloads of the small networks, which some of these rows share."""
    yield from _training_rows(small)
    yield from _changing_shape_rows()
