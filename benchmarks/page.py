"""Writes the rows that a user would choose a library by into a Markdown page, as a narrow table and a chart."""

import re

from tabulate import tabulate

START, END = "<!-- benchmarks: start -->", "<!-- benchmarks: end -->"
COLOURS = {"jit": "#0072b2", "trace_once": "#56b4e9", "jit(model)": "#cc79a7", "eager": "#e69f00", "ours": "#009e73"}
FEATURED = {  # by side, and whatever their outcome
    "jit": [
        *["tiny", "digits", "mnist", "wide", "cnn", "lstm", "first-call/mnist", "memory/mnist"],
        *["gpt", "resnet", "unet", "mobile", "attention", "attention/memory", "first-call/gpt"],
        *["lengths/25/600", "sampling/growing", "sampling/cached", "interfaces/grad/small", "interfaces/grad/large"],
        *["ode/scan", "stencil/slices/scan", "density", "particles/500", "process/500", "spectrum"],
    ],
    "trace_once": ["tiny", "density", "ode/casadi", "ode/loop", "ode/loop/first-call"],
    "jit(model)": ["jit-model/resnet"],
    "eager": ["scalar", "eager-step/mnist", "eager/resnet"],
    "ours": ["estimator/defaults"],
}
OTHER_LOSSES = 2


def featured(verdicts):
    """The fixed choice of rows, the sweep's summary, every failure, and the worst losses among the rest."""
    is_fixed = lambda each: each.name in FEATURED.get(each.side, []) or each.name.startswith("sweep:")
    rest = [each for each in verdicts if not is_fixed(each) and not each.name.startswith(("sweep/", "avx2/"))]
    losses = sorted((each for each in rest if each.speedup and each.speedup < 1), key=lambda each: each.speedup)
    return [each for each in verdicts if is_fixed(each) or each.holds == "FAILED" or each in losses[:OTHER_LOSSES]]


def table(verdicts):
    def cells(verdict):
        outcome = {"NO": ": missed", "FAILED": ": failed", "yes": "", "": ""}.get(verdict.holds, ": near peak")
        target = re.sub("(.*) or more", r"≥ \1", re.sub("(.*) or less", r"≤ \1", verdict.target))
        ours, peer = (figure.split(" ±")[0] for figure in (verdict.ours, verdict.best_peer))
        ratio = verdict.ratio.replace(" the speed", "").replace(" the ", " ")
        return [verdict.name, verdict.side, ours, peer, ratio, (target + outcome).removeprefix(": ")]

    return tabulate(map(cells, verdicts), ["row", "mode", "ours", "best peer", "ratio", "target"], "github")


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
    figure.legend(loc="outside upper center", ncols=len(COLOURS) + 1, frameon=False)
    figure.savefig(path, dpi=110)


def write(page, verdicts, setting):
    """Put the results between the page's two markers, or at its end if it has none. The rest of it is kept."""
    page.parent.mkdir(parents=True, exist_ok=True)
    shown, judged = featured(verdicts), [each for each in verdicts if each.holds]
    held = sum(each.holds.startswith("yes") for each in judged)
    tally = f"Of the {len(judged)} rows that have a target, shown here or not, {held} meet it."
    parts = [START, f"Measured by `python -m benchmarks` on {setting}", tally]
    if charted := [each for each in shown if each.speedup]:
        chart = page.with_suffix(".png")
        draw_chart(charted, chart)
        parts.append(f"![Our speed over the fastest peer's, by row](<{chart.name}>)")
    results = "\n\n".join([*parts, table(shown), END])
    text = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n"
    text, replaced = re.subn(f"{START}.*{END}", lambda _: results, text, flags=re.DOTALL)
    page.write_text(text if replaced else f"{text}\n{results}\n", encoding="utf-8")
