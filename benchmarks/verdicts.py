"""From measurements to what a row says: the figures, the ratio, and whether the target holds."""

import statistics
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.rows.basics import SWEEP_TARGET
from benchmarks.sides.peak import FLOPS_PER_CALL

NEAR_PEAK = 0.7  # of the peak arithmetic rate


@dataclass
class Verdict:
    name: str
    side: str
    ours: str = ""
    peers: str = ""
    ratio: str = ""
    target: str = ""
    holds: str = ""  # "yes", "yes, at 80% of peak", "NO", "FAILED", or empty where there is no target
    speedup: float | None = None  # only where speed is compared with a peer's
    at_least: float | None = None
    best_peer: str = ""  # with its figure


def spread(samples):
    """Half the distance between the quartiles, as a share of the median."""
    low, median, high = np.percentile(samples, [25, 50, 75])
    return (high - low) / 2 / median if median else 0.0


def _figure(measurement, metric):
    if measurement.failure:
        return "failed"
    samples = measurement.samples[metric]
    median = statistics.median(samples)
    if "memory" in metric:
        text = f"{median / 1e6:.1f} MB"
    else:
        unit, size = ("s", 1) if median >= 0.9995 else ("ms", 1e-3) if median >= 0.9995e-3 else ("us", 1e-6)
        text = f"{median / size:.3g} {unit}"
    return f"{text} ±{spread(samples):.0%}" if len(samples) > 1 else text


def _share_of_peak(row, measurements):
    return min(measurements["peak rate"].samples["time"]) / statistics.median(measurements[row.ours].samples["time"])


def judge(row, measurements):
    ours, peers = measurements[row.ours], {name: measurements[name] for name in row.peers}
    figures = ", ".join(f"{name} {_figure(peer, row.metric)}" for name, peer in peers.items())
    verdict = Verdict(row.name, row.ours, _figure(ours, row.metric), figures, at_least=row.at_least)
    if row.at_least:
        verdict.target = f"{row.at_least:g}x or more"
    elif row.at_most:
        verdict.target = f"{row.at_most:g}{'x' if peers else ' s'} or less"
        verdict.target += f", or {row.allowance * 1e6:g} us more" if row.allowance else ""
    if any(measurements[name].failure for name in row.contenders):
        verdict.holds = "FAILED"
        return verdict

    samples = ours.samples[row.metric]
    best = [1]
    if peers:
        name = min(peers, key=lambda name: statistics.median(peers[name].samples[row.metric]))
        best, verdict.best_peer = peers[name].samples[row.metric], f"{name} {_figure(peers[name], row.metric)}"
    cost = statistics.median(samples) / max(statistics.median(best), 1e-12)
    if row.at_most:
        verdict.ratio = f"{cost:.2f}x the cost" if peers else ""
        is_allowed = row.allowance and statistics.median(samples) - statistics.median(best) <= row.allowance
        verdict.holds = "yes" if cost <= row.at_most or is_allowed else "NO"
    elif row.peers == ("peak rate",):
        fastest = min(best)  # a peak is the best round, not the median
        rate = FLOPS_PER_CALL / (fastest * row.workload.contenders["peak rate"].units)
        verdict.peers = verdict.best_peer = f"peak rate {rate / 1e9:.0f} GFLOP/s"
        verdict.ratio = f"{_share_of_peak(row, measurements):.0%} of peak"
    elif peers:
        verdict.speedup = 1 / cost
        verdict.ratio = f"{verdict.speedup:.2f}x the speed"
    if row.at_least:
        noise = spread(samples) + spread(best) if row.within_noise else 0
        verdict.holds = "yes" if verdict.speedup * (1 + noise) >= row.at_least else "NO"
        if verdict.holds == "NO" and row.or_near_peak and (share := _share_of_peak(row, measurements)) >= NEAR_PEAK:
            verdict.holds = f"yes, at {share:.0%} of peak"
    return verdict


def judge_all(measured):
    """A verdict for each pair of a row and its measurements, with the sweep's summary after its models."""
    verdicts = [judge(row, measurements) for row, measurements in measured]
    sweep_end = max((index + 1 for index, each in enumerate(verdicts) if each.name.startswith("sweep/")), default=0)
    verdicts[sweep_end:sweep_end] = sweep_summary(verdicts)
    return verdicts


def sweep_summary(verdicts):
    """The geometric mean, the worst and the best of the sweep's models. A failure is never averaged away."""
    sweep = [each for each in verdicts if each.name.startswith("sweep/") and each.peers]
    if len(sweep) < 2:
        return []
    name, target = f"sweep: geometric mean of {len(sweep)}", f"{SWEEP_TARGET}x or more"
    if any(each.holds == "FAILED" for each in sweep):
        return [Verdict(name, "jit", target=target, holds="FAILED")]
    mean = statistics.geometric_mean(each.speedup for each in sweep)
    holds = "yes" if mean >= SWEEP_TARGET else "NO"
    worst, *_, best = sorted(sweep, key=lambda each: each.speedup)
    return [
        Verdict(name, "jit", "", "jax", f"{mean:.2f}x the speed", target, holds, mean, SWEEP_TARGET, "jax"),
        replace(worst, name="sweep: worst"),
        replace(best, name="sweep: best"),
    ]
