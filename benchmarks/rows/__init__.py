"""Every row of the table, in three groups, and the ways to pick some of them."""

from dataclasses import replace

from benchmarks.rows import basics, networks, programs
from benchmarks.rows.row import COMPILED, Row

SLOWDOWN, SLOWDOWN_SECONDS = 1.25, 3e-6  # what we may lose to another checkout: whichever is more


def all_rows(seed=0, sweep_size=24):
    steps = basics.training_workloads()
    groups = {
        "basics": basics.rows(steps, seed, sweep_size),
        "programs": programs.rows(),
        "networks": networks.rows(steps),
    }
    return [replace(row, group=group) for group, rows in groups.items() for row in rows]


def named(rows, names):
    """The rows that the names pick: "gradient" picks "gradient/10" too, and "sweep/03" picks "sweep/03 ..."."""
    picks = lambda name, row: name == row.group or f"{row.name}/".replace(" ", "/").startswith(f"{name}/")
    for name in names:
        if not any(picks(name, row) for row in rows):
            known = dict.fromkeys(row.name.split("/")[0] for row in rows)
            groups = dict.fromkeys(row.group for row in rows)
            raise ValueError(f"no row is named {name!r}. Choose from: {', '.join([*known, *groups])}")
    return [row for row in rows if any(picks(name, row) for name in names)]


def among(rows, contenders):
    """The rows as they are when only these contenders run. A row that loses every peer loses its target."""
    for row in rows:
        if row.ours in contenders:
            peers = tuple(peer for peer in row.peers if peer in contenders)
            row = replace(row, or_near_peak=row.or_near_peak and "peak rate" in contenders)
            yield (
                replace(row, peers=peers)
                if peers or not row.peers
                else replace(row, peers=(), at_least=None, at_most=None)
            )


def against(rows, checkout):
    """For each compiled call that the rows time, a row that compares it with the same call in another checkout."""
    timed = {}
    for row in rows:
        if row.ours in COMPILED and row.metric == "time" and not row.workload.environment:
            timed.setdefault(row.workload, {}).setdefault(row.ours, row.name)
    for workload, names in timed.items():
        mine = {mode: workload.contenders[mode] for mode in names}
        theirs = {f"checkout {mode}": replace(each, checkout=str(checkout)) for mode, each in mine.items()}
        paired = replace(workload, contenders=mine | theirs, exact_twin=None)
        for mode, name in names.items():
            peers = (f"checkout {mode}",)
            yield Row(f"against/{name}", paired, mode, peers, at_most=SLOWDOWN, allowance=SLOWDOWN_SECONDS)
