"""Shows verdicts: as a table in the terminal, and as a table and a chart in a Markdown page."""

import platform
import re
from importlib import metadata

from tabulate import tabulate

from benchmarks.worker import usable_cores

COLUMNS = ["name", "side", "ours", "peers", "ratio", "target", "holds"]
PACKAGES = ["tinygrad_nn", "numpy", "llvmlite", "jax", "torch", "scikit-learn", "micrograd", "autograd", "casadi"]
START, END = "<!-- benchmarks: start -->", "<!-- benchmarks: end -->"
COLOURS = {"jit": "#0072b2", "trace_once": "#56b4e9", "eager": "#e69f00", "ours": "#009e73"}
NOT_CHARTED = ("sweep/", "interfaces/", "avx2/", "first-call/", "wide/products")


def table(verdicts, **style):
    return tabulate([[getattr(each, column) for column in COLUMNS] for each in verdicts], COLUMNS, **style)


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


def draw_chart(verdicts, path):
    """One bar for each speed ratio, growing from 1x: to the right where we win, to the left where we lose."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.4 + 0.23 * len(verdicts)), layout="constrained")
    axes = figure.subplots()
    for side, colour in COLOURS.items():
        if bars := {y: each.speedup for y, each in enumerate(verdicts) if each.side == side}:
            label = "estimator" if side == "ours" else side
            axes.barh(list(bars), [speedup - 1 for speedup in bars.values()], left=1, color=colour, label=label)
    for y, each in enumerate(verdicts):
        axes.text(1.01, y, f"{each.speedup:.2f}x", transform=axes.get_yaxis_transform(), va="center")
    targets = {y: each.at_least for y, each in enumerate(verdicts) if each.at_least}
    axes.scatter(list(targets.values()), list(targets), marker="|", s=130, color="black", label="target", zorder=3)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(xlabel="our speed over the fastest peer's", ylim=(len(verdicts) - 0.4, -0.6))
    axes.set_yticks(range(len(verdicts)), [each.name for each in verdicts])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)


def write_page(page, verdicts, command):
    """Put the results between the page's two markers, or at its end if it has none. The rest of it is kept."""
    page.parent.mkdir(parents=True, exist_ok=True)
    parts = [START, f"`{command}` on {setting()}"]
    if charted := [each for each in verdicts if each.speedup and not each.name.startswith(NOT_CHARTED)]:
        chart = page.with_suffix(".png")
        draw_chart(charted, chart)
        parts.append(f"![Our speed over the fastest peer's, by row](<{chart.name}>)")
    results = "\n\n".join([*parts, table(verdicts, tablefmt="github"), END])
    text = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n"
    text, replaced = re.subn(f"{START}.*{END}", lambda _: results, text, flags=re.DOTALL)
    page.write_text(text if replaced else f"{text}\n{results}\n", encoding="utf-8")
