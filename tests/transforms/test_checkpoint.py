"""`checkpoint` changes no result, and makes memory grow as the square root of a loop's length."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_nn as tn
from tests.compiler.twins import DECORATORS, assert_same, eager, plain, state_of
from tinygrad_nn import Value, nn, optim

MODES = pytest.mark.parametrize("mode", [eager, *DECORATORS.values()], ids=["eager", *DECORATORS])
X, COEFFICIENTS = np.array([0.3, -0.7, 1.1]), np.array([1.0, 2.0, 3.0])


def program(wrap):
    def f(x):
        scale, state = np.cos(x).sum(), {"u": x, "unused": x * 2}
        for k in (1.0, 2.0):

            def block(state):
                with tn.no_grad():
                    gain = state["u"] * 0.5
                u = np.sin(state["u"] * COEFFICIENTS * k) * scale + np.where(gain > 0, np.sqrt(state["u"]), 0.5)  # noqa: B023
                return {"u": wrap(np.tanh)(u), "unused": u[1:].argmax() + u}

            state = wrap(block)(state)
        return (state["u"] ** 2).sum()

    return f


TRANSFORMS = {
    "value_and_grad": tn.value_and_grad,
    "hessian": tn.hessian,
    "jvp": lambda f: lambda x: tn.jvp(f, (x,), (COEFFICIENTS,)),
    "reverse twice": lambda f: tn.grad(lambda x: (tn.grad(f)(x) ** 2).sum()),
    "vmap": lambda f: lambda x: tn.vmap(tn.grad(f))(np.stack([x, x / 2])),
}


@MODES
@pytest.mark.parametrize("name", TRANSFORMS)
@np.errstate(invalid="ignore")
def test_derivatives_are_those_without_it(name, mode):
    ours = mode(TRANSFORMS[name](program(tn.checkpoint)))
    for x in (X, X / 3):
        expected = plain(TRANSFORMS[name](program(eager))(x))
        assert all(np.isfinite(part).all() for part in expected) if name != "hessian" else np.isfinite(expected).all()
        assert_same(plain(ours(x)), expected)


@MODES
def test_a_network_with_dropout_and_running_statistics_trains_as_without_it(mode):
    def train(wrap, decorator):
        tn.seed(0)
        f8 = {"dtype": np.float64}
        block = nn.Sequential(nn.Layer(3, 3, "tanh", **f8), nn.BatchNorm(3, **f8), nn.Dropout(0.5))
        model = nn.Sequential(wrap(block), nn.Layer(3, 1, **f8))
        opt = optim.SGD(model.parameters(), 0.1)

        @decorator
        def step(x):
            opt.zero_grad()
            nn.mse(model(x), x[:, 0]).backward()
            opt.step()

        for x in np.random.default_rng(0).normal(size=(5, 4, 3)):
            step(x)
        return state_of(model, opt), nn.random.get_state()

    assert_same(plain(train(tn.checkpoint, mode)), plain(train(eager, eager)))


def test_a_users_kernel_runs_once():
    draws = iter([2.0, 3.0])
    noisy = tn.Op.elementwise(lambda x: x * next(draws), name="noisy")(lambda y, x: y / x)
    assert tn.value_and_grad(tn.checkpoint(lambda x: noisy(x) * x))(5.0) == (50, 20)


def test_float32_beside_a_traced_float_stays_float32():
    gradient = tn.jit(tn.grad(tn.checkpoint(lambda x, k: np.sin(x * k).sum())), trace_once=True)
    for k in (2.0, 3.0):
        assert_allclose(gradient(X.astype("f"), k), (k * np.cos(X * k)).astype("f"), rtol=1e-5, strict=True)


def test_its_graph_can_be_pickled_and_drawn():
    x = Value(X)
    y = tn.checkpoint(lambda x: np.sin(x * 2))(x).sum()
    y, x = pickle.loads(pickle.dumps((y, x)))
    y.backward()
    assert_allclose(x.grad, 2 * np.cos(2 * X))
    assert "checkpoint" in tn.draw(y).source


def test_memory_grows_as_the_square_root_of_the_length():
    field = np.linspace(0, 1, 20_000)

    def peak(segments, wrap):
        def segment(u):
            for _ in range(segments):
                u = u + 0.01 * np.sin(u * field)
            return u

        def simulate(u):
            for _ in range(segments):
                u = wrap(segment)(u)
            return u.sum()

        tracemalloc.start()
        try:
            tn.grad(simulate)(field)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(12, eager) / peak(4, eager) > 7  # nine times the steps
    assert peak(12, tn.checkpoint) / peak(4, tn.checkpoint) < 3.3
    assert peak(12, tn.checkpoint) < peak(12, eager) / 6


def test_probabilities_remember_their_logits():
    assert nn.binary_cross_entropy(tn.checkpoint(nn.sigmoid)(Value([50.0, -60.0])), [0.0, 1]).item() == 55
    assert nn.categorical_cross_entropy(tn.checkpoint(nn.softmax)(Value([[500.0, -600.0]])), [1]).item() == 1100


def test_results_keep_their_identity_labels_and_views():
    def f(total):
        total += 1
        (square := total * total).label = "square"
        return total, total[1:], square

    x = Value([1.0, 2.0])
    total, view, square = tn.checkpoint(f)(given := x * 1)
    view *= 2
    (total + square).sum().backward()
    assert total is given and square.label == "square"
    assert (total.tolist(), x.grad.tolist()) == ([2, 6], [5, 8])


@MODES
def test_a_weight_that_only_an_unused_result_reads_is_not_stepped(mode):
    used, unused = nn.Parameter(np.ones(2)), nn.Parameter(np.ones(2))
    opt = optim.AdamW([used, unused], lr=0.1, weight_decay=0.5)

    @mode
    def step():
        tn.checkpoint(lambda: ((used * used).sum(), (unused * unused).sum()))()[0].backward()
        opt.step()

    step()
    assert unused.tolist() == [1, 1] and used.data.max() < 1
