"""A Python loop under `jit` is compiled as one loop, and gives the results that it does eagerly."""

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.compiler.test_scan import MATRIX, assert_same
from tinygrad_nn import Value
from tinygrad_nn.compiler import build
from tinygrad_nn.compiler.loops import repeats

TURNS = 40
DATA = np.random.default_rng(1).normal(size=(TURNS, 3))


@pytest.fixture(autouse=True)
def short_loops_are_rolled(monkeypatch):
    monkeypatch.setattr(repeats, "FEWEST_OPS", 50)


def plain(w, data):
    y = w[0]
    for _ in range(TURNS):
        y = y + 0.1 * np.sin(w @ y)
    return (y * y).sum()


def collected(w, data):
    ys = [w[0]]
    for _ in range(TURNS - 1):
        ys.append(np.tanh(w @ ys[-1] + w[1]))
    return ((np.stack(ys) - data) ** 2).sum() + np.stack(ys[::-3])[:, 1].prod() + ys[7][0]


def forced_by_time_and_data(w, data):
    y, total, targets = w[0], 0, data * w[2]
    for i in range(TURNS):
        y = 0.9 * np.cos(y * w[1] + 0.1 * i) + data[i] * DATA[-i]
        total = total + (y[0] - targets[i, 1]) ** 2
    return total


def leapfrog(w, data):
    before, now = w[0], w[1]
    for _ in range(TURNS):
        before, now = now, 2 * now - before - 0.1 * np.sin(now) * w[2]
    return (before * now).sum()


def written_into_rows(w, data):
    y, rows = w[0], np.zeros_like(data * w[0])
    for i in range(TURNS):
        y = np.cos(y @ w) * 0.9 + y * 0.1
        rows[i] = y
    return (rows * data).sum()


def read_back_from_rows(w, data):
    y, speed = np.zeros((TURNS + 2, 3), like=w), np.zeros(TURNS + 2, like=w)
    y[0], y[1] = w[0], w[1]
    for i in range(1, TURNS + 1):
        speed[i + 1] = 0.9 * speed[i] + np.sin(y[i, 0])
        y[i + 1] = np.cos(y[i] @ w) * 0.5 + 0.1 * y[i - 1, ::-1] * speed[i + 1]
    return (y[2:] * data).sum() + speed[::2].sum()


def read_back_from_elements(w, data):
    y = np.zeros((TURNS + 1, 2), like=w)
    y[0] = w[0, :2]
    for i in range(TURNS):
        y[i + 1, 0] = y[i, 0] + 0.1 * y[i, 1] * w[1, 1]
        y[i + 1, 1] = y[i, 1] - 0.1 * np.sin(y[i + 1, 0])
    return (y[1:] * data[:, 1:]).sum()


def with_branches_and_stopped_gradients(w, data):
    y, t = w[0], w[1, 1].detach()
    for _ in range(TURNS):
        t = t + 0.1
        y = np.where(y > 0, np.sqrt(y), -y * w[1]) * np.cos(t) + 0.1 * y.detach()
    return y.sum() * t


def two_loops(w, data):
    ys = [w[0]]
    for _ in range(TURNS):
        ys.append(np.sin(ys[-1] @ w + 1))
    back = w[1]
    for y in reversed(ys):
        back = np.tanh(back * y + w[2])
    return back.sum()


def nested(w, data):
    y = w[0]
    for i in range(15):
        for _ in range(3):
            y = y + 0.1 * np.sin(w @ y)
        y = y * 0.5 + data[i]
    return y.sum()


def of_scalars(w, data):
    x, v, k = w[0, 0], w[0, 1], w[1, 1]
    for _ in range(TURNS):
        v = v - 0.1 * k * np.sin(x)
        x = x + 0.1 * v
    return x * v


PROGRAMS = [plain, collected, forced_by_time_and_data, leapfrog, written_into_rows, with_branches_and_stopped_gradients]
PROGRAMS += [two_loops, nested, of_scalars, read_back_from_rows, read_back_from_elements]


def by_backward(program):
    def run(w, data):
        loss = program(w, data)
        w.zero_grad()
        loss.backward()
        return loss

    return run


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("trace_once", [False, True])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_loop_is_rolled_and_its_gradient_is_right(program, trace_once, capsys):
    transformed, stepped = (
        tn.jit(f, trace_once=trace_once) for f in (tn.value_and_grad(program), by_backward(program))
    )
    for matrix, data in ((MATRIX, DATA), (MATRIX.T, -DATA)):
        wanted = tn.value_and_grad(program)(matrix, data)
        assert_same(transformed(matrix, data), wanted)
        assert_same((stepped(w := Value(matrix), data), w.grad), wanted)
    for compiled in (transformed, stepped):
        compiled.explain()
        assert "repeat" in capsys.readouterr().out


def test_second_derivatives_of_a_loop():
    hessian = tn.hessian(lambda w: leapfrog(w, DATA))
    assert_same(tn.jit(hessian, trace_once=True)(MATRIX), hessian(MATRIX))


@pytest.mark.parametrize("trace_once", [False, True])
def test_values_inside_a_loop_have_their_numbers_and_gradients(trace_once):
    def run(w):
        ys = [w[0]]
        for _ in range(120):
            ys.append(np.tanh(ys[-1] @ w) + ys[-1] * 0.9)
        (loss := ys[-1].sum()).backward()
        return ys[100], loss

    def inspected(held, loss):
        inner = [node for node in tn.engine.history([loss.node]) if node.op and node.op.name == "tanh"][50]
        return held.data, held.grad, inner.data, inner.grad

    assert_same(inspected(*tn.jit(run, trace_once=trace_once)(Value(MATRIX))), inspected(*run(Value(MATRIX))))


def test_layers_with_weights_of_their_own_are_not_a_loop(capsys):
    def deep(weights, x):
        for w in weights:
            x = np.tanh(x @ w) * 0.5 + x
        return x.sum()

    compiled, weights = tn.jit(tn.grad(deep)), [MATRIX + i / 100 for i in range(80)]
    assert_same(compiled(weights, DATA), tn.grad(deep)(weights, DATA))
    compiled.explain()
    assert "repeat" not in capsys.readouterr().out


def random_loop(seed):
    """Each turn combines recent values, rows of data and rows that it has written, and the loss reads some of all."""

    def run(w, data):
        rng = np.random.default_rng(seed)
        steps, (lag, first, last, stride) = rng.integers(100, size=(rng.integers(3, 8), 3)), rng.integers(1, 4, 4)
        functions = [lambda a, b: 0.5 * (a + b), lambda a, b: np.sin(a * b), lambda a, b: np.tanh(w @ a - b[0])]
        functions += [lambda a, b: np.where(b > 0, a, 0.3), lambda a, b: np.cos(a.detach() + b[::-1])]
        table, kept = np.zeros((TURNS + 4, 3), like=w), [w[0], w[1], w[2]]
        for i in range(TURNS):
            made = [kept[-1], kept[-lag], w[0] * data[i], w[1] * (i / TURNS), table[i + 2]]
            for function, a, b in steps:
                made.append(functions[function % 5](made[a % len(made)], made[b % len(made)]))
            kept.append(made[-1])
            table[i + first + 1] = made[-2]
            if seed % 3 == 0:
                table[i + last, 1] = made[-3][0]
        return np.stack(kept[last::stride]).var() + kept[-last].sum() + kept[9][0] + np.sin(table[first:]).sum()

    return run


def test_random_loops(monkeypatch):
    monkeypatch.setattr(build, "native_obstacle", lambda: "the loops are tested here, not their code")
    for seed in range(20):
        gradient = tn.value_and_grad(random_loop(seed))
        assert_same(tn.jit(gradient, trace_once=seed % 2 == 0)(MATRIX, DATA), gradient(MATRIX, DATA))
