"""Recurrent layers. Each is a cell, which makes the next state from a row of input, scanned over time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler import pure, scan
from tinygrad_nn.engine import Value
from tinygrad_nn.engine.value import apply
from tinygrad_nn.nn import init, targets
from tinygrad_nn.nn.arguments import as_input, as_value, cast, count
from tinygrad_nn.nn.dense import dense
from tinygrad_nn.nn.dropout import Dropout
from tinygrad_nn.nn.module import Bias, Module, called
from tinygrad_nn.nn.summary import unusual
from tinygrad_nn.ops import Array

Arrays = Sequence[Array]
Cell = Callable[[Arrays, Arrays, Arrays], tuple[Arrays, Arrays]]

# A cell gets its state, the input's share of its gates, and the state's weights. It gives the new state and an output.


def _gates(x: Array, how_many: int) -> list[Array]:
    width = x.shape[1] // how_many
    return [x[:, i * width : (i + 1) * width] for i in range(how_many)]


def _tanh_cell(state: Arrays, inputs: Arrays, weights: Arrays) -> tuple[Arrays, Arrays]:
    h = ops.tanh(inputs[0] + state[0] @ weights[0])
    return [h], [h]


def _relu_cell(state: Arrays, inputs: Arrays, weights: Arrays) -> tuple[Arrays, Arrays]:
    h = ops.relu(inputs[0] + state[0] @ weights[0])
    return [h], [h]


def _gru_cell(state: Arrays, inputs: Arrays, weights: Arrays) -> tuple[Arrays, Arrays]:
    (h,), (weight, *bias) = state, weights
    x_reset, x_keep, x_new = _gates(inputs[0], 3)
    h_reset, h_keep, h_new = _gates(h @ weight + bias[0] if bias else h @ weight, 3)
    reset, keep = ops.sigmoid(x_reset + h_reset), ops.sigmoid(x_keep + h_keep)
    new = ops.tanh(x_new + reset * h_new)
    h = new + keep * (h - new)
    return [h], [h]


def _lstm_cell(state: Arrays, inputs: Arrays, weights: Arrays) -> tuple[Arrays, Arrays]:
    h, c = state
    admit, keep, new, emit = _gates(inputs[0] + h @ weights[0], 4)
    c = ops.sigmoid(keep) * c + ops.sigmoid(admit) * ops.tanh(new)
    h = ops.sigmoid(emit) * ops.tanh(c)
    return [h, c], [h]


def _skipping_padding(cell: Cell) -> Cell:
    """A cell with one more input, which is 0 past the end of a sequence. There it keeps its state and gives zeros."""

    def skipping(state: Arrays, inputs: Arrays, weights: Arrays) -> tuple[Arrays, Arrays]:
        (new, (output,)), is_inside = cell(state, inputs[:1], weights), inputs[1] > 0
        return [ops.where(is_inside, *pair) for pair in zip(new, state, strict=True)], [ops.where(is_inside, output, 0)]

    return skipping


class _Recurrent(Module):
    """What the three kinds share: stacking, directions, and PyTorch's names and layouts."""

    _gate_count: int
    _state_count = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = np.float32,
    ) -> None:
        self.input_size, self.hidden_size = count("input_size", input_size), count("hidden_size", hidden_size)
        self.num_layers = count("num_layers", num_layers)
        self.bias, self.batch_first, self.bidirectional = bool(bias), bool(batch_first), bool(bidirectional)
        self.dropout = Dropout(dropout) if dropout else None
        gates, bound = self._gate_count * self.hidden_size, 1 / math.sqrt(self.hidden_size)
        for layer in range(self.num_layers):
            width = self.hidden_size * (1 + self.bidirectional) if layer else self.input_size
            for suffix in self._suffixes(layer):
                setattr(self, f"weight_ih{suffix}", init.uniform((gates, width), bound, dtype))
                setattr(self, f"weight_hh{suffix}", init.uniform((gates, self.hidden_size), bound, dtype))
                for name in ("bias_ih", "bias_hh") if bias else ():
                    setattr(self, name + suffix, Bias(init.uniform((gates,), bound, dtype).data))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _cell(self) -> Cell:
        raise NotImplementedError

    def _shared_out(self, bias_ih: Value, bias_hh: Value) -> tuple[Value, list[Value]]:
        """The bias that goes with the input, for all steps at once, and any that the cell must add itself."""
        return bias_ih + bias_hh, []

    @pure
    def forward(self, x: Any, hx: Any = None, lengths: Any = None) -> tuple[Value, Any]:
        """The output at every step, and the last state. `hx` is the first state: zeros, unless it is given.

        `lengths` says where each sequence ends. The padding after it is not read, and its output is zero.
        """
        dtype = self.weight_hh_l0.dtype  # type: ignore[attr-defined]
        x = self._checked(as_input(x))
        is_batch = x.ndim == 3
        x = self._swapped(x) if is_batch else x[:, None]
        inside = None if lengths is None else self._inside(as_input(lengths), x.shape, is_batch)
        x = x if inside is None else ops.where(inside, x, 0)  # a NaN there would reach the weights' gradient
        shape = (self.num_layers * (1 + self.bidirectional), x.shape[1], self.hidden_size)
        first = None if hx is None else self._given_state(hx, shape, is_batch, dtype)
        zeros = [as_value(np.zeros(shape[1:], dtype))] * self._state_count
        last: list[Arrays] = []
        for layer in range(self.num_layers):
            x = self.dropout(x) if layer and self.dropout else x
            outputs = []
            for suffix in self._suffixes(layer):
                output, state = self._run(x, [part[len(last)] for part in first] if first else zeros, suffix, inside)
                outputs.append(output)
                last.append(state)
            x = np.concatenate(outputs, axis=2) if self.bidirectional else outputs[0]
        state = [ops.concatenate(*parts, axis=0) for parts in zip(*last, strict=True)]
        state = [ops.reshape(part, shape=shape) for part in state] if is_batch else state
        x = self._swapped(x) if is_batch else x[:, 0]
        return x, state[0] if self._state_count == 1 else tuple(state)

    def _swapped(self, x: Array) -> Array:
        """From the user's layout to the scan's, in which time comes first, or back."""
        if not self.batch_first:
            return x
        x = x if isinstance(x, Value) else apply(ops.copy, (x,), {})  # a pure region hands an array to ops as it is
        return ops.transpose(x, axes=(1, 0, 2))

    def _run(self, x: Value, state: Arrays, suffix: str, inside: Array | None) -> tuple[Value, Arrays]:
        for_input, for_cell = [getattr(self, f"weight_ih{suffix}")], [getattr(self, f"weight_hh{suffix}").T]
        if self.bias:
            bias, others = self._shared_out(getattr(self, f"bias_ih{suffix}"), getattr(self, f"bias_hh{suffix}"))
            for_input, for_cell = [*for_input, bias], [*for_cell, *others]
        gates = dense(x, *for_input, activation="identity")  # all steps at once
        cell, inputs = self._cell(), [gates]
        if inside is not None:
            cell, inputs = _skipping_padding(cell), [gates, inside.astype(gates.dtype)]
        first = [part.astype(gates.dtype, copy=False) for part in state]
        state, (output,) = scan(
            lambda last, row: cell(last, row, for_cell), first, inputs, reverse=suffix.endswith("reverse")
        )
        return output, state

    def _inside(self, lengths: Array, shape: ops.Shape, is_batch: bool) -> Array:
        """Whether each step is part of each sequence, as (steps, batch, 1)."""
        steps, batch, _ = shape
        if lengths.shape != (batch,) and (is_batch or lengths.shape):
            raise ValueError(
                f"{called(self)} takes a length for each of its {batch} sequences, but lengths has shape "
                f"{lengths.shape}. Check batch_first=."
            )
        name = type(self).__name__
        lengths = lengths if lengths.dtype.kind in "iu" else targets.whole_numbers(f"{name} takes lengths", lengths)
        message = f"{name} takes lengths from 0 to the {steps} steps of its input, but one is {{}}. Check batch_first=."
        lengths = targets.required(lengths, lambda n: (n >= 0) & (n <= steps), message)
        return as_value(lengths).reshape(batch, 1) > np.arange(steps).reshape(steps, 1, 1)

    def _checked(self, x: Any) -> Any:
        time_axis = 1 if x.ndim == 3 and self.batch_first else 0
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[time_axis]:
            layout = "batch, steps" if self.batch_first else "steps, batch"
            raise ValueError(
                f"{called(self)} takes ({layout}, {self.input_size}) or one sequence (steps, {self.input_size}), with "
                f"at least one step, but its input has shape {x.shape}. batch_first= chooses the first two axes."
            )
        return x

    def _given_state(self, hx: Any, shape: ops.Shape, is_batch: bool, dtype: Any) -> list[Array]:
        if self._state_count == 2 and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError(f"The state of {called(self)} is a pair (h, c), as it returns it.")
        parts = [as_input(part) for part in (hx if self._state_count == 2 else [hx])]
        wanted = shape if is_batch else (shape[0], shape[2])
        for part in parts:
            if part.shape != wanted:
                raise ValueError(
                    f"For this input the state of {called(self)} must have shape {wanted}, that is (layers x "
                    f"directions, batch, hidden_size), not {part.shape}. Check batch_first=, or leave the state out."
                )
        return [cast(part, dtype).reshape(shape) for part in parts]

    def extra_repr(self) -> str:
        options = unusual(self, num_layers=1, bias=True, batch_first=False, bidirectional=False)
        return f"{self.input_size}, {self.hidden_size}{options}"


class RNN(_Recurrent):
    """The plain recurrent layer: h = tanh(W_ih x + b_ih + W_hh h + b_hh), or with ReLU.

    >>> output, h = nn.RNN(3, 5)(np.ones((7, 2, 3)))
    >>> output.shape, h.shape
    ((7, 2, 5), (1, 2, 5))
    """

    _gate_count = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **options: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}.")
        super().__init__(input_size, hidden_size, num_layers, *args, **options)
        self.nonlinearity = nonlinearity

    def _cell(self) -> Cell:
        return _tanh_cell if self.nonlinearity == "tanh" else _relu_cell

    def extra_repr(self) -> str:
        return super().extra_repr() + unusual(self, nonlinearity="tanh")


class GRU(_Recurrent):
    """A gated recurrent layer.

    >>> output, h = nn.GRU(3, 5, batch_first=True)(np.ones((2, 7, 3)))
    >>> output.shape, h.shape
    ((2, 7, 5), (1, 2, 5))
    """

    _gate_count = 3

    def _cell(self) -> Cell:
        return _gru_cell

    def _shared_out(self, bias_ih: Value, bias_hh: Value) -> tuple[Value, list[Value]]:
        return bias_ih, [bias_hh]  # the reset gate scales the second, so the two can't be added up


class LSTM(_Recurrent):
    """A long short-term memory layer. Its state is the pair `(h, c)`.

    >>> lstm = nn.LSTM(3, 5)
    >>> output, state = lstm(np.ones((7, 2, 3)))
    >>> output, (h, c) = lstm(np.ones((4, 2, 3)), state)
    >>> output.shape, c.shape
    ((4, 2, 5), (1, 2, 5))
    """

    _gate_count, _state_count = 4, 2

    def _cell(self) -> Cell:
        return _lstm_cell
