"""The backward pass: what accumulates, what does not, and what it refuses."""

import copy
import gc
import pickle
import sys

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, optim


def test_a_chain_of_100_000_ops_can_be_differentiated_drawn_pickled_and_deleted():
    x = y = Value(1.0)
    for _ in range(100_000):
        y = y + x
    y.backward()
    assert x.grad == 100_001
    assert "digraph" in tn.draw(y).source
    twin_y, twin_x = pickle.loads(pickle.dumps((y, x)))
    twin_y.backward()
    assert (twin_x.grad, x.grad) == (200_002, 100_001)
    del y, twin_y


def test_a_leaf_accumulates_over_passes(run):
    x = Value(3.0)

    @run
    def _():
        y = x * x * 2
        y.backward()
        y.backward()

    assert x.grad == 24


def test_an_intermediate_holds_the_last_pass_which_never_feeds_the_next(run):
    x = Value(3.0)

    @run
    def h():
        h = x * x
        (2 * h).backward()
        (5 * h).backward()
        return h

    assert (x.grad, h.grad) == (42, 5)


def test_a_gradient_reads_as_zero_before_any_pass():
    x, v = Value(3.0), Value(np.ones(2, np.float32))
    assert (x.grad, (x * 2).grad) == (0, 0)
    assert (v.grad.tolist(), v.grad.dtype) == ([0, 0], np.float32)


def test_an_array_needs_a_seed(run):
    x = Value([1.0, 2.0])
    with pytest.raises(ValueError, match=r"shape \(2,\).*sum\(\)"):
        run(lambda: (x * x).backward())
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        run(lambda: (x * x).backward(np.ones(3)))
    run(lambda: (x * x).backward([1, 10]))
    assert x.grad.tolist() == [2, 40]


def test_a_pass_with_nowhere_to_go_is_refused(run):
    with pytest.raises(RuntimeError, match="no_grad"):
        run(lambda: (Value(1.0).detach() * 2).backward())


def test_the_gradient_is_that_of_what_was_computed(run):
    w, batch, index = Value([1.0, 2.0, 3.0]), np.array([4.0, 5.0]), np.array([0, 1])

    @run
    def _():
        loss = (w[index] ** 2 * batch).sum()
        batch[:], index[:] = 0, 2
        w.data[:] = 100
        loss.backward()

    assert w.grad.tolist() == [8, 20, 0]


def test_a_seed_is_copied_and_never_handed_back(run):
    x, seed = Value([1.0, 2.0]), np.ones(2)
    run(lambda: (x + 0).backward(seed))
    seed[0] = 7
    x.grad[1] = 9
    assert (x.grad.tolist(), seed.tolist()) == ([1, 9], [7, 1])


def test_gradients_share_no_memory_and_fit_their_values(run):
    a, b, c = Value(np.ones(3, np.float32)), Value(np.ones(3)), Value(np.ones(3))
    run(lambda: (a + b + c).sum().backward())
    a.grad *= 2
    b.grad[0] = 5
    assert (a.grad.tolist(), a.grad.dtype) == ([2, 2, 2], np.float32)
    assert (b.grad.tolist(), c.grad.tolist()) == ([5, 1, 1], [1, 1, 1])


def test_a_leaf_keeps_its_gradient_and_label_and_old_graphs_still_deliver(run):
    x = Value(3.0, label="x")
    y = run(lambda: x * x)
    y.backward()
    x.data = 10.0
    assert (x.label, x.grad) == ("x", 6)
    run(y.backward)
    assert x.grad == 12


@pytest.mark.parametrize("shape", [(), (2,)])
def test_an_optimizer_steps_only_what_a_pass_or_the_user_gave_a_gradient(shape, run):
    read, written, zeroed, unset, reached = parameters = [nn.Parameter(np.ones(shape)) for _ in range(5)]
    opt = optim.SGD(parameters, 0.5, weight_decay=1.0)

    @run
    def _():
        (zeroed + unset + 0 * reached).sum().backward()
        assert not np.any(read.grad)
        written.grad += 1
        zeroed.grad, unset.grad = 0, None
        opt.step()

    assert [np.mean(p.data) for p in parameters] == [1, 0, 1, 1, 0.5]


def test_a_write_into_a_gradient_that_no_pass_reached_counts(run):
    p = nn.Parameter([1.0, 1.0])
    p.grad[0] = 2
    run(optim.SGD([p], 0.5).step)
    assert p.tolist() == [0, 1]


def test_memory_stays_flat_with_the_cycle_collector_off():
    tn.seed(0)
    model, x, scale = nn.MLP(3, [4, 1]), np.ones((2, 3)), Value(1.0)
    opt = optim.Adam(model.parameters())

    def blocks_after(steps):
        for _ in range(steps):
            opt.zero_grad()
            (model(x)[:, 0] * scale).sum().backward()
            opt.step()
            scale.data -= 1e-6 * scale.grad
            model.layers[0].bias.data *= 0.5
        return sys.getallocatedblocks()

    gc.disable()
    try:
        before = blocks_after(300)
        assert blocks_after(1000) - before < 500
    finally:
        gc.enable()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
class TestCopies:
    def test_a_value_is_independent_and_keeps_its_graph(self, clone, run):
        x = Value([1.0, 2.0], label="x")
        x.data[0], x.grad[0] = 3, 1
        twin, y = clone((x, run(lambda: (x * x).sum())))
        y.backward()
        twin.data[1] = 0
        assert (twin.label, twin.tolist(), twin.grad.tolist()) == ("x", [3, 0], [7, 4])
        assert (x.tolist(), x.grad.tolist()) == ([3, 2], [1, 0])

    def test_a_model_and_its_optimizer_train_on_alone(self, clone, run):
        def step(model, opt):
            opt.zero_grad()
            (model(np.ones((1, 2))) ** 2).sum().backward()
            opt.step()

        tn.seed(0)
        model = nn.MLP(2, [3, 1], activation="tanh")
        opt = optim.Adam(model.parameters(), 0.1)
        run(lambda: step(model, opt))
        before, twins = [p.tolist() for p in model.parameters()], clone((model, opt))
        run(lambda: step(*twins))
        assert [p.tolist() for p in model.parameters()] == before
        run(lambda: step(model, opt))
        assert [p.tolist() for p in twins[0].parameters()] == [p.tolist() for p in model.parameters()] != before
