"""Ops that find positions by order, along the last axis. They carry no gradient: indexing by their results does."""

from __future__ import annotations

import numpy as np

from tinygrad_nn.ops.op import Array, Op

argsort: Op = Op(
    "argsort", lambda x: np.argsort(x, kind="stable"), shape=lambda x: x, dtype=np.intp, batch=lambda x: argsort(x)
)


argpartition: Op = Op(
    "argpartition",
    lambda x, kth: np.argpartition(x, kth),
    shape=lambda x, kth: x,
    dtype=np.intp,
    batch=lambda x, kth: argpartition(x, kth=kth),
)


def _searchsorted_batch(table: Array, x: Array, side: str) -> Array | None:
    return searchsorted(table[0], x, side=side) if len(table) == 1 else None


searchsorted = Op("searchsorted", np.searchsorted, shape=lambda a, x, side: x, dtype=np.intp, batch=_searchsorted_batch)
