"""Complex numbers are used whole, or refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_nn import Value, nn

Z = np.array([[3 + 4j, 1j], [0, -1]])


def test_errors_and_penalties_are_of_the_absolute_value(compiled):
    z = Value(Z)

    @compiled
    def run():
        (loss := nn.mse(z, 0, "sum")).backward()
        return loss, nn.mae(Z, 0, "sum"), nn.l2_penalty([z])

    assert_allclose([x.data for x in run()], [27.0, 7.0, 27.0], strict=True)
    assert_allclose(z.grad, 2 * Z)


def test_a_complex_layer_keeps_the_phase(compiled):
    model = nn.Sequential(nn.Layer(2, 3, dtype=complex), nn.LayerNorm(3, eps=0, dtype=complex))
    y = compiled(lambda z: model(z))(Z).data
    assert_allclose(model(1j * Z).data, 1j * y)
    assert_allclose(y.std(axis=1), 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda z: nn.Layer(2, 1)(z),
        lambda z: nn.Conv1d(2, 1, 1)(z),
        lambda z: nn.BatchNorm(2)(z),
        nn.GRU(2, 1),
        lambda z: nn.mse(Z.real, z),
        lambda z: nn.huber(z, 0),
        lambda z: nn.cross_entropy(z, [0, 1]),
        lambda z: nn.softmax(z),
        lambda z: nn.gelu(z),
        lambda z: nn.leaky_relu(z),
        lambda z: nn.MaxPool2d(2)(z),
        lambda z: nn.scaled_dot_product_attention(z, z, z),
    ],
)
def test_what_is_for_real_numbers_refuses_complex_ones(call, compiled):
    with pytest.raises(TypeError, match="(?i)complex"):
        compiled(call)(Z)
