"""Checkpoints as safetensors files, which hold only numbers and text, so that loading one runs no code.

The model's arrays have their `state_dict` names. The rest of the state is a JSON tree in the metadata, where each
array is replaced by a reference to one more tensor.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tinygrad_nn.nn import Module
from tinygrad_nn.ops import Array
from tinygrad_nn.optim import Optimizer, Schedule
from tinygrad_nn.training.files import replacing
from tinygrad_nn.training.state import Learner, State

PathLike = str | os.PathLike[str]
FORMAT_VERSION = 2
_READABLE_VERSIONS = ("1", "2")
_VERSION_KEY, _STATE_KEY, _PAIRS_KEY = "tinygrad_nn.version", "tinygrad_nn.state", "tinygrad_nn.complex128"
_PREFIX = "tinygrad_nn"  # of the tensors that are not the model's


def save(path: PathLike, model: Module, optimizer: Optimizer | None = None, schedule: Schedule | None = None) -> None:
    """Write the model's weights. With an optimizer, write all that training needs to go on, random numbers included.

    An older file at `path` stays whole until the new one is complete.

    >>> model = nn.MLP(2, [3, 1])
    >>> tn.save("run.safetensors", model, optim.Adam(model.parameters()))
    """
    path, learner = _checked(path), Learner(model, optimizer, schedule)
    write(path, learner.state() | {"modules": module_notes(learner.model)})


def load(
    path: PathLike,
    model: Module,
    optimizer: Optimizer | None = None,
    schedule: Schedule | None = None,
    *,
    strict: bool = True,
) -> Any:
    """Put what `save` wrote into objects that were built the same way. If anything does not fit, nothing changes.

    The weights may also come from a safetensors file of PyTorch's matching layers. With `strict=False`, names that
    only one side has are passed over, and returned as `missing_keys` and `unexpected_keys`.

    >>> trained, fresh = nn.Layer(2, 1), nn.Layer(2, 1)
    >>> tn.save("layer.safetensors", trained)
    >>> tn.load("layer.safetensors", fresh).missing_keys
    []
    >>> np.array_equal(fresh.weight.data, trained.weight.data)
    True
    """
    path, learner = _checked(path), Learner(model, optimizer, schedule)
    with loading(path):
        return adopt(learner, read(path), strict)


def read_weights(path: PathLike) -> dict[str, Array]:
    """The model's arrays in a safetensors file, by name, to rename or reshape for `model.load_state_dict`.

    >>> tn.save("layer.safetensors", nn.Layer(2, 1))
    >>> tn.training.read_weights("layer.safetensors")["weight"].shape
    (1, 2)
    """
    with loading(path):
        return read(path)["model"]


def module_notes(model: Module) -> dict[str, Any]:
    """What predictions depend on besides the arrays, by path: evaluation mode, and the columns that `fit` saw."""
    return {
        path: {"training": module._training, "columns": module._columns}
        for path, module in model.named_modules()
        if not module.training or module._columns
    }


def adopt(learner: Learner, state: State, strict: bool = True) -> Any:
    """Take on what `read` gave. No module is switched to training mode, which would spoil its predictions."""
    saved = state.get("modules", {})
    notes = [
        (module, saved[path]["training"], tuple((key, tuple(names)) for key, names in saved[path]["columns"]))
        for path, module in learner.model.named_modules()
        if path in saved
    ]
    unmatched = learner.adopt(state, strict)
    for module, mode, columns in notes:
        module._training, module._columns = module._training and mode, columns or module._columns
    return unmatched


def _checked(path: PathLike) -> PathLike:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The file's path comes first, then the model, but a {type(path).__name__} came first.")
    return path


@contextlib.contextmanager
def loading(path: PathLike) -> Iterator[None]:
    """Report whatever is wrong with a file's content as a ValueError that names the file."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        reason = error if isinstance(error, ValueError | TypeError) else f"It is damaged ({error!r})."
        raise ValueError(f"Can't load {os.fspath(path)}, so nothing was changed. {reason}") from error


def import_safetensors() -> ModuleType:
    """Imported when a file is used, because training must work on platforms for which it has no wheel."""
    try:
        import safetensors.numpy
    except ImportError as error:
        raise ImportError("Checkpoints need safetensors: pip install safetensors") from error
    return safetensors


def write(path: PathLike, state: State) -> None:
    safetensors = import_safetensors()
    tensors = dict(state["model"])
    tree = _without_arrays({name: part for name, part in state.items() if name != "model"}, _PREFIX, tensors)
    metadata = {"format": "pt", _VERSION_KEY: str(FORMAT_VERSION), _STATE_KEY: json.dumps(tree)}
    if pairs := [name for name, array in tensors.items() if array.dtype == np.complex128]:  # which safetensors lacks
        tensors |= {name: tensors[name][..., None].view(np.float64) for name in pairs}
        metadata[_PAIRS_KEY] = json.dumps(pairs)
    try:
        with replacing(Path(path)) as draft:
            safetensors.numpy.save_file(tensors, draft, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(f"Nothing was saved to {path}, or overwritten. {error}") from error


def read(path: PathLike) -> State:
    safetensors, path = import_safetensors(), Path(path).expanduser()
    path.open("rb").close()  # Python names a missing or unreadable file more clearly than safetensors does
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (version := metadata.get(_VERSION_KEY, "1")) not in _READABLE_VERSIONS:
                raise ValueError(
                    f"It has format version {version}, but this release reads up to version {FORMAT_VERSION}. "
                    "A newer tinygrad_nn wrote it, so upgrade."
                )
            tensors = {name: _tensor(file, name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"It is truncated, or is not a safetensors file ({error}). Copy it again, or if it is from torch.save, "
            "write the weights with safetensors.torch.save_file(model.state_dict(), path) instead."
        ) from error
    tensors |= {name: tensors[name].view(np.complex128)[..., 0] for name in json.loads(metadata.get(_PAIRS_KEY, "[]"))}
    state = json.loads(metadata.get(_STATE_KEY, "{}"), object_hook=lambda part: _resolved(part, tensors))
    return {**state, "model": tensors}


def _tensor(file: Any, name: str) -> Array:
    dtype = file.get_slice(name).get_dtype()
    if dtype.split("_")[0] in ("F8", "F6", "F4"):
        raise ValueError(f"Its {name!r} is {dtype}, which NumPy lacks. Save it from PyTorch after model.float().")
    if dtype != "BF16":
        return file.get_tensor(name)
    try:
        import ml_dtypes  # noqa: F401  (which teaches NumPy the dtype)
    except ImportError as error:
        raise ImportError(f"{name!r} is bfloat16, and reading that needs ml_dtypes: pip install ml_dtypes") from error
    return file.get_tensor(name).astype(np.float32)


def _without_arrays(tree: Any, name: str, tensors: dict[str, Array]) -> Any:
    """`tree` as JSON can hold it. Its arrays move to `tensors`."""
    if isinstance(tree, np.ndarray):
        tensors[name] = np.asarray(tree, order="C")  # safetensors writes an array's memory as it lies
        return {"$tensor": name}
    if isinstance(tree, Mapping):
        return {key: _without_arrays(part, f"{name}/{key}", tensors) for key, part in tree.items()}
    if isinstance(tree, list | tuple):
        return [_without_arrays(part, f"{name}/{i}", tensors) for i, part in enumerate(tree)]
    return tree.item() if isinstance(tree, np.generic) else tree


def _resolved(part: dict[str, Any], tensors: dict[str, Array]) -> Any:
    """What a piece of the JSON tree stands for. A tensor that it refers to is taken out of `tensors`."""
    return tensors.pop(part["$tensor"]) if part.keys() == {"$tensor"} else part
