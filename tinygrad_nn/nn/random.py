"""The library's random numbers: starting weights, the order of batches, and the random ops, of which dropout is one.

Each has a stream of its own, so that drawing from one never shifts another, and each thread has its own three.
A random op's numbers are a hash of a key and each element's position. Being ops, they are the same in compiled code.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinygrad_nn import ops
from tinygrad_nn.compiler import pure
from tinygrad_nn.engine import Value
from tinygrad_nn.nn.arguments import as_floats, as_input, broadcasts_to, cast, count
from tinygrad_nn.nn.module import watched
from tinygrad_nn.nn.probabilities import softmax_logits
from tinygrad_nn.ops import Array, Shape, composite
from tinygrad_nn.transforms.batcher import example_numbers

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
    """Make starting weights, shuffling and random ops repeatable, in this thread and in those that start later.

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
    """A key for `random_bits` that has not been used before. Under `vmap`, each example gets its own."""
    watched(streams, "identity")  # a trace holds the key of the thread that made it
    streams.key.data = key = streams.key + _KEY_STEP
    for number in example_numbers():
        key = _scrambled(key) + number * _KEY_STEP
    return key


def random_bits(key: Array, shape: Shape) -> Array:
    """Uniform `uint32` numbers that depend only on `key` and the shape."""
    if not shape:
        return random_bits(key, (1,))[0]
    return bits_of_rows(key, row_starts(shape), shape[-1])


def row_starts(shape: Shape) -> Array:
    """The position of the first element of each row of an array, as a column."""
    return np.arange(math.prod(shape[:-1]), dtype=np.uint32).reshape(*shape[:-1], 1) * np.uint32(shape[-1])


def bits_of_rows(key: Array, starts: Array, width: int) -> Array:
    """The first `width` of the `random_bits` of some rows, given where those start."""
    key = _scrambled(key)
    return _scrambled(_scrambled(key[:1] + starts + np.arange(width, dtype=np.uint32)) ^ key[1:])


def _scrambled(bits: Array) -> Array:
    """The last step of MurmurHash3: every bit of the input flips each bit of the result half of the time."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


def _fractions(key: Array, shape: Shape, dtype: Any) -> Array:
    """Uniform numbers strictly between 0 and 1: the middles of as many equal parts as the dtype can tell apart."""
    digits, bits = np.finfo(dtype).nmant, random_bits(key, shape)
    if digits <= 31:
        parts = cast((bits >> 32 - digits).astype(np.int32), dtype)
    else:
        parts = cast(bits, dtype) * 2.0 ** (digits - 32) + cast(random_bits(_another(key), shape) >> 64 - digits, dtype)
    return (parts + 0.5) * 2.0**-digits


def _another(key: Array) -> Array:
    return _scrambled(key ^ _KEY_STEP)


@composite
def random_uniform(key: Array, low: Array, high: Array, shape: Shape, dtype: np.dtype[Any]) -> Array:
    low, high = cast(low, dtype), cast(high, dtype)
    drawn = low + (high - low) * _fractions(key, shape, dtype)
    return ops.where(drawn == high, low, drawn)  # which it can be only by rounding


@composite
def random_normal(key: Array, mean: Array, std: Array, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """By the method of Box and Muller."""
    wide = np.promote_types(dtype, np.float32)
    radius = ops.sqrt(-2 * ops.log(_fractions(key, shape, wide)))
    drawn = radius * ops.cos(math.pi * _fractions(_another(~key), shape, wide))
    return cast(mean, dtype) + cast(std, dtype) * cast(drawn, dtype)


@composite
def random_class(key: Array, logits: Array, shape: Shape) -> Array:
    """The largest logit after Gumbel noise has been added to each."""
    logits = cast(ops.detach(logits), np.float64)
    peak = ops.max(logits, axis=(logits.ndim - 1,), keepdims=True)
    message = "categorical needs a finite largest logit in each row, but one is {}. Check the model and the mask."
    shifted = logits - ops.require(peak, ops.isfinite(peak), message=message)
    noise = -ops.log(-ops.log(_fractions(key, (*shape, logits.shape[-1]), np.float64)))
    return np.argmax(shifted + noise, axis=-1)


def _draw(op: ops.Op, shape: Any, dtype: Any, **settings: Any) -> Value:
    dtype, arrays = np.dtype(dtype), [x if type(x) in (int, float) else as_input(x) for x in settings.values()]
    if dtype not in (np.float16, np.float32, np.float64):
        raise TypeError(f"The dtype of random numbers is float16, float32 or float64, not {dtype}. See categorical.")
    shapes = [getattr(x, "shape", ()) for x in arrays]
    shape = _drawn_shape(shape, np.broadcast_shapes(*shapes), " and ".join(settings))
    arrays = [np.float64(x) if type(x) in (int, float) else x for x in arrays]
    return op(next_key(), *arrays, shape=shape, dtype=dtype)


def _drawn_shape(shape: Any, least: Shape, source: str) -> Shape:
    if shape is None:
        return least
    shape = tuple(count("Each size in shape", n, least=0) for n in (shape if np.iterable(shape) else [shape]))
    if not broadcasts_to(least, shape):
        raise ValueError(
            f"The shape of {source}, {least}, does not broadcast to the shape that was asked for, {shape}."
        )
    return shape


@pure
def normal(shape: Any = None, *, mean: Any = 0.0, std: Any = 1.0, dtype: Any = np.float32) -> Value:
    """Normal numbers. The gradient reaches `mean` and `std`, and `shape` defaults to theirs.

    >>> round(nn.random.normal(100_000, std=2).std().item(), 1)
    2.0
    """
    return _draw(random_normal, shape, dtype, mean=mean, std=std)


@pure
def uniform(shape: Any = None, *, low: Any = 0.0, high: Any = 1.0, dtype: Any = np.float32) -> Value:
    """Numbers spread evenly from `low` up to, but not including, `high`. `shape` defaults to theirs.

    >>> round(nn.random.uniform((100, 1000), high=4).mean().item(), 1)
    2.0
    """
    return _draw(random_uniform, shape, dtype, low=low, high=high)


@pure
def categorical(logits: Any, axis: int = -1, shape: Any = None) -> Value:
    """A class for each row, drawn with the chances softmax(logits). A larger `shape` gives several draws of each.

    >>> nn.random.categorical([[0.0, -np.inf], [-np.inf, 0.0]]).data
    array([0, 1])
    """
    if softmax_logits(logits) is not None:
        raise ValueError("categorical takes logits, but it was given a softmax's result. Leave the softmax out.")
    logits = as_floats(logits)
    if not logits.ndim or not logits.shape[normalize_axis_index(axis, logits.ndim)]:
        raise ValueError(f"categorical takes a logit for each class, but the logits have shape {logits.shape}.")
    logits = np.moveaxis(logits, axis, -1)
    shape = _drawn_shape(shape, logits.shape[:-1], "the rows of logits")
    return random_class(next_key(), logits, shape=shape)
