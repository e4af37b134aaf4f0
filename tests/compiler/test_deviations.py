"""A step that repeats often enough to skip the library's Python does something else, at every point of the call."""

import contextlib
import copy
import pickle

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.compiler.twins import CALLS_TO_SETTLE, DECORATORS, assert_as_eager, plain, state_of
from tinygrad_nn import Value, nn, optim
from tinygrad_nn.compiler.frontend.policy import Budget

POINTS = ["start", "cleared", "hidden", "loss", "backward", "clipped", "stepped"]


class Mishap(Exception):
    pass


class Training:
    """A training step that calls `deviation(self)` at `point`, with its latest intermediate in `self.latest`."""

    def __init__(self, decorator, style):
        f8 = np.float64
        extras = [nn.BatchNorm(4, dtype=f8), nn.Dropout(0.25)] if style == "stateful" else []
        self.body = nn.Sequential(nn.Layer(3, 4, activation="tanh", dtype=f8), *extras)
        self.head = nn.Layer(4, 2, dtype=f8)
        self.model = nn.Module()
        self.model.parts, self.model.scale = [self.body, self.head], nn.Parameter(1.5, dtype=f8)
        self.w, self.b, self.scale = self.head.weight, self.head.bias, self.model.scale
        self.parameters = self.model.parameters()
        self.opt = optim.Adam(self.parameters, 0.05, eps=1e-3) if extras else optim.SGD(self.parameters, 0.1)
        self.clears_last = style == "clears last"
        self.point = self.deviation = None
        self.random, self.seen, self.held, self.factor = np.random.default_rng(0), [], [], 1.0
        self.step = decorator(self._step)

    def _step(self, x, y):
        if self.point:
            self.x, self.y = x, y
        self.at("start", self.w)
        if not self.clears_last:
            self.opt.zero_grad()
        self.at("cleared", self.w)
        hidden = self.body(x)
        self.at("hidden", hidden)
        loss = nn.cross_entropy(self.head(hidden) * self.scale, y) * self.factor
        self.at("loss", loss)
        loss.backward()
        self.at("backward", hidden)
        norm = optim.clip_grad_norm(self.parameters, 0.5)
        self.at("clipped", norm)
        self.opt.step()
        if self.clears_last:
            self.opt.zero_grad()
        self.at("stepped", loss)
        return loss

    def at(self, point, latest):
        if point == self.point:
            self.latest = latest
            try:
                self.seen.append(self.deviation(self))
            finally:
                del self.latest

    def batch(self, size=5):
        return self.random.normal(size=(size, 3)), self.random.integers(2, size=size)

    def run(self, calls):
        for _ in range(calls):
            with contextlib.suppress(Mishap):
                self.seen.append(self.step(*self.batch()))

    def note_state(self):
        self.seen.append(state_of(self.model, self.opt))


def fail(t):
    raise Mishap


def catch_a_shape_error(t):
    with pytest.raises(ValueError):
        t.w + np.ones(7)


def catch_a_bad_label(t):
    with pytest.raises((IndexError, ValueError)):
        nn.cross_entropy(t.w, np.array([0, 9]))


def edit_data(t):
    t.w.data[0] *= 0.5


def edit_gradient(t):
    t.w.grad[0] += 0.25


def lend_data(t):
    t.held.append(t.w.data)
    return t.held[-1]


def lend_gradient(t):
    t.held.append(t.w.grad)
    return t.held[-1]


@tn.no_grad
def update_in_place(t):
    t.w *= 0.9
    t.scale -= 0.1


@tn.no_grad
def write_through_a_view(t):
    t.w.T[0] = 0.5


def refill_the_batch(t):
    t.x[...] = 0.5
    t.y[...] = 1


def load_optimizer(t):
    state = t.opt.state_dict()
    state["state"] = {i: {name: array * 2 for name, array in own.items()} for i, own in state["state"].items()}
    t.opt.load_state_dict(state)


def switch_momentum_on(t):
    if isinstance(t.opt, optim.SGD):
        t.opt.param_groups[0]["momentum"] = 0.9


def second_optimizer(t):
    optim.SGD([t.b], 0.5).step()


def label(t):
    t.latest.label = "latest"
    return t.latest.label


DEVIATIONS = {
    **{
        f.__name__.replace("_", " "): f
        for f in [fail, catch_a_shape_error, catch_a_bad_label, edit_data, edit_gradient, lend_data, lend_gradient]
        + [update_in_place, write_through_a_view, refill_the_batch, load_optimizer, switch_momentum_on]
        + [second_optimizer, label]
    },
    "read a number": lambda t: t.latest.tolist(),
    "read a scalar parameter": lambda t: t.scale.item(),
    "read a gradient": lambda t: t.w.grad.copy(),
    "read an intermediate's gradient": lambda t: np.array(t.latest.grad),
    "read the state": lambda t: state_of(t.model, t.opt),
    "branch": lambda t: bool(t.latest.sum() > 0.5),
    "mask": lambda t: t.w[t.w > 0],
    "keep an intermediate": lambda t: t.latest.detach(),
    "keep the intermediate itself": lambda t: copy.copy(t.latest),
    "keep a parameter's numbers": lambda t: (t.w.detach(), t.scale * 1),
    "keep a parameter's node": lambda t: Value.of(t.w.node),
    "keep a view": lambda t: t.w[0],
    "keep a frozen view": lambda t: t.w.detach()[:1],
    "drop a result": lambda t: (t.latest * 2).shape,
    "copy the model": lambda t: copy.deepcopy(t.model).parameters(),
    "pickle": lambda t: pickle.loads(pickle.dumps(t.latest)),
    "extra backward": lambda t: (t.w * t.w).sum().backward(),
    "extra step": lambda t: t.opt.step(),
    "extra clearing": lambda t: t.w.zero_grad(),
    "extra clipping": lambda t: optim.clip_grad_norm([t.w], 0.01),
    "set a gradient": lambda t: setattr(t.b, "grad", [1.0, -1.0]),
    "set data": lambda t: setattr(t.w, "data", np.ones((2, 4))),
    "set data from a Value": lambda t: setattr(t.w, "data", t.w * 0.5),
    "set a scalar": lambda t: setattr(t.scale, "data", 0.5),
    "set the rate": lambda t: setattr(t.opt, "lr", 0.01),
    "set a setting": lambda t: t.opt.param_groups[0].__setitem__("weight_decay", 0.1),
    "change a number": lambda t: setattr(t, "factor", 2),
    "make a number a Value": lambda t: setattr(t, "factor", Value(0.5)),
    "use a parameter twice": lambda t: setattr(t, "factor", t.scale),
    "freeze": lambda t: setattr(t.w, "requires_grad", False),
    "eval": lambda t: t.model.eval().training,
    "reseed": lambda t: tn.seed(5),
    "load weights": lambda t: t.head.load_state_dict({"weight": np.ones((2, 4)), "bias": np.zeros(2)}),
    "swap a layer": lambda t: setattr(t, "head", nn.Layer(4, 2, dtype=np.float64)),
    "tn.grad": lambda t: tn.grad(lambda b: (b * b * t.scale.detach()).sum())(t.b.detach()),
    "tn.vmap": lambda t: tn.vmap(lambda row: row @ row)(t.w),
    "another jitted function": lambda t: tn.jit(lambda: t.w.sum())(),
}
STYLES = ["plain", "stateful", "clears last"]


@pytest.fixture
def compile_only_the_usual_step(monkeypatch):
    """Compiling hundreds of deviating calls would take minutes, so their programs run on NumPy."""
    should_compile = Budget.should_compile

    def deviate(training, point, deviation, calls):
        training.point, training.deviation = point, deviation
        monkeypatch.setattr(Budget, "should_compile", lambda *args: False)
        try:
            training.run(calls)
            training.point = None
            training.note_state()
            training.run(2)
        finally:
            monkeypatch.setattr(Budget, "should_compile", should_compile)

    return deviate


@pytest.mark.parametrize("name", DEVIATIONS)
@pytest.mark.parametrize("style", STYLES)
def test_a_deviation_inside_the_call_gives_the_eager_result(name, style, compile_only_the_usual_step):
    for point in POINTS:

        def scenario(decorator, point=point):
            t = Training(decorator, style)
            t.run(CALLS_TO_SETTLE)
            assert decorator is not tn.jit or t.step.native_kernels > 0
            compile_only_the_usual_step(t, point, DEVIATIONS[name], calls=1)
            t.note_state()
            return {point: t.seen}

        assert_as_eager(scenario, tn.jit)


HABITS = ["read a number", "read a gradient", "keep an intermediate", "keep a view", "drop a result", "set the rate"]
HABITS += ["set data from a Value", "update in place", "extra clearing", "reseed", "fail", "keep a parameter's node"]


@pytest.mark.parametrize("name", HABITS)
@pytest.mark.parametrize("point", ["hidden", "stepped"])
def test_a_habit_that_is_kept_up_and_then_dropped_gives_the_eager_result(name, point):
    def scenario(decorator):
        t = Training(decorator, "plain")
        t.point, t.deviation = point, DEVIATIONS[name]
        t.run(CALLS_TO_SETTLE)
        t.note_state()
        t.point = None
        t.run(2)
        t.note_state()
        return t.seen

    assert_as_eager(scenario, tn.jit)


# These change what the step's Python does, which `trace_once` has been promised will not happen.
AGAINST_THE_PROMISE = {"change a number", "make a number a Value", "use a parameter twice", "swap a layer"}


@pytest.mark.parametrize("mode", DECORATORS)
@pytest.mark.parametrize("style", STYLES)
def test_a_deviation_between_calls_gives_the_eager_result(mode, style, compile_only_the_usual_step):
    for name in sorted(DEVIATIONS.keys() - {"fail", "refill the batch"}):
        if mode == "trace_once" and name in AGAINST_THE_PROMISE:
            continue

        def scenario(decorator, name=name):
            t = Training(decorator, style)
            t.run(CALLS_TO_SETTLE)
            t.latest = t.seen[-1]
            t.seen.append(DEVIATIONS[name](t))
            compile_only_the_usual_step(t, None, None, calls=1)
            t.note_state()
            return {name: t.seen}

        assert_as_eager(scenario, DECORATORS[mode])


BATCHES = {
    "smaller": lambda x, y: (x[:3], y[:3]),
    "float32": lambda x, y: (x.astype(np.float32), y.astype(np.uint8)),
    "lists": lambda x, y: (x.tolist(), y.tolist()),
    "Fortran order": lambda x, y: (np.asfortranarray(x), y[::-1]),
    "strided": lambda x, y: (np.repeat(x, 2, axis=1)[:, ::2], np.repeat(y, 2)[::2]),
    "broadcast": lambda x, y: (np.broadcast_to(x[0], x.shape), y),
    "byte-swapped": lambda x, y: (x.astype(">f8"), y.astype(">i8")),
    "Values": lambda x, y: (Value(x, requires_grad=False), Value(y, requires_grad=False)),
    "slices of Values": lambda x, y: (Value(np.vstack([x, x]), requires_grad=False)[2:7], y),
    "a leaf": lambda x, y: (Value(x), y),
    "an intermediate": lambda x, y: (Value(x) * 2, y),
    "NaN": lambda x, y: (x * np.nan, y),
}


@pytest.mark.parametrize("name", BATCHES)
@pytest.mark.parametrize("mode", DECORATORS)
def test_another_kind_of_batch_gives_the_eager_result(name, mode):
    def scenario(decorator):
        t = Training(decorator, "plain")
        t.run(CALLS_TO_SETTLE)
        for _ in range(CALLS_TO_SETTLE):
            x, y = BATCHES[name](*t.batch())
            t.seen += [t.step(x, y), x.grad if isinstance(x, Value) else None]
        t.run(2)
        t.note_state()
        return t.seen

    assert_as_eager(scenario, DECORATORS[mode])


@pytest.mark.parametrize("calls", [0, 1, CALLS_TO_SETTLE])
@pytest.mark.parametrize("mode", DECORATORS)
def test_a_bad_label_raises_and_steps_nothing(calls, mode):
    def scenario(decorator):
        t = Training(decorator, "plain")
        t.run(calls)
        for bad in (2, -1):
            x, y = t.batch()
            with pytest.raises((IndexError, ValueError), match="label"):
                t.step(x, np.where(np.arange(5) == 3, bad, y))
            t.note_state()
        t.run(2)
        t.note_state()
        return t.seen

    assert_as_eager(scenario, DECORATORS[mode])


def test_a_gradient_lent_before_the_call_is_let_go_by_backward():
    def scenario(decorator):
        w, lent = nn.Parameter([1.0, 2.0], dtype=np.float64), []
        opt = optim.SGD([w], 0.1)

        @decorator
        def step():
            (w * w).sum().backward()
            for array in lent:
                array[...] = 100
            opt.step()
            opt.zero_grad()

        for _ in range(CALLS_TO_SETTLE):
            step()
        lent.append(w.grad)
        step()
        return plain(w)

    assert_as_eager(scenario, tn.jit)
