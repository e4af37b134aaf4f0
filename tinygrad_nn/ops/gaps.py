"""How fast eigenvectors and singular vectors turn: a *twist*, made of their gradients, over the gap between two values.

At a gap of 0 the vectors have no derivative, and the quotient is NaN or infinite. That is kept out of a gradient that
uses neither vector. A gap that is only rounding needs more care, for the quotient would be finite and meaningless.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tinygrad_nn.ops.op import Array, conj

Twins = Sequence[tuple[Array, bool]] | None


class Spectrum:
    """A decomposition's values and what reached it in a backward pass. All are held as rows, one column for a value.

    `kept_values` and `kept_vectors` are masks of what no selection dropped, or None for everything.
    """

    def __init__(
        self, values: Array, g_values: Array, g_vectors: Sequence[Array], kept_values: Array, kept_vectors: Array
    ) -> None:
        self.values = values[..., None, :]
        everything = np.ones((1, values.shape[-1]), bool)
        self.is_kept = everything if kept_vectors is None else kept_vectors
        self.is_read = everything if kept_values is None else kept_values[..., None, :]
        if g_values is None:
            self.is_read = ~everything
        self.sizes: Array = sum(np.linalg.vector_norm(g, axis=-2, keepdims=True) for g in g_vectors)
        self.steepest = 0 if g_values is None else _largest(g_values[..., None, :])
        self.tolerance = float(np.finfo(values.dtype).eps) ** 0.75  # beyond it, a quarter of the digits are left
        self.is_repeated: Array = np.False_

    def beside(self, twins: Twins, matrix: Array, triangle: str | None = None) -> Spectrum:
        """Take in the other factorisations of the pass: each one's matrix, and whether its values are read.

        None says that the pass has not looked for them. The worst is then assumed, and on the NaN it starts again.
        """
        for other, is_read in [(matrix, True)] if twins is None else twins:
            is_same = np.True_ if other is matrix else self._is_same(matrix, other, triangle)
            self.is_repeated = self.is_repeated | is_same
            self.is_read = self.is_read | (is_same & is_read)
        return self

    def _is_same(self, matrix: Array, other: Array, triangle: str | None) -> Array:
        """Whether each of a stack equals the other matrix or its transpose, in the part that is factorised."""
        part = {None: np.positive, "L": np.tril, "U": np.triu}[triangle]
        forms = [form for form in (other, conj(other).mT) if form.shape == matrix.shape]
        distances = [abs(part(form - matrix)).sum((-2, -1), keepdims=True) for form in forms]  # type: ignore[operator]
        return np.minimum(distances[0], distances[-1]) <= self.tolerance * abs(matrix).sum((-2, -1), keepdims=True)

    def over_gaps(self, twist: Array) -> Array:
        """`twist[i, j] / conj(values[j] - values[i])`, and 0 on the diagonal."""
        is_diagonal = np.eye(self.values.shape[-1], dtype=bool)
        return self._over_pairs(twist, np.conj(self.values - self.values.mT), is_diagonal)

    def over_sums(self, twist: Array) -> Array:
        """`twist[i, j] / (values[i] + values[j])`. A real twist has nothing on its diagonal."""
        is_diagonal = np.eye(self.values.shape[-1], dtype=bool) & (twist.dtype.kind != "c")
        return self._over_pairs(twist, self.values + self.values.mT, is_diagonal)

    def over_values(self, twist: Array) -> Array:
        """`twist[i, j] / values[j]`."""
        length = np.linalg.vector_norm(twist, axis=-2, keepdims=True)
        return self._over(twist, length, self.values, self.sizes, ~self.is_kept, self.is_read)

    def _over_pairs(self, twist: Array, gaps: Array, is_idle: Array) -> Array:
        is_idle = is_idle | ~(self.is_kept | self.is_kept.mT)
        return self._over(twist, abs(twist), gaps, self.sizes + self.sizes.mT, is_idle, self.is_read | self.is_read.mT)

    def _over(self, twist: Array, length: Array, gaps: Array, sizes: Array, is_idle: Array, is_read: Array) -> Array:
        widths = abs(gaps)
        is_close = (widths > 0) & (widths < self.tolerance * _largest(self.values))
        is_noise = is_close & (length + widths * self.steepest <= self.tolerance * sizes)
        # The twist cancels like this in two cases. If the result does not read the two values, it depends only on
        # the space that their vectors span, and the term is 0. If it does, as a matrix function does, the term is lost.
        is_idle = is_idle | (is_noise & ~is_read)
        is_lost = is_noise | (is_close & self.is_repeated)  # two calls' huge terms could cancel, and leave rounding
        return np.where(is_idle, 0, twist / np.where(is_idle, 1, np.where(is_lost, np.nan, gaps)))


def _largest(row: Array) -> Array:
    return abs(row).max(-1, keepdims=True) if row.shape[-1] else 0
