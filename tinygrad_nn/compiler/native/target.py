"""The processor to generate code for: the host, or a lesser one that the variable TINYGRAD_NN_CPU names."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from tinygrad_nn.compiler.plan import Machine


@dataclass(frozen=True)
class Target:
    """An LLVM target, and what the planner needs to know of it."""

    triple: str
    cpu: str
    features: str
    machine: Machine
    has_masks: bool = False  # whether a partial vector is as cheap to load and store as a whole one
    has_masked_loads: bool = False  # or at least to load


def describe(triple: str, cpu: str, features: str) -> Target:
    """The target for a processor with these LLVM features."""
    present = set(features.split(","))
    if {"+avx512f", "+avx512vl", "+avx512bw", "+avx512dq"} <= present:
        return Target(
            triple, cpu, features + ",-prefer-256-bit", Machine(64, 30), has_masks=True, has_masked_loads=True
        )
    if triple.startswith("x86_64"):  # without a fused multiply-add, the product takes a register
        machine = Machine(32 if "+avx" in present else 16, 16 if "+fma" in present else 14)
        return Target(triple, cpu, features, machine, has_masked_loads="+avx" in present)
    return Target(triple, cpu, features, Machine(16, 30))


@cache
def host() -> Target:
    """This machine."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them everywhere; the processor's name then implies them
        features = ""
    return describe(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def current() -> Target:
    """The target that new code is generated for."""
    name = os.environ.get("TINYGRAD_NN_CPU", "").lower() or "host"
    if name == "host":
        return host()
    lesser = {"avx2": ("x86-64-v3", "+avx,+avx2,+fma"), "sse2": ("x86-64", "+sse2")}
    available = [key for key in lesser if set(lesser[key][1].split(",")) <= set(host().features.split(","))]
    if name not in available:
        raise ValueError(f"TINYGRAD_NN_CPU is {name!r}, but this machine runs only: {', '.join(['host', *available])}.")
    return describe(host().triple, *lesser[name])
