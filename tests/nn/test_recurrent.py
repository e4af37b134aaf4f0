import pickle

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, optim
from tinygrad_nn.compiler.loops.op import scan_op
from tinygrad_nn.nn.recurrent import GRU, LSTM, RNN

KINDS = [RNN, lambda *args, **options: RNN(*args, nonlinearity="relu", **options), GRU, LSTM]


def sequence(*shape):
    return np.random.default_rng(0).normal(size=shape)


def everything(output, state):
    parts = [output, *(state if isinstance(state, tuple) else [state])]
    return sum(np.sin(part * (i + 1)).sum() for i, part in enumerate(parts))


def test_an_lstm_is_its_formulas_step_by_step():
    tn.seed(0)
    lstm, x = LSTM(3, 4, dtype=float), sequence(5, 2, 3)
    w_ih, w_hh, b_ih, b_hh = (p.data for p in lstm.parameters())
    h = c = np.zeros((2, 4))
    for row in x:
        i, f, g, o = np.split(row @ w_ih.T + b_ih + h @ w_hh.T + b_hh, 4, axis=1)
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * np.tanh(g)
        h = nn.sigmoid(o) * np.tanh(c)
    output, (last_h, last_c) = lstm(x)
    np.testing.assert_allclose([output.data[-1], last_h.data[0], last_c.data[0]], [h, h, c], rtol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_match_finite_differences(kind):
    tn.seed(0)
    layer = kind(2, 3, num_layers=2, bidirectional=True, dtype=float)
    assert tn.gradcheck(lambda layer, x: everything(*layer(x)), layer, sequence(3, 2, 2))


@pytest.mark.parametrize("kind", KINDS)
def test_second_derivatives_match_finite_differences(kind):
    tn.seed(0)
    layer = kind(2, 2, dtype=float)
    assert tn.gradcheck(lambda x: everything(*layer(x)), sequence(3, 1, 2), order=2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_sequence_can_be_continued_from_its_state(kind):
    layer, x = kind(3, 4, batch_first=True, dtype=float), Value(sequence(2, 6, 3))
    whole = layer(x)[0][:, 2:]
    whole.sum().backward()
    expected, x.grad = x.grad, None
    continued, _ = layer(x[:, 2:], layer(x[:, :2])[1])
    continued.sum().backward()
    np.testing.assert_allclose(continued.data, whole.data, atol=1e-12)
    np.testing.assert_allclose(x.grad, expected, atol=1e-12)


def test_one_sequence_needs_no_batch_axis():
    gru, x = GRU(3, 4), sequence(5, 3)
    output, h = gru(x, np.ones((1, 4)))
    assert (output.shape, h.shape, output.dtype) == ((5, 4), (1, 4), np.float32)
    np.testing.assert_allclose(output.data, gru(x[:, None], np.ones((1, 1, 4)))[0].data[:, 0])


@pytest.mark.parametrize("trace_once", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_jit_trains_as_eager_does_in_one_native_loop(kind, trace_once):
    def train(wrap):
        tn.seed(1)
        layer = kind(3, 5, num_layers=2, bidirectional=True, dropout=0.2, dtype=float)
        opt = optim.SGD(layer.parameters(), lr=0.01)

        @wrap
        def step(x):
            opt.zero_grad()
            everything(*layer(x)).backward()
            opt.step()

        for i in range(3):
            step(sequence(4, 3, 3) + i)
        return step, np.concatenate([p.data.ravel() for p in layer.parameters()])

    step, weights = train(tn.jit(trace_once=trace_once))
    np.testing.assert_allclose(weights, train(lambda f: f)[1], atol=1e-10)
    assert "numpy" not in step.explain()


def test_compiled_code_does_not_grow_with_the_sequence():
    lstm, kernels = LSTM(3, 4), []
    for length in (8, 800):
        gradient = tn.jit(tn.grad(lambda x: lstm(x)[0].sum()))
        with tn.no_grad():
            gradient(sequence(length, 2, 3))
        kernels.append(gradient.native_kernels)
    assert 0 < kernels[1] <= kernels[0] + 2


def test_one_backward_loop_serves_the_outputs_and_the_last_state(monkeypatch):
    directions, run = [], scan_op.kernel
    monkeypatch.setattr(scan_op, "kernel", lambda *args, **kw: directions.append(kw["reverse"]) or run(*args, **kw))
    everything(*LSTM(2, 3)(sequence(4, 2, 2))).backward()
    assert directions == [False, True]


def test_per_sample_gradients():
    lstm, x = LSTM(2, 3, dtype=float).requires_grad_(False), sequence(4, 5, 2)
    gradient = tn.grad(lambda one: everything(*lstm(one)))
    np.testing.assert_allclose(tn.vmap(gradient)(x), [gradient(one) for one in x], atol=1e-12)


def test_a_recurrent_graph_can_be_pickled():
    layer = GRU(2, 3)
    copied, loss = pickle.loads(pickle.dumps((layer, original := everything(*layer(sequence(4, 2, 2))))))
    loss.backward(), original.backward()
    np.testing.assert_allclose(copied.weight_hh_l0.grad, layer.weight_hh_l0.grad)


@pytest.mark.parametrize(
    "x, state, message",
    [
        (np.ones((4, 2, 5)), None, r"LSTM takes \(steps, batch, 3\).*\(4, 2, 5\)"),
        (np.ones((0, 2, 3)), None, "at least one step"),
        (np.ones((4, 2, 3)), np.ones((1, 2, 4)), r"pair \(h, c\)"),
        (np.ones((4, 2, 3)), (np.ones((2, 4)),) * 2, r"shape \(1, 2, 4\)"),
    ],
)
def test_a_misshapen_input_or_state_is_named(x, state, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LSTM(3, 4)(x, state)
