"""Time tinygrad_nn beside its peers and print one table.

Times are medians of interleaved rounds, ± half the distance between their quartiles.
The exit code is 1 if a contender fails or gives a wrong answer. A missed target only shows in the table.
"""

import argparse
import shlex
import sys
from pathlib import Path

from tqdm import tqdm

from benchmarks import report, rows
from benchmarks.harness import Harness
from benchmarks.verdicts import judge, sweep_summary

EXAMPLES = """examples:
  python -m benchmarks tiny gradient --skip torch.compile
  python -m benchmarks mnist --only jit jax
  python -m benchmarks sweep --seed 7
  python -m benchmarks --write docs/performance.md"""


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse(arguments):
    """The options, and the rows that they pick."""
    contenders = sorted({name for row in rows.all_rows() for name in (row.ours, *row.peers)})
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m benchmarks", None, __doc__, EXAMPLES, formatter_class=formatter)
    parser.add_argument("names", nargs="*", help="rows or groups of rows to run (default: all)")
    parser.add_argument("--list", action="store_true", help="print the names of the rows and stop")
    some = {"nargs": "+", "choices": contenders, "metavar": "NAME"}
    parser.add_argument("--only", **some, default=contenders, help="run only these contenders, of %(choices)s")
    parser.add_argument("--skip", **some, default=[], help="leave these out; torch.compile is the slow one")
    parser.add_argument("--rounds", type=positive, default=7, help="timed rounds (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep's random models (default: %(default)s)")
    parser.add_argument("--sweep-size", type=positive, default=24, help="how many of them (default: %(default)s)")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the table and a chart in this Markdown page")
    options = parser.parse_args(arguments)

    try:
        picked = rows.all_rows(options.seed, options.sweep_size)
        picked = rows.named(picked, options.names) if options.names else picked
    except ValueError as error:
        parser.error(str(error))
    if not report.host_features().get("avx2"):
        picked = [row for row in picked if not row.name.startswith("avx2/")]
    picked = list(rows.among(picked, set(options.only) - set(options.skip)))
    if not picked:
        parser.error("no row is left: --only and --skip must keep one of our own sides, and avx2 needs an x86 CPU")
    return options, picked


def measure(picked, rounds):
    """The measurements of each workload. Rows that share a workload share one run of it."""
    measured = {}
    workloads = {row.workload: [each for each in picked if each.workload is row.workload] for row in picked}
    with Harness() as harness, tqdm(workloads.items(), leave=False, disable=None) as progress:
        for workload, its_rows in progress:
            progress.set_description(its_rows[0].name)
            names = {name for row in its_rows for name in (row.ours, *row.peers)}
            timed = any(row.metric in ("time", "peak memory") for row in its_rows)
            measured[workload] = harness.measure(workload, names, rounds if timed else 0)
            for name, measurement in measured[workload].items():
                if measurement.failure:
                    tqdm.write(f"{its_rows[0].name}: {name} FAILED: {measurement.failure}", file=sys.stderr)
    return measured


def main(arguments):
    options, picked = parse(arguments)
    if options.list:
        print(*dict.fromkeys(row.name for row in picked), sep="\n")
        return 0
    measured = measure(picked, options.rounds)
    verdicts = [judge(row, measured[row.workload]) for row in picked]
    sweep_end = max((index + 1 for index, row in enumerate(picked) if row.name.startswith("sweep/")), default=0)
    verdicts[sweep_end:sweep_end] = sweep_summary(verdicts)
    print(report.table(verdicts, maxcolwidths=40), report.setting(), sep="\n\n")
    if options.write:
        report.write_page(options.write, verdicts, shlex.join(["python", "-m", "benchmarks", *arguments]))
    return int(any(verdict.holds == "FAILED" for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
