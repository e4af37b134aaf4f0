"""From the data that `fit` was given to what it trains on and what it validates on."""

from __future__ import annotations

import numbers
from typing import Any

from tinygrad_nn import nn
from tinygrad_nn.training.batches import Examples, hold_out
from tinygrad_nn.training.data import Data, Reader
from tinygrad_nn.training.streams import Stream, is_stream

Source = Examples | Stream


def sources(
    model: nn.Module, X: Any, y: Any, sample_weight: Any, validation: Any, batch_size: int | None, shuffle: bool
) -> tuple[Source, Source | None]:
    reader, is_share = Reader(model), isinstance(validation, numbers.Real)
    avoids_lone_row = any(isinstance(part, nn.BatchNorm) for part in model.modules())  # one row has no variance
    if y is None:
        if not (is_stream(X) or (isinstance(X, tuple) and is_stream(list(X)))):
            raise TypeError("fit needs the targets: pass y, or an iterable of (x, y) batches in the place of X.")
        if sample_weight is not None:
            raise ValueError("With batches of your own, let each bring its weights: (x, y, sample_weight).")
        if is_share:
            raise ValueError("A share can't be held out of batches. Pass validation=(X, y), or batches for it too.")
        return Stream("training", X, reader, avoids_lone_row), _validation(validation, reader)
    data = _weighted("", reader.read("", X, y, sample_weight))
    held_out: Source | None
    if is_share:
        training, held_out = hold_out(data, float(validation))
    else:
        training, held_out = Examples(data), _validation(validation, reader)
    training.cut(batch_size, shuffle, avoids_lone_row)
    return training, held_out


def _validation(given: Any, reader: Reader) -> Source | None:
    if given is None:
        return None
    if is_stream(given):
        return Stream("validation", given, reader)
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise TypeError(
            "validation is a pair (X, y), an iterable of such batches, or a share of the rows to hold out, such as 0.2."
        )
    return Examples(_weighted("validation ", reader.read("validation ", *given)))


def _weighted(prefix: str, data: Data) -> Data:
    if data.weight is not None and not data.weight.any():
        raise ValueError(f"{prefix}sample_weight is 0 in every row. It must be above 0 in some.")
    return data
