"""The inputs and outputs of an exported function: their names, shapes and batch axes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_nn import nn
from tinygrad_nn.engine import Value
from tinygrad_nn.nn.columns import positional_names
from tinygrad_nn.ops import Shape
from tinygrad_nn.training.data import as_rows
from tinygrad_nn.transforms.trees import flatten, spread, unflatten


@dataclass
class Input:
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    batch_axis: int | None

    def shape_for(self, batch: Any) -> tuple[Any, ...]:
        return tuple(batch if axis == self.batch_axis else length for axis, length in enumerate(self.shape))


class Signature:
    """The arrays in `example` are inputs. Its other arguments, such as flags and Python numbers, stay as they are."""

    def __init__(self, model: Callable[..., Any], example: Any, batch_axis: Any) -> None:
        example = _with_arrays(example if isinstance(example, tuple | Mapping) else (_as_array(example),))
        self.leaves, self.structure = flatten(example)
        if isinstance(example, tuple):
            example = dict(zip(_parameter_names(model, len(example)), example, strict=True))
        arrays = {name: leaf for name, leaf in named_leaves("", example).items() if isinstance(leaf, np.ndarray)}
        if not arrays:
            raise TypeError("The example holds no array. Pass an input of the model, or a tuple or dict of them.")
        if isinstance(batch_axis, str):
            axes = _usual_axes(model, list(arrays.values()))
        else:
            given = zip(spread(self.structure, batch_axis, "batch_axis"), self.leaves, strict=True)
            axes = [axis for axis, leaf in given if isinstance(leaf, np.ndarray)]
        self.inputs = [_input(name, array, axis) for (name, array), axis in zip(arrays.items(), axes, strict=True)]
        sizes = {each.name: each.shape[each.batch_axis] for each in self.inputs if each.batch_axis is not None}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"The inputs' batch axes have the lengths {sizes}. Give each its own batch_axis, or None.")
        self.batch_size = next(iter(sizes.values()), None)

    def arguments(self, values: list[Value]) -> Any:
        """The example, with `values` in the place of its arrays."""
        remaining = iter(values)
        leaves = [next(remaining) if isinstance(leaf, np.ndarray) else leaf for leaf in self.leaves]
        return unflatten(self.structure, leaves)


def _as_array(data: Any) -> Any:
    if isinstance(data, np.ndarray | np.generic | Value | float | int):
        return np.asarray(data.detach() if isinstance(data, Value) else data)
    return as_rows("The example", data)


def _with_arrays(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _with_arrays(part) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map(_with_arrays, tree))
    return _as_array(tree) if isinstance(tree, list) or hasattr(tree, "shape") else tree


def _parameter_names(model: Callable[..., Any], count: int) -> list[str]:
    function = model.forward if isinstance(model, nn.Module) else model
    names = [] if isinstance(function, np.ufunc) else positional_names(function)
    return names[:count] if len(names) >= count else [f"input_{i}" for i in range(count)]


def named_leaves(name: str, tree: Any) -> dict[str, Any]:
    """The leaves of `tree`. An outermost dict's keys are the names, and each deeper key or position is added on."""

    def walk(name: str, tree: Any, is_outermost: bool) -> Iterator[tuple[str, Any]]:
        if isinstance(tree, Mapping):
            for key, part in tree.items():
                yield from walk(str(key) if is_outermost else f"{name}_{key}", part, False)
        elif isinstance(tree, tuple | list):
            for i, part in enumerate(tree):
                yield from walk(f"{name}_{i}", part, False)
        elif tree is not None:
            yield name, tree

    leaves = list(walk(name, tree, True))
    if len(dict(leaves)) < len(leaves):
        raise ValueError(f"Two of the names {[name for name, _ in leaves]} are the same. Rename one.")
    return dict(leaves)


def _usual_axes(model: Any, arrays: list[Any]) -> list[int | None]:
    """Axis 0, or 1 for the sequences of a layer without `batch_first`. An input of another length there has none."""
    while isinstance(model, nn.Sequential) and len(model):
        model = model[0]
    layer = model.self_attn if isinstance(model, nn.TransformerEncoderLayer) else model
    is_time_first = not getattr(layer, "batch_first", True)
    axes = [int(is_time_first and array.ndim == 3) if array.ndim else None for array in arrays]
    sizes = [None if axis is None else array.shape[axis] for array, axis in zip(arrays, axes, strict=True)]
    batch = next((size for size in sizes if size is not None), None)
    return [axis if size == batch else None for axis, size in zip(axes, sizes, strict=True)]


def _input(name: str, array: Any, axis: Any) -> Input:
    if array.dtype.kind not in "fiub":
        raise TypeError(f"The input {name!r} is {array.dtype}, but an exported model takes real numbers and booleans.")
    if axis is not None and axis not in range(-array.ndim, array.ndim):
        raise ValueError(f"The input {name!r} has shape {array.shape}, so its batch_axis can't be {axis!r}.")
    return Input(name, array.shape, np.dtype(array.dtype.type), None if axis is None else axis % array.ndim)
