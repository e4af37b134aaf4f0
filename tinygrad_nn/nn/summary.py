"""What `print(model)` shows: a row for each module, with the shapes and the number of its own parameters."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tinygrad_nn.nn.module import Module

MOST_SHAPES_IN_A_ROW = 4


def summary(model: Module) -> str:
    modules, parameters = dict(model.named_modules()), model.named_parameters()
    owned: dict[str, list[tuple[str, tuple[int, ...], int]]] = {path: [] for path in modules}
    for path, parameter in parameters:
        owner = _owner(path, modules)
        owned[owner].append((path.removeprefix(f"{owner}."), parameter.shape, parameter.size))

    rows, depths = [], {"": 0}
    for path, module in modules.items():
        depth = depths[path] = depths[_owner(path, modules)] + 1 if path else 0
        title = f"{'  ' * depth}{path}{': ' if path else ''}{type(module).__name__}({module.extra_repr()})"
        shapes = [f"{name} {shape}" for name, shape, _ in owned[path]]
        if len(shapes) > MOST_SHAPES_IN_A_ROW:
            shapes[MOST_SHAPES_IN_A_ROW:] = [f"and {len(shapes) - MOST_SHAPES_IN_A_ROW} more"]
        rows.append((title, ", ".join(shapes), f"{sum(size for *_, size in owned[path]):,}" if shapes else ""))

    left, middle, right = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"{title:<{left}}  {shapes:<{middle}}  {count:>{right}}".rstrip() for title, shapes, count in rows]
    total = sum(parameter.size for _, parameter in parameters)
    frozen = sum(parameter.size for _, parameter in parameters if not parameter.requires_grad)
    if len(rows) > 1 or frozen:
        lines.append(f"{total:,} parameters" + (f", {frozen:,} of them frozen" if frozen else ""))
    return "\n".join(lines)


def unusual(module: Module, **usual: Any) -> str:
    """The keywords to add to an `extra_repr`: those of the module's settings that differ from the usual."""
    return "".join(f", {name}={held!r}" for name in usual if (held := getattr(module, name)) != usual[name])


def _owner(path: str, modules: dict[str, Module]) -> str:
    """The path of the nearest module around `path`."""
    path = path.rpartition(".")[0]
    return path if path in modules else _owner(path, modules)
