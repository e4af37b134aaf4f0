"""The library's random numbers: starting weights, the order of batches, and dropout's masks.

Each has a stream of its own, so that drawing from one never shifts another, and each thread has its own three.
Dropout's numbers are a hash of a key and each element's position. Being ops, they are the same in compiled code.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from tinygrad_nn.engine import Value
from tinygrad_nn.nn.module import watched
from tinygrad_nn.ops import Array, Shape

_KEY_STEP = np.array([0x9E3779B9, 0x7F4A7C15], np.uint32)  # odd, so a key comes back only after 2**32 masks

_root = np.random.SeedSequence()  # threads that have not drawn yet take their streams from here
_root_lock = threading.Lock()


class _Streams(threading.local):
    def __init__(self) -> None:
        self.identity = object()
        with _root_lock:
            self.weights, self.shuffling, key = _spawned(_root)
        self.key = Value(key, requires_grad=False, label="random key")


def _spawned(root: np.random.SeedSequence) -> tuple[np.random.Generator, np.random.Generator, Array]:
    weights, shuffling, dropout = root.spawn(3)
    return np.random.default_rng(weights), np.random.default_rng(shuffling), dropout.generate_state(2)


streams = _Streams()  # `streams.weights` and `streams.shuffling` are NumPy Generators


def seed(n: int | None) -> None:
    """Make starting weights, shuffling and dropout repeatable, in this thread and in those that start later.

    >>> tn.seed(0); first = nn.Layer(2, 2).weight.data
    >>> tn.seed(0); np.array_equal(nn.Layer(2, 2).weight.data, first)
    True
    """
    global _root
    _root = seed_thread(n)


def seed_thread(n: int | None) -> np.random.SeedSequence:
    """Give this thread the streams that `seed(n)` would, and leave all others alone. Returns where they came from."""
    root = np.random.SeedSequence(n)
    streams.weights, streams.shuffling, streams.key.data = _spawned(root)
    return root


def get_state() -> dict[str, Any]:
    """Where this thread's streams stand, as plain data that JSON can hold."""
    return {
        "weights": streams.weights.bit_generator.state,
        "shuffling": streams.shuffling.bit_generator.state,
        "dropout": streams.key.tolist(),
    }


def set_state(state: Mapping[str, Any]) -> None:
    """Go back to what `get_state` gave. If `state` is not such a thing, nothing changes."""
    weights, shuffling = np.random.default_rng(0), np.random.default_rng(0)
    try:
        weights.bit_generator.state, shuffling.bit_generator.state = state["weights"], state["shuffling"]
        key = np.array(state["dropout"], np.uint32).reshape(2)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"This is not a random state ({error!r}). Pass what nn.random.get_state() gave.") from error
    streams.weights, streams.shuffling, streams.key.data = weights, shuffling, key


def next_key() -> Value:
    """A key for `random_bits` that has not been used before."""
    watched(streams, "identity")  # a trace holds the key of the thread that made it
    streams.key.data = key = streams.key + _KEY_STEP
    return key


def random_bits(key: Array, shape: Shape) -> Array:
    """Uniform `uint32` numbers that depend only on `key` and the shape."""
    key = _scrambled(key)
    positions = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape or 1)
    bits = _scrambled(_scrambled(key[:1] + positions) ^ key[1:])
    return bits if shape else bits[0]


def _scrambled(bits: Array) -> Array:
    """The last step of MurmurHash3: every bit of the input flips each bit of the result half of the time."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)
