"""Write the list of supported functions into `numpy.md`, from the table that NumPy's calls are looked up in.

Run it after adding a function: `python docs/supported.py`.
"""

from pathlib import Path

from tinygrad_nn import ops
from tinygrad_nn.ops.op import name_of

PAGE = Path(__file__).with_name("numpy.md")
MARKER = "<!-- From here on, this page is written by supported.py. -->\n"

# A function's heading is found by its prefix, or else by the file that implements it.
HEADINGS = {
    "Elementwise": ["elementwise", "transcendental", "arithmetic"],
    "Reductions and statistics": ["statistics", "missing"],
    "Shapes and views": ["shapes"],
    "Joining and splitting": ["joining"],
    "Filling, repeating and padding": ["building"],
    "Picking and sorting": ["picking"],
    "Writing into a Value": ["updates"],
    "Products": ["products", "einsum"],
    "Differences, interpolation and polynomials": ["calculus", "fitting"],
    "Comparisons, rounding and questions (no gradient)": ["discrete", "queries"],
    "`np.linalg`": ["np.linalg"],
    "`np.fft`": ["np.fft"],
    "`np.lib.stride_tricks`": ["np.lib.stride_tricks"],
    "Methods of a ufunc, as in `np.add.reduce`": ["np.ufunc"],
    "`scipy.special`": ["scipy.special"],
}


def supported() -> dict[str, list[str]]:
    """The names under each heading."""
    heading_of = {place: heading for heading, places in HEADINGS.items() for place in places}
    names: dict[str, list[str]] = {heading: [] for heading in HEADINGS}
    for function in ops.BUILT_IN:
        prefix, _, name = name_of(function).rpartition(".")
        implementation = ops.NUMPY_FUNCTIONS[function]
        has_no_rule = isinstance(implementation, ops.Op) and implementation.rule is None
        file = "discrete" if has_no_rule else implementation.__module__.rpartition(".")[2]
        names[heading_of[file if prefix == "np" else prefix]].append(name)
    return names


def listing() -> str:
    rows = [f"| {heading} | `{'` `'.join(sorted(names))}` |" for heading, names in supported().items()]
    return "\n".join(["", "| kind | functions |", "|---|---|", *rows, ""])


if __name__ == "__main__":
    head, _, _ = PAGE.read_text(encoding="utf-8").partition(MARKER)
    PAGE.write_text(head + MARKER + listing(), encoding="utf-8", newline="\n")
