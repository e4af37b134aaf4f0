"""Imports point one way, down the layers, and importing the package loads nothing heavy."""

import ast
import graphlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

LAYERS = [  # from the bottom up; a module may import from its own layer and from those below
    ["ops"],
    ["engine"],
    ["transforms"],
    ["compiler"],
    ["nn", "optim"],
    ["viz", "checks", "numpy", "scipy"],
    ["training", "export", "datasets", "estimators", "plots", "testing"],
    ["__init__", "playground"],
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}
OTHER_AUTODIFF = {"jax", "torch", "tensorflow", "autograd", "micrograd", "mygrad", "casadi", "tinygrad"}
HEAVY = {
    "llvmlite",
    "scipy",
    "graphviz",
    "pygraphviz",
    "sklearn",
    "matplotlib",
    "pandas",
    "hypothesis",
    "pooch",
    "onnx",
}


def imports(source, package, with_annotations=True):
    """The full name of everything that the source imports, inside functions too."""
    tree = ast.parse(source)
    tree.body = [each for each in tree.body if with_annotations or not ast.unparse(each).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def height(name):
    """The layer of a name in the package. What `tinygrad_nn` itself exports comes from the top."""
    return HEIGHT.get(f"{name}.".split(".")[1], HEIGHT["__init__"])


def imports_by_module(with_annotations):
    dotted = lambda path: ".".join(path.relative_to(ROOT).parts)
    return {
        dotted(path.with_suffix("")): set(
            imports(path.read_text(encoding="utf-8"), dotted(path.parent), with_annotations)
        )
        for path in (ROOT / "tinygrad_nn").rglob("*.py")
    }


@pytest.fixture(scope="module")
def modules():
    return imports_by_module(with_annotations=True)


def outside(names):
    return {name.split(".")[0] for name in names} - sys.stdlib_module_names - {"tinygrad_nn"}


def test_relative_and_deferred_imports_are_seen():
    source = "from .. import nn\ndef f():\n    from .table import Op\n    import scipy.special"
    assert set(imports(source, "tinygrad_nn.ops")) == {"tinygrad_nn.nn", "tinygrad_nn.ops.table.Op", "scipy.special"}


def test_every_module_has_a_layer(modules):
    assert [module for module in modules if module.split(".")[1] not in HEIGHT] == []


def test_no_module_imports_from_a_higher_layer(modules):
    upward = [
        f"{module} imports {name}"
        for module, names in modules.items()
        for name in names
        if name.split(".")[0] == "tinygrad_nn" and height(name) > height(module)
    ]
    assert upward == []


def test_no_imports_form_a_cycle():
    modules = imports_by_module(with_annotations=False)

    def home(name):
        """The module that an imported name is in, or is."""
        while name and name not in modules and f"{name}.__init__" not in modules:
            name = name.rpartition(".")[0]
        return name if name in modules else f"{name}.__init__"

    graphlib.TopologicalSorter(
        {module: set(map(home, names)) - {module} for module, names in modules.items()}
    ).prepare()


def test_reference_counts_are_read_in_one_place():
    paths = (ROOT / "tinygrad_nn").rglob("*.py")
    readers = [path.relative_to(ROOT).as_posix() for path in paths if "getrefcount" in path.read_text(encoding="utf-8")]
    assert readers == ["tinygrad_nn/engine/refcounts.py"]


def test_ops_stand_on_numpy_alone(modules):
    names = {name for module, names in modules.items() if module.startswith("tinygrad_nn.ops.") for name in names}
    special_functions = {name for name in names if name.startswith("scipy.special")}  # kernels that NumPy lacks
    assert outside(names - special_functions) == {"numpy"}


def test_no_other_autodiff_library_is_imported(modules):
    assert [module for module, names in modules.items() if outside(names) & OTHER_AUTODIFF] == []


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys; from tinygrad_nn import Value, nn, optim; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert outside(loaded) & HEAVY == set()
