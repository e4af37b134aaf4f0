"""A run's weights as a safetensors file, whose metadata say what the model's inputs and outputs mean."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

import safetensors.numpy

import tinygrad_nn as tn
from tinygrad_nn.playground import data
from tinygrad_nn.playground.run import Run


def weights(run: Run) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "weights.safetensors")
        tn.save(path, run.model)
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() | {name: json.dumps(value) for name, value in _meaning(run).items()}
        return safetensors.numpy.save(safetensors.numpy.load(path.read_bytes()), metadata)


def _meaning(run: Run) -> dict[str, Any]:
    dataset = run.dataset
    meaning: dict[str, Any] = {"columns": list(dataset.axes), "features": run.settings["features"]}
    if run.is_standardised:
        meaning["centre"], meaning["scale"] = (part.tolist() for part in data.centre_and_scale(dataset.X))
    if run.classes:
        return meaning | {"classes": list(dataset.classes)}
    centre, scale = map(float, data.centre_and_scale(dataset.y))
    return meaning | {"target": dataset.target, "target_centre": centre, "target_scale": scale}
