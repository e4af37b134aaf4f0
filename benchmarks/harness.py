"""Measures contenders fairly: each in its own process, answers compared first, then rounds in turn."""

import collections
import contextlib
import multiprocessing
import os
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass, field

import numpy as np
import psutil

from benchmarks import worker

PATIENCE = 300  # seconds, for any one request


@dataclass(frozen=True)
class Contender:
    builder: str  # "module.function" within benchmarks.sides
    arguments: tuple = ()
    units: float = 1  # of work in one call; times are per unit
    checkout: str | None = None  # the directory to import tinygrad_nn from, if it is not this one


@dataclass(eq=False)
class Workload:
    contenders: dict[str, Contender]  # ours first: the last one that gives numbers is the reference for the others
    checked_calls: int = 2
    tolerance: float | None = 1e-9  # relative to the largest number of a call; None where answers cannot be compared
    round_seconds: float = 0.1
    cold_starts: int = 1  # how many new processes each contender gets; with 0 it shares one with similar workloads
    environment: dict[str, str] = field(default_factory=dict)
    most_rounds: int | None = None  # for calls that take so long that each is a steady average by itself
    exact_twin: "Workload | None" = None  # the same work without its random draws, where answers must agree closely


@dataclass
class Measurement:
    """Samples of each metric, or the reason for having none.

    The metrics are "time", "first call", "result", "peak memory", and the rise of that peak during the first call
    ("added memory") and during all of them ("extra memory").
    """

    samples: dict[str, list[float]] = field(default_factory=lambda: collections.defaultdict(list))
    failure: str | None = None


class ContenderFailed(Exception):
    pass


class Process:
    """A worker that lives until it is closed, in a temporary directory of its own."""

    def __init__(self, environment, checkout):
        self.directory = tempfile.TemporaryDirectory()
        context = multiprocessing.get_context("spawn")
        self.pool = ProcessPoolExecutor(1, context, worker.start, (environment, self.directory.name, checkout))
        self.pid = self.pool.submit(os.getpid)

    def ask(self, function, *arguments):
        return self.answer(self.pool.submit(function, *arguments))

    def answer(self, request):
        if not wait([request], PATIENCE).done:
            psutil.Process(self.pid.result()).kill()
            raise ContenderFailed(f"no answer in {PATIENCE} s")
        if error := request.exception():
            traceback.print_exception(error.__cause__ or error, file=sys.stderr)
            raise ContenderFailed(f"{type(error).__name__}: {error}".splitlines()[0])
        return request.result()

    def close(self):
        self.pool.shutdown()
        self.directory.cleanup()


def disagreement(results, reference, tolerance):
    """Where two contenders' results differ, in words, or None. NaN agrees with nothing."""
    for call, (mine, theirs) in enumerate(zip(results, reference, strict=True), start=1):
        if len(mine) != len(theirs):
            return f"call {call} gave {len(mine)} numbers, not {len(theirs)}"
        errors = np.abs(np.subtract(mine, theirs))
        if not np.all(errors <= tolerance * np.abs(theirs).max()) or not np.all(np.isfinite(errors)):
            worst = errors.argmax()
            return f"call {call} gave {mine[worst]:.9g}, not {theirs[worst]:.9g}"
    return None


class Harness(contextlib.AbstractContextManager):
    def __init__(self):
        self.shared = {}  # processes by contender's name, for the workloads that need no cold start

    def __exit__(self, *_):
        for process in self.shared.values():
            process.close()

    def measure(self, workload, names, rounds):
        """A Measurement for each named contender of a workload."""
        measurements = {name: Measurement() for name in workload.contenders if name in names}
        if workload.exact_twin:
            for name, twin in self.measure(workload.exact_twin, names, 0).items():
                measurements[name].failure = twin.failure
        rounds = min(rounds, workload.most_rounds or rounds)
        for start in reversed(range(workload.cold_starts or 1)):
            sound = [name for name, measurement in measurements.items() if not measurement.failure]
            processes = {name: self.shared.pop(name, None) if not workload.cold_starts else None for name in sound}
            for name in sound:
                processes[name] = processes[name] or Process(workload.environment, workload.contenders[name].checkout)
            try:
                _Contest(workload, processes, measurements).run(rounds if start == 0 else 0)
            finally:
                for name, process in processes.items():
                    if workload.cold_starts or measurements[name].failure:
                        process.close()
                    else:
                        self.shared[name] = process
        return measurements


@dataclass
class _Contest:
    workload: Workload
    processes: dict[str, Process]
    measurements: dict[str, Measurement]
    results: dict[str, list[list[float]]] = field(default_factory=dict)

    def run(self, rounds):
        contenders = self.workload.contenders
        prepared = {  # all at once, since set-up is not timed
            name: process.pool.submit(worker.prepare, contenders[name].builder, contenders[name].arguments)
            for name, process in self.processes.items()
        }
        self.in_turn(lambda name: self.processes[name].answer(prepared[name]))
        self.in_turn(self.first_calls)
        if self.workload.tolerance is not None:
            self.in_turn(self.check)
        if rounds:  # one that does not count, for a side may compile more once calls repeat
            self.in_turn(lambda name: self.processes[name].ask(worker.one_round, self.workload.round_seconds))
        for _ in range(rounds):
            self.in_turn(self.one_round)
        self.in_turn(self.memory)

    def in_turn(self, action):
        for name in self.processes:
            if not self.measurements[name].failure:
                try:
                    action(name)
                except ContenderFailed as failure:
                    self.measurements[name].failure = str(failure)

    def first_calls(self, name):
        seconds, added, results = self.processes[name].ask(worker.first_calls, self.workload.checked_calls)
        samples = self.measurements[name].samples
        samples["first call"].append(seconds)
        samples["added memory"].append(added)
        if results[0]:
            self.results[name] = results
            samples["result"] += [numbers[0] for numbers in results]

    def check(self, name):
        if name in self.results:
            *_, reference = self.results
            if problem := disagreement(self.results[name], self.results[reference], self.workload.tolerance):
                raise ContenderFailed(f"disagrees with {reference}: {problem}")

    def one_round(self, name):
        seconds = self.processes[name].ask(worker.one_round, self.workload.round_seconds)
        self.measurements[name].samples["time"].append(seconds / self.workload.contenders[name].units)

    def memory(self, name):
        for metric, size in zip(["peak memory", "extra memory"], self.processes[name].ask(worker.memory), strict=True):
            self.measurements[name].samples[metric].append(size)
