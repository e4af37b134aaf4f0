"""Time tinygrad_nn beside its peers and print one table.

Times are medians of interleaved rounds, ± half the distance between their quartiles.
Each row is saved when it has been measured, and replaces that row of an earlier run.
The exit code is 1 if a contender fails or gives a wrong answer. A missed target only shows in the table.
"""

import argparse
import sys
from pathlib import Path

from tqdm import tqdm

from benchmarks import page, report, rows
from benchmarks.harness import Harness
from benchmarks.results import Results
from benchmarks.verdicts import judge_all

EXAMPLES = """examples:
  python -m benchmarks tiny gradient --skip torch.compile
  python -m benchmarks mnist --only jit jax
  python -m benchmarks sweep --seed 7
  python -m benchmarks programs networks
  python -m benchmarks --against ../other-checkout
  python -m benchmarks --saved --write docs/performance.md"""


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def checkout(text):
    if not Path(text, "tinygrad_nn", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} has no package tinygrad_nn in it. Give the root of a checkout")
    return Path(text).resolve()


def parse(arguments):
    """The options, and the rows that they pick."""
    contenders = sorted({name for row in rows.all_rows() for name in row.contenders})
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m benchmarks", None, __doc__, EXAMPLES, formatter_class=formatter)
    parser.add_argument("names", nargs="*", help="rows, or the groups basics, programs and networks (default: all)")
    parser.add_argument("--list", action="store_true", help="print the names of the rows and stop")
    some = {"nargs": "+", "choices": contenders, "metavar": "NAME"}
    parser.add_argument("--only", **some, default=contenders, help="run only these contenders, of %(choices)s")
    parser.add_argument("--skip", **some, default=[], help="leave these out; torch.compile is the slow one")
    parser.add_argument("--rounds", type=positive, default=7, help="timed rounds (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep's random models (default: %(default)s)")
    parser.add_argument("--sweep-size", type=positive, default=24, help="how many of them (default: %(default)s)")
    results = {"type": Path, "default": Path("out/benchmarks.json"), "metavar": "FILE"}
    parser.add_argument("--results", **results, help="where rows are saved (default: %(default)s)")
    parser.add_argument("--saved", action="store_true", help="measure nothing, and show the saved rows")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--write", type=Path, metavar="PAGE", help="put the main saved rows in this Markdown page")
    other = "time the compiled rows (default: of basics) beside this checkout of the library, with no peers"
    either.add_argument("--against", type=checkout, metavar="DIRECTORY", help=other)
    options = parser.parse_args(arguments)

    try:
        picked = rows.all_rows(options.seed, options.sweep_size)
        if names := options.names or (["basics"] if options.against else []):
            picked = rows.named(picked, names)
    except ValueError as error:
        parser.error(str(error))
    if not report.host_features().get("avx2"):
        picked = [row for row in picked if not row.name.startswith("avx2/")]
    picked = list(rows.among(picked, set(options.only) - set(options.skip)))
    if options.against:
        picked = list(rows.against(picked, options.against))
        if not picked:
            parser.error("no row is left: --against compares only the rows that time jit or trace_once")
    if not picked:
        parser.error("no row is left: --only and --skip must keep one of our own sides, and avx2 needs an x86 CPU")
    return options, picked


def measure(picked, rounds, results):
    """Measure the rows into `results`. Rows that share a workload share one run of it."""
    workloads = {row.workload: [each for each in picked if each.workload is row.workload] for row in picked}
    with Harness() as harness, tqdm(workloads.items(), leave=False, disable=None) as progress:
        for workload, its_rows in progress:
            progress.set_description(its_rows[0].name)
            names = {name for row in its_rows for name in row.contenders}
            timed = any(row.metric in ("time", "peak memory", "extra memory") for row in its_rows)
            measurements = harness.measure(workload, names, rounds if timed else 0)
            results.save(its_rows, measurements, report.setting())
            for name, measurement in measurements.items():
                if measurement.failure:
                    tqdm.write(f"{its_rows[0].name}: {name} FAILED: {measurement.failure}", file=sys.stderr)


def main(arguments):
    options, picked = parse(arguments)
    if options.list:
        print(*dict.fromkeys(row.name for row in picked), sep="\n")
        return 0
    results = Results(options.results)
    if not options.saved:
        measure(picked, options.rounds, results)
    verdicts = judge_all(results.of(picked))
    if not verdicts:
        sys.exit(f"{options.results} has none of these rows. Leave out --saved to measure them.")
    print(report.table(verdicts), results.setting(picked), sep="\n\n")
    if options.write:
        every = rows.all_rows(options.seed, options.sweep_size)
        page.write(options.write, judge_all(results.of(every)), results.setting(every))
    return int(any(verdict.holds == "FAILED" for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
