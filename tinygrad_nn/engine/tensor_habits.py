"""The methods of PyTorch's Tensor that people type by habit. Each works, or names its replacement."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.ops import Operand


def _use(replacement: str) -> Any:
    def refuse(self: Any) -> None:
        raise AttributeError(f"A Value follows NumPy's names, not PyTorch's. Use {replacement}.")

    return property(refuse)


class TensorHabits(Operand):
    __slots__ = ()

    def masked_fill(self: Any, mask: Any, value: Any) -> Any:
        return np.where(mask, value, self)

    def unsqueeze(self: Any, dim: int) -> Any:
        return np.expand_dims(self, dim)

    def permute(self: Any, *dims: Any) -> Any:
        return self.transpose(*dims)

    def contiguous(self) -> Any:
        return self

    def view(self: Any, *shape: Any) -> Any:
        if not shape or isinstance(shape[0], type | str | np.dtype):
            raise TypeError("A Value can't be viewed as another dtype. Use .astype(dtype), or .data.view(dtype).")
        return self.reshape(*shape)

    numpy, clone, numel, dim, t = map(_use, ["x.data", "x.copy()", "x.size", "x.ndim", "x.T"])
    expand, gather = _use("np.broadcast_to(x, shape)"), _use("np.take_along_axis(x, indices, axis)")
    split, chunk = _use("np.split(x, sections, axis)"), _use("np.array_split(x, sections, axis)")
    softmax, clamp, pow, abs = map(_use, ["nn.softmax(x, axis)", "x.clip(low, high)", "x ** n", "abs(x)"])
    float = long = to = _use("x.astype(dtype)")
    cuda = cpu = device = _use("the Value as it is: everything runs on the CPU")
    masked_fill_, copy_ = _use("x = x.masked_fill(mask, value)"), _use("x.data = ...")
    requires_grad_ = _use("x.requires_grad = ...")
    zero_ = fill_ = normal_ = uniform_ = _use("nn.init.zeros_(x), constant_, normal_ or uniform_")
