"""The adjoint of a strided convolution is a small product for each phase of the stride."""

import numpy as np
import pytest

from tests.compiler.sketches import Sketch, whole_numbers
from tinygrad_nn import ops
from tinygrad_nn.compiler.plan.steps import Loop


@pytest.mark.parametrize(
    ("size", "stride", "image"),
    [((3, 3), (2, 2), (17, 18)), ((4, 4), (2, 2), (20, 20)), ((5, 2), (3, 1), (31, 12)), ((3, 2), (2, 2), (21, 13))],
)
@pytest.mark.parametrize("is_depthwise", [False, True])
def test_it_equals_numpy_and_adds_into_no_element_twice(size, stride, image, is_depthwise):
    rng, places = np.random.default_rng(0), [(n - k) // s + 1 for n, k, s in zip(image, size, stride, strict=True)]
    weights = (1, 4, 5) if is_depthwise else (6, 1, 4, 5)
    labels = ((0, weights[0], 2, 3), weights, (0, 1, 2, 3, 4, 5))
    run = lambda g, w: ops.overlap_add(
        ops.contract(g, w, labels=labels), size=size, stride=stride, shape=(2, 3, *image)
    )
    sketch = Sketch.of(run, whole_numbers(rng, (2, 3, *places)), whole_numbers(rng, (3,) * (len(weights) - 2) + size))
    sketch.check()
    assert not any(step.clashing for step in sketch.plan().steps if isinstance(step, Loop))
