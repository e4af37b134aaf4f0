"""The evaluator, on arrays and on Values."""

import numpy as np
import pytest

from tests.compiler.sketches import RandomSketch, Sketch
from tinygrad_nn import Value, ops
from tinygrad_nn.compiler.ir.evaluate import evaluator, interpret


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_programs_equal_their_ops_one_by_one():
    for seed in range(100):
        sketch = RandomSketch(seed, largest=500).sketch()
        interpret(sketch.program, buffers := sketch.buffers())
        for found, wanted in zip(sketch.results(buffers), sketch.outputs, strict=True):
            np.testing.assert_allclose(found, wanted.array)


def test_on_values_the_work_is_recorded():
    program = Sketch.of(lambda x: ops.tanh(x * 2).sum(), np.ones(3)).program
    (total,) = evaluator(program, on_values=True)(x := Value(np.zeros(3)))
    total.backward()
    np.testing.assert_array_equal(x.grad, [2, 2, 2])
    assert "tanh" in evaluator(program).source
