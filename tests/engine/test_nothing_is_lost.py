"""Writes land or raise, gradients flow through copies, and old training graphs are freed."""

import copy
import gc
import pickle
import tracemalloc

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.compiler.twins import DECORATORS, eager
from tinygrad_nn import Value, nn, optim

MODES = pytest.mark.parametrize("mode", [eager, *DECORATORS.values()], ids=["eager", *DECORATORS])


@MODES
@pytest.mark.parametrize("clone", [copy.deepcopy, copy.copy])
def test_the_gradient_flows_through_a_copy_of_the_parameters(mode, clone):
    def loss(params):
        params = {name: clone(value) for name, value in clone(params).items()}
        return (params["w"] ** 2).sum() * params["b"]

    gradient = mode(tn.grad(loss))({"w": np.array([1.0, 2.0]), "b": 3.0})
    assert (gradient["w"].tolist(), gradient["b"]) == ([6, 12], 5)


@MODES
def test_the_gradient_flows_through_tolist(mode):
    def f(p):
        (a, b), _ = p.tolist()
        return a * b

    assert mode(tn.grad(f))(np.array([[2.0, 3.0], [0.0, 0.0]])).tolist() == [[3, 2], [0, 0]]
    assert Value([2.0, 3.0]).tolist() == [2, 3]


def test_pickling_inside_a_differentiated_function_raises():
    with pytest.raises(TypeError, match="cut its gradient"):
        tn.grad(lambda x: pickle.loads(pickle.dumps(x)) ** 2)(1.0)


RESHAPES = {
    "ravel of a column": lambda a: np.ravel(a[:, 0]),
    "ravel of a row": lambda a: a[0].ravel(),
    "ravel of every other": lambda a: a[:, ::2].ravel(),
    "ravel of a transpose": lambda a: a.T.ravel(),
    "ravel in Fortran order": lambda a: a.T.ravel("F"),
    "flatten": lambda a: a.flatten(),
    "reshape of a column": lambda a: a[:, 0].reshape(-1),
    "reshape of a transpose": lambda a: a.T.reshape(-1),
    "row of a reshaped transpose": lambda a: a.T.reshape(3, 4)[0],
    "reshape with a copy": lambda a: np.reshape(a, (4, 3), order="F").copy(),
}


@MODES
@pytest.mark.parametrize("base", [lambda a: a * 2, lambda a: a.T * 2, lambda a: a.T.copy()], ids=["C", "F", "copied"])
@pytest.mark.parametrize("name", RESHAPES)
def test_a_reshape_is_a_view_just_where_numpys_is(name, base, mode):
    def f(a):
        a = base(a)
        part = RESHAPES[name](a)
        part /= 2
        a[0] += 1
        return a, part.copy()

    data = np.arange(12.0).reshape(3, 4)
    assert [x.tolist() for x in mode(f)(Value(data))] == [x.tolist() for x in f(data)]


def test_a_reshape_that_may_not_copy_raises_where_it_would_have_to():
    a = Value(np.arange(6.0).reshape(2, 3)) * 1
    a.reshape(6, copy=False)[0] = 7
    assert a[0, 0].item() == 7
    with pytest.raises(ValueError, match="copy=False"):
        a.T.reshape(6, copy=False)


def scale(p):
    p.grad /= 4


@pytest.mark.parametrize("mode", [eager, tn.jit])
@pytest.mark.parametrize("edit", [scale, lambda p: setattr(p, "grad", np.clip(p.grad, -1, 1))])
def test_editing_every_gradient_leaves_frozen_and_unreached_weights_alone(edit, mode):
    used, unreached, scalar = nn.Parameter([1.0]), nn.Parameter([1.0]), nn.Parameter(1.0)
    frozen = nn.Parameter([1.0], requires_grad=False)
    opt = optim.AdamW(everything := [used, unreached, scalar, frozen], 0.1, weight_decay=0.5)

    @mode
    def step():
        opt.zero_grad()
        (used * frozen * 0).sum().backward()
        for p in everything:
            edit(p)
        opt.step()

    step(), step()
    assert [p.item() for p in everything] == pytest.approx([0.95**2, 1, 1, 1])


@MODES
@pytest.mark.parametrize("steps", [1, 30])
def test_a_write_to_data_from_before_a_step_raises(mode, steps):
    p = nn.Parameter([1.0, 2.0])
    opt = optim.SGD([p], 0.0)
    step = mode(lambda: (p.sum().backward(), opt.step()))
    for _ in range(steps):
        w = p.data
        step()
    with pytest.raises(ValueError, match="read-only"):
        w[0] = 0
    w = p.data
    w[0] = 5
    p.data = p.data * 2
    assert p.tolist() == [10, 4] and not w.flags.writeable


def by_hand(parameters):
    for p in parameters:
        p.data -= 0.01 * p.grad


@pytest.mark.parametrize("style", ["eager", "by hand", "jitted model", "jitted pass", "traced pass"])
def test_keeping_every_loss_keeps_no_old_graph(style):
    model, x, kept = nn.MLP(64, [256, 2]), np.ones((256, 64), np.float32), []
    opt, forward = optim.SGD(model.parameters(), 0.001), tn.jit(model) if style == "jitted model" else model

    def differentiate(x):
        loss = ((y := forward(x)) ** 2).mean()
        loss.backward()
        return loss, y

    differentiate = tn.jit(differentiate, style == "traced pass") if "pass" in style else differentiate

    def train(steps):
        for _ in range(steps):
            opt.zero_grad()
            kept.append(differentiate(x))
            by_hand(model.parameters()) if style == "by hand" else opt.step()
        return tracemalloc.get_traced_memory()[0]

    train(25)
    tracemalloc.start()
    try:
        before = train(5)
        assert (train(20) - before) / 20 < 10_000  # a step's graph has 60 times as much
    finally:
        tracemalloc.stop()
    assert "digraph" in tn.draw(kept[-1][0]).source and kept[0][0].item() > 0
    for action in (tn.draw, Value.backward):
        with pytest.raises(RuntimeError, match="earlier training step"):
            action(kept[0][0])


def test_a_graph_that_each_step_goes_on_from_is_kept():
    w, state = nn.Parameter(1.0, dtype=np.float64), Value(1.0, requires_grad=False)
    for _ in range(3):
        state = state * w
        w.grad = 0
        state.backward()
        w.data += 1
    assert w.grad == 2 * 3 + 1 * 3 + 1 * 2


@pytest.mark.parametrize("decorator", DECORATORS.values(), ids=DECORATORS)
def test_a_dropped_jitted_function_frees_its_results(decorator):
    x = Value(np.ones(1 << 18), requires_grad=False)
    tracemalloc.start()
    try:
        for k in range(3, 8):
            f = decorator(lambda x, k=k: x**k)
            f(x), f(x)
        del f
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2.5 * x.data.nbytes  # `x` has been moved once
    finally:
        tracemalloc.stop()


@MODES
def test_a_write_through_a_view_of_data_from_before_a_step_raises_at_the_next_read(mode):
    p = nn.Parameter([1.0, 2.0])
    opt, row = optim.SGD([p], 0.5), p.data[:1]
    mode(lambda: (p.sum().backward(), opt.step()))()
    assert p.tolist() == [0.5, 1.5]
    row[0] = 0
    with pytest.raises(ValueError, match="Ask for .data again"):
        p.tolist()
    assert p.tolist() == [0.5, 1.5]


def growth_per_call(step):
    for _ in range(25):
        step()
    tracemalloc.start()
    try:
        step(), step(), step()
        before = tracemalloc.get_traced_memory()[0]
        for _ in range(10):
            step()
        return (tracemalloc.get_traced_memory()[0] - before) / 10
    finally:
        tracemalloc.stop()


@MODES
@pytest.mark.parametrize(
    "log", [lambda kept, loss: kept.append(loss), lambda kept, loss: kept.append(kept.pop() + loss)]
)
def test_logging_a_part_of_the_loss_inside_the_step_keeps_no_activations(mode, log):
    model, x, y, kept = nn.MLP(100, [200, 500]), np.ones((200, 100), "f"), np.zeros(200, int), [0]
    opt = optim.SGD(model.parameters(), lr=0.01)

    @mode
    def step():
        opt.zero_grad()
        ((loss := nn.cross_entropy(model(x), y)) / 4).backward()
        opt.step()
        log(kept, loss)

    assert growth_per_call(step) < 20_000


def test_sigmoids_without_a_graph_form_no_chain():
    state = [Value(np.ones(10_000), requires_grad=False)]
    assert growth_per_call(lambda: state.append(nn.sigmoid(state.pop()))) < 20_000
