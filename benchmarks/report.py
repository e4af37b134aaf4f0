"""The full table of verdicts, and the setting that they were measured in."""

import platform
from importlib import metadata

from tabulate import tabulate

from benchmarks.worker import usable_cores

COLUMNS = ["name", "side", "ours", "peers", "ratio", "target", "holds"]
PACKAGES = ["tinygrad_nn", "numpy", "llvmlite", "jax", "torch", "scikit-learn", "micrograd", "autograd", "casadi"]


def table(verdicts):
    return tabulate([[getattr(each, column) for column in COLUMNS] for each in verdicts], COLUMNS, maxcolwidths=40)


def host_features():
    from llvmlite import binding

    return binding.get_host_cpu_features()


def setting():
    """The hardware and the versions, in two sentences."""
    from llvmlite import binding

    features = host_features()
    vectors = "AVX-512" if features.get("avx512f") else "AVX2" if features.get("avx2") else "128-bit vectors"
    installed = {each.name.replace("-", "_").lower(): each.version for each in metadata.distributions()}
    versions = [f"{name} {version}" for name in PACKAGES if (version := installed.get(name.replace("-", "_")))]
    return (
        f"{usable_cores()} {platform.machine()} cores ({binding.get_host_cpu_name()}, {vectors}), {platform.system()}. "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )
