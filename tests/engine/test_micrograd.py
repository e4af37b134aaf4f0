"""A program in the manner of micrograd runs with only its import changed."""

import random

import pytest

from tinygrad_nn import Value


def test_an_expression_of_every_operator(run):
    @run
    def results():
        a, b = Value(3), Value(-2.0)
        c = a * b + b**2
        c += c + 1
        d = (-c).relu() + c.relu() - 4 / a
        d *= 2 - b
        d.backward()
        return d.data, a.grad, b.grad

    assert results == pytest.approx((20 / 3, 16 + 16 / 9, 8 - 5 / 3))


def test_a_network_of_scalar_neurons_learns_exclusive_or(run):
    draw = random.Random(1).uniform

    def layer(n_in, n_out):
        return [([Value(draw(-1, 1)) for _ in range(n_in)], Value(0)) for _ in range(n_out)]

    def through(neurons, x):
        return [sum((w * each for w, each in zip(weights, x, strict=True)), bias) for weights, bias in neurons]

    hidden, output = layer(2, 6), layer(6, 1)
    parameters = [p for weights, bias in hidden + output for p in [*weights, bias]]
    points, signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)], [-1, 1, 1, -1]

    def step():
        scores = [through(output, [h.relu() for h in through(hidden, list(map(Value, x)))])[0] for x in points]
        loss = sum((1 + -sign * score).relu() for sign, score in zip(signs, scores, strict=True)) * (1.0 / 4)
        loss += 1e-4 * sum(p * p for p in parameters)
        for p in parameters:
            p.grad = 0
        loss.backward()
        for p in parameters:
            p.data -= 0.2 * p.grad
        return [score.data > 0 for score in scores]

    assert [run(step) for _ in range(30)][-1] == [sign > 0 for sign in signs]
