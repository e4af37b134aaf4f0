"""Ctrl-C, threads and fork."""

import gc
import itertools
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.compiler.twins import CALLS_TO_SETTLE, DECORATORS, assert_as_eager, assert_same, eager, plain
from tinygrad_nn import Value, nn, optim

MODES = {"eager": eager, **DECORATORS}


def at_moment(function, moment, handler):
    """Call it, with a signal at the `moment`th place where Python looks for one. Says whether there was such a place.

    Those places are the start of a Python function, the return from a C function, and a jump back in a loop.
    """
    countdown, offsets = [moment], {}

    def tick():
        countdown[0] -= 1
        if countdown[0] == -1:
            handler()

    def profile(frame, event, arg):
        if event == "c_return" and frame.f_code is not at_moment.__code__:
            tick()

    def trace(frame, event, arg):
        is_resumed_generator = event == "call" and frame.f_code.co_flags & 0x20  # or one that is being closed
        if not is_resumed_generator and (event == "call" or (event == "line" and frame.f_lasti < offsets[id(frame)])):
            tick()
        offsets[id(frame)] = frame.f_lasti
        return trace

    earlier = sys.gettrace(), sys.getprofile()
    try:
        gc.disable()  # Python itself swallows an interrupt that lands in the finalizer of some other test's garbage
        sys.setprofile(profile), sys.settrace(trace)
        function()
    finally:
        sys.settrace(earlier[0]), sys.setprofile(earlier[1])
        gc.enable()
    return countdown[0] < 0


def interrupted(function, moment):
    try:
        assert not at_moment(function, moment, lambda: signal.default_int_handler(2, None)), "Ctrl-C was swallowed"
    except KeyboardInterrupt:
        return True
    return False


class Descent:
    def __init__(self, decorator, start=1.0):
        self.w, self.b = nn.Parameter([start, 2.0], dtype=np.float64), nn.Parameter(0.5, dtype=np.float64)
        self.opt = optim.SGD([self.w, self.b], 0.01, momentum=0.5)
        self.step, self.reads_the_loss = decorator(self.plain_step), False

    def plain_step(self):
        self.opt.zero_grad()
        loss = ((self.w + self.b) ** 2).sum()
        if self.reads_the_loss:
            loss.item()
        loss.backward()
        self.opt.step()
        return loss

    def state(self):
        return plain([self.w, self.b, self.opt.state_dict()["state"]])


@pytest.mark.parametrize(
    ("mode", "calls", "deviates"),
    [
        ("eager", 1, False),
        ("jit", 1, False),
        ("jit", 2, False),
        ("jit", 3, False),
        ("jit", CALLS_TO_SETTLE, False),
        ("jit", CALLS_TO_SETTLE, True),
        ("trace_once", 0, False),
        ("trace_once", 1, False),
        ("trace_once", 2, False),
    ],
)
def test_ctrl_c_at_any_moment_leaves_a_whole_step_or_none(mode, calls, deviates):
    reference, states = Descent(eager), []
    for _ in range(calls + 3):
        states.append(reference.state())
        reference.step()
    for reads_the_loss in {False, deviates and mode == "jit"}:  # compile first
        warm = Descent(MODES[mode])
        warm.reads_the_loss = reads_the_loss
        for _ in range(3):
            warm.step()

    def attempt(moment):
        descent = Descent(MODES[mode])
        for _ in range(calls):
            descent.step()
        descent.reads_the_loss = deviates
        was_interrupted = interrupted(descent.step, moment)
        assert (Value(2.0) * 3).node.value == 6, f"ops are still put off after Ctrl-C at {moment}"
        done = calls + (descent.w.tolist() != states[calls][0]["value"].tolist())
        assert_same(descent.state(), states[done], path=f"after Ctrl-C at {moment}")
        descent.step()
        assert_same(descent.state(), states[done + 1], path=f"one step after Ctrl-C at {moment}")
        return was_interrupted

    for moment in itertools.count():
        with ThreadPoolExecutor(1) as pool:  # a failure must not leave this thread's mode broken for other tests
            if not pool.submit(attempt, moment).result():
                break
    assert moment > 5


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("mode", DECORATORS)
def test_threads_train_their_own_models_through_one_function(mode, frequent_switches):
    def scenario(decorator):
        step = decorator(Descent.plain_step)

        def train(start):
            descent = Descent(eager, start)
            return [step(descent).item() for _ in range(150)], descent.state()

        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(train, [1.0, -3.0, 7.0]))

    assert_as_eager(scenario, DECORATORS[mode])


@pytest.mark.parametrize("mode", DECORATORS)
def test_threads_share_one_model_for_prediction(mode, frequent_switches):
    def scenario(decorator):
        model = nn.MLP(8, [64, 3], activation="tanh", dtype=np.float64)
        predict = decorator(tn.no_grad(lambda x: model(x)))

        def serve(seed):
            random = np.random.default_rng(seed)
            return [predict(random.normal(size=(32, 8))) for _ in range(150)]

        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(serve, range(3)))

    assert_as_eager(scenario, DECORATORS[mode])


def test_another_thread_runs_eagerly_while_one_records():
    seen = []

    @tn.jit
    def f(x):
        other = threading.Thread(target=lambda: seen.append(((x * 2).sum().item(), (Value(1.0) + 1).item())))
        other.start(), other.join()
        return x.sum()

    assert [f(Value([i, 1.0], requires_grad=False)).item() for i in range(6)] == [1, 2, 3, 4, 5, 6]
    assert seen == [(2 * i + 2, 2) for i in range(6)]


@pytest.mark.parametrize("is_joined", [False, True])
def test_another_thread_can_read_what_a_settled_call_has_yet_to_compute(is_joined):
    def scenario(decorator):
        norm, seen, readers = nn.BatchNorm(2, dtype=np.float64), [], []

        @decorator
        def step(x):
            total = norm(x).sum().detach()
            for reader in readers:
                reader.start()
                reader.join(None if is_joined else 0.01)
            return total + 1

        for i in range(CALLS_TO_SETTLE + 1):
            if i == CALLS_TO_SETTLE:
                readers.append(threading.Thread(target=lambda: seen.append(norm.running_mean.tolist())))
            result = step(np.arange(6.0).reshape(3, 2) * i)
        readers.pop().join()
        return result, seen, norm.state_dict()

    assert_as_eager(scenario, tn.jit)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("mode", DECORATORS)
def test_a_forked_child_goes_on_by_itself(mode):
    descent, reference = Descent(DECORATORS[mode]), Descent(eager)
    for _ in range(CALLS_TO_SETTLE):
        descent.step(), reference.step()
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def go_on():
        descent.step()
        sender.send([descent.state(), DECORATORS[mode](lambda x: np.cos(x) * 7.5 + x)(Value(0.0)).item()])

    child = context.Process(target=go_on, daemon=True)
    child.start()
    assert receiver.poll(60)
    from_child = receiver.recv()
    child.join()
    assert_same(descent.state(), reference.state())
    descent.step(), reference.step()
    assert_same(from_child, [reference.state(), 7.5])
    assert_same(descent.state(), reference.state())


@pytest.mark.parametrize("mode", DECORATORS)
def test_each_thread_draws_its_own_dropout_masks(mode):
    def scenario(decorator):
        dropout = nn.Dropout(0.5)
        f = decorator(lambda x: dropout(x))

        def masks(seed):
            tn.seed(seed)
            return [f(np.ones(16)) for _ in range(CALLS_TO_SETTLE)]

        with ThreadPoolExecutor(1) as pool:
            return masks(1), pool.submit(masks, 2).result(), masks(3)

    assert_as_eager(scenario, DECORATORS[mode])
