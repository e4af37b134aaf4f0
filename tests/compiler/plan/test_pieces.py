"""Elementwise work on shifted arrays is done region by region."""

import numpy as np
import pytest

from tests.compiler.sketches import RandomSketch, Sketch, whole_numbers
from tinygrad_nn import ops
from tinygrad_nn.compiler.plan import pieces


def roll(x, shift, axis):
    cut = lambda part: x[(slice(None),) * axis + (part,)]
    return ops.concatenate(cut(slice(-shift, None)), cut(slice(-shift)), axis=axis)


def test_a_stencil_of_rolls_is_one_pass_and_stores_no_shifted_array():
    u = whole_numbers(np.random.default_rng(0), (70, 90))
    sketch = Sketch.of(lambda u: roll(u, 1, 0) + roll(u, -1, 0) + roll(u, 1, 1) + roll(u, -1, 1) - u * 4, u)
    sketch.check()
    plan = sketch.plan()
    assert plan.arena_bytes == 0 and sum(np.prod(step.shape) for step in plan.steps) == u.size


def test_the_total_of_padded_arrays_stores_none_of_them():
    u = whole_numbers(np.random.default_rng(0), (70, 90))
    pad = lambda x, at: ops.embed(x, ranges=(range(at, at + 70), range(2 - at, 92 - at)), shape=(72, 92))
    sketch = Sketch.of(lambda u: (pad(u, 0) * pad(u, 1) + pad(u, 2)).sum(), u)
    sketch.check()
    assert sketch.plan().arena_bytes < u.nbytes / 8


class Shifting(RandomSketch):
    def __dir__(self):
        return ["draw_binary", "draw_where", "draw_embeds", "draw_put_slice", "draw_roll", "draw_total"]

    def draw_roll(self, x):
        return roll(x, self.pick([1, -1]), int(self.rng.integers(x.ndim))) * self.partner(x)

    def draw_total(self, x):
        return self.draw_roll(x).sum() + x


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_programs_in_pieces_equal_numpy(monkeypatch):
    monkeypatch.setattr(pieces, "FEWEST_ELEMENTS", 0)
    monkeypatch.setattr(pieces, "INTERIOR", 0.1)
    for seed in range(40):
        Shifting(seed, largest=500).sketch().check()
