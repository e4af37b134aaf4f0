"""Padded sequences, and the sizes that convolutions and resizing accept."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.nn.cases import IMAGES, SIGNALS, STEPS
from tinygrad_nn import nn


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_padding_is_never_read(kind, compiled):
    layer, x = kind(3, 2, 2, bidirectional=True, dtype=np.float64), STEPS.copy()
    x[2:, 0], x[:, 1] = np.nan, np.inf

    def run(x, lengths):
        layer.zero_grad()
        (y := layer(x, lengths=lengths)[0]).sum().backward()
        return y

    expected, gradient = run(STEPS[:2, 0], None).data, layer.weight_ih_l0.grad
    y = compiled(run)(x, np.array([2, 0])).data
    assert_allclose(y[:2, 0], expected)
    assert_allclose(layer.weight_ih_l0.grad, gradient)
    assert not y[2:].any() and not y[:, 1].any()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: nn.GRU(3, 2)(STEPS, lengths=[6, 1]), "lengths from 0 to the 5 steps.* 6"),
        (lambda: nn.GRU(3, 2)(STEPS, lengths=[1.5, 1]), "whole numbers"),
        (lambda: nn.GRU(3, 2)(STEPS, lengths=[1] * 5), "each of its 2 sequences"),
        (lambda: nn.Conv1d(9, 1, 3)(SIGNALS), r"Conv1d takes signals of shape \(batch, 9, length\)"),
        (lambda: nn.conv2d(IMAGES, np.ones((4, 3, 3))), "weight of shape"),
        (lambda: nn.conv1d(SIGNALS, np.ones((2, 4, 3)), [1.0]), "one bias for each of its 2"),
        (lambda: nn.ConvTranspose2d(4, 1, 3, output_padding=1), "less than the stride"),
        (lambda: nn.ConvTranspose2d(4, 1, 1, padding=3)(IMAGES), "nothing left"),
        (lambda: nn.ConvTranspose2d(4, 1, 2, 2)(IMAGES, (16, 12)), r"from \[14, 12\] to \[15, 13\]"),
        (lambda: nn.Upsample(), "either size or scale_factor"),
        (lambda: nn.Upsample(4, mode="bilinear")(SIGNALS), "2 more axes"),
        (lambda: nn.Upsample(scale_factor=0.1)(IMAGES), "leaves nothing"),
        (lambda: nn.GroupNorm(3, 4), "must divide"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
