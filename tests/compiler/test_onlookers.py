"""Other threads and signal handlers that read or write a model while it trains."""

import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.compiler.test_interruptions import MODES, Descent, at_moment
from tests.compiler.twins import CALLS_TO_SETTLE, assert_as_eager, assert_same, eager, plain
from tinygrad_nn import nn, optim
from tinygrad_nn.compiler.frontend import policy
from tinygrad_nn.engine.mode import thread


def training(decorator, width):
    tn.seed(0)
    model, random = nn.MLP(4, [width, width, 2], activation="tanh"), np.random.default_rng(0)
    model.clock, model.other_clock = nn.Parameter([0.0, 0.0]), nn.Parameter(0.0)
    opts = (
        optim.SGD([model.clock, *model.layers[0].parameters(), model.other_clock], 1.0),
        optim.Adam(model.layers[1].parameters()),
    )

    @decorator
    def step(x):
        model.zero_grad()
        (1e-3 * (model(x) ** 2).mean() - model.clock.sum() - model.other_clock).backward()
        for opt in opts:
            opt.step()

    return model, lambda: step(random.normal(size=(width, 4)).astype(np.float32))


@pytest.mark.parametrize("width", [4, 400])  # a wide step lets go of the GIL
@pytest.mark.parametrize("mode", MODES)
def test_a_thread_that_only_reads_changes_nothing_and_sees_whole_steps(mode, width):
    (reference, unwatched), (model, step) = training(MODES[mode], width), training(MODES[mode], width)
    is_done, steps, interval = threading.Event(), 300 if width == 4 else 30, sys.getswitchinterval()

    def watch():
        seen = set()
        while not is_done.is_set():
            [(parameter.data, parameter.grad) for parameter in model.parameters()]
            state = model.state_dict()
            seen.add((*state["clock"].tolist(), state["other_clock"].item()))
        return seen

    with ThreadPoolExecutor(1) as pool:
        try:
            sys.setswitchinterval(1e-4)
            watcher = pool.submit(watch)
            for _ in range(steps):
                step(), unwatched()
        finally:
            is_done.set()
            sys.setswitchinterval(interval)
    assert all(len(set(clocks)) == 1 for clocks in watcher.result())
    assert model.other_clock.item() == steps
    np.testing.assert_equal(model.state_dict(), reference.state_dict())


def test_the_parts_of_a_call_that_a_held_gradient_cuts_are_compiled_without_credit(monkeypatch):
    monkeypatch.setattr(policy, "FIRST_CREDIT", 0)
    model = nn.MLP(3, [13, 7, 1], activation="tanh")
    opt = optim.SGD(model.parameters(), 0.1, momentum=0.25)

    @tn.jit
    def step(x):
        loss = model(x).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()

    step(x := np.ones((11, 3), np.float32))
    assert model.layers[0].weight.grad.any()
    step(x)
    assert step.compiles > 1 and "ran in NumPy" not in step.explain()


@pytest.mark.parametrize(("mode", "calls"), [("eager", 1), ("jit", 1), ("jit", CALLS_TO_SETTLE), ("trace_once", 2)])
def test_a_signal_handler_sees_a_whole_step_at_any_moment(mode, calls):
    reference, states = Descent(eager), []
    for _ in range(calls + 2):
        states.append(reference.state())
        reference.step()
    for moment in itertools.count():
        descent, seen = Descent(MODES[mode]), []
        for _ in range(calls):
            descent.step()
        at_moment(descent.step, moment, lambda: seen.append(descent.state()))  # noqa: B023
        assert_same(descent.state(), states[calls + 1], path=f"after a handler at {moment}")
        if not seen:
            break
        done = calls + (seen[0][0]["value"].tolist() != pytest.approx(states[calls][0]["value"].tolist()))
        assert_same(seen[0], states[done], path=f"in a handler at {moment}")
    assert moment > 5


def test_a_signal_handler_can_read_weights_while_a_step_is_being_compiled():
    descent, seen, calls = Descent(tn.jit), [], itertools.count()
    descent.opt.param_groups[0]["nesterov"] = True  # a structure that no other test has compiled
    sys.setprofile(lambda *event: next(calls) % 2000 or seen.append(descent.state()))
    try:
        descent.step()
    finally:
        sys.setprofile(None)
    assert descent.step.compiles == 1 and len(seen) > 5
    for state in seen:
        assert_same(state, descent.state() if state[0]["value"][0] != 1 else seen[0])


def halve_in_place(w):
    w.grad[0] *= 0.5


def halve(w):
    w.grad *= 0.5


WORK = {
    "read the gradient": lambda w, loss: w.grad.copy(),
    "read the loss": lambda w, loss: loss.item(),
    "read the weights": lambda w, loss: w.tolist(),
    "compute": lambda w, loss: (w * loss).detach(),
    "edit the gradient": lambda w, loss: halve_in_place(w),
    "scale the gradient": lambda w, loss: halve(w),
    "clear the gradient": lambda w, loss: w.zero_grad(),
    "another pass": lambda w, loss: (w**3).sum().backward(),
    "another jitted pass": lambda w, loss: tn.jit(lambda: (w**3).sum().backward())(),
    "clip": lambda w, loss: optim.clip_grad_norm([w], 0.5),
    "edit the weights": lambda w, loss: w.data.fill(0.5),
    "set the weights": lambda w, loss: setattr(w, "data", w.data * 0.5),
}


@pytest.mark.parametrize("name", WORK)
@pytest.mark.parametrize("when", ["forward", "backward", "step"])
def test_a_worker_that_the_step_waits_for_acts_as_it_does_eagerly(name, when):
    def scenario(decorator):
        w, seen = nn.Parameter([1.0, 2.0], dtype=np.float64), []
        opt = optim.SGD([w], 0.1, momentum=0.5)

        @decorator
        def step():
            opt.zero_grad()
            loss = (w * w).sum()
            for stage, action in [("forward", tuple), ("backward", loss.backward), ("step", opt.step)]:
                action()
                if stage == when:
                    seen.append(plain(pool.submit(WORK[name], w, loss).result()))

        with ThreadPoolExecutor(1) as pool:
            for _ in range(3):
                step()
                seen.append(plain([w, w.node.grad, opt.state_dict()["state"]]))
        return seen

    assert_as_eager(scenario, tn.jit)


@pytest.mark.parametrize("work", [lambda w: (w * w).sum().backward(), halve])
def test_a_trace_notices_a_worker_that_changes_its_gradients(work):
    def scenario(decorator):
        w = nn.Parameter([1.0, 2.0], dtype=np.float64)
        opt = optim.SGD([w], 0.1)

        @decorator
        def step():
            w.sum().backward()
            pool.submit(work, w).result()
            opt.step()

        with ThreadPoolExecutor(1) as pool:
            return [step() for _ in range(4)], w

    assert_as_eager(scenario, MODES["trace_once"])


@pytest.mark.parametrize(("mode", "calls"), [("eager", 20), ("jit", 1), ("trace_once", 0)])
def test_a_real_signal_during_a_trace_changes_nothing(mode, calls):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread can handle signals")

    def train(moment):
        tn.seed(0)
        model = nn.Sequential(nn.Layer(2, 2), nn.BatchNorm(2))
        opt, x = optim.SGD(model.parameters(), 0.1, momentum=0.5), np.array([[1, 2], [4, 3]], np.float32)
        step = MODES[mode](lambda x: (opt.zero_grad(), nn.mse(model(x), x).backward(), opt.step()))
        signal.signal(signal.SIGINT, lambda *_: (model.state_dict(), opt.state_dict(), model[1].running_mean.data))
        for _ in range(calls):
            step(x)
        at_moment(lambda: step(x), moment, lambda: signal.raise_signal(signal.SIGINT))
        step(x)
        return model.state_dict()

    earlier = signal.getsignal(signal.SIGINT)
    try:
        expected = train(-5)
        for moment in range(0, 2500, 61):
            assert_same(train(moment), expected, 1e-5, f"after a signal at {moment}")
    finally:
        signal.signal(signal.SIGINT, earlier)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_a_thread_that_was_stepping():
    w, is_holding, may_go_on = nn.Parameter(np.ones(2)), threading.Event(), threading.Event()

    @tn.jit
    def step():
        w.sum().backward()
        with thread.mode.lock:  # as while it runs its tape
            is_holding.set()
            may_go_on.wait()

    (trainer := threading.Thread(target=step)).start()
    is_holding.wait()
    if not (child := os.fork()):
        signal.alarm(20)
        try:
            (nn.Parameter(1.0) * 2).backward()
            os._exit(0)
        finally:
            os._exit(1)
    may_go_on.set()
    trainer.join()
    assert os.waitpid(child, 0)[1] == 0
