"""A repeated call skips the library's Python, and yet notices every change that the Python would have."""

import sys
from unittest import mock

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.compiler.twins import CALLS_TO_SETTLE, DECORATORS, assert_as_eager, state_of
from tinygrad_nn import Value, nn, optim
from tinygrad_nn.compiler import pure

F8 = {"dtype": np.float64}
LONG_WAY = {"forward", "evaluate"}  # of a layer, and of a loss


def long_ways(call):
    """The functions, of those that a settled call should skip, that `call` runs."""
    names = set()
    sys.setprofile(lambda frame, event, _: event == "call" and names.add(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names & LONG_WAY


class Training:
    def __init__(self, decorator, model, loss=nn.mse, targets=None, inputs=None):
        self.model, self.loss, self.random = model, loss, np.random.default_rng(0)
        self.opt, self.seen = optim.SGD(model.parameters(), 0.05, momentum=0.5), []
        self.targets = targets or (lambda random, n: random.normal(size=(n, 2)))
        self.inputs = inputs or (lambda random, n: random.normal(size=(n, 3)))
        self.step = decorator(self._step)

    def _step(self, x, y):
        self.opt.zero_grad()
        loss = self.loss(self.model(x), y)
        loss.backward()
        self.opt.step()
        return loss

    def batch(self, size=5):
        return self.inputs(self.random, size), self.targets(self.random, size)

    def run(self, calls=CALLS_TO_SETTLE, size=5):
        for _ in range(calls):
            self.seen.append(self.step(*self.batch(size)))

    def is_quick(self, size=5):
        batch = self.batch(size)
        return long_ways(lambda: self.seen.append(self.step(*batch))) == set()

    def outcome(self):
        return self.seen, state_of(self.model, self.opt)


def mlp(output=None, width=2):
    return nn.MLP(3, [4, width], activation="tanh", output=output, **F8)


def bits(random, n):
    return random.integers(2, size=(n, 2)).astype(float)


def positive(random, n):
    return random.uniform(1, 2, (n, 2))


def labels(random, n):
    return random.integers(2, size=n)


LOSSES = {  # the loss, the model's output, good targets, and a bad one
    "mse": (nn.mse, None, None, None),
    "mse of a column": (nn.mse, "column", lambda random, n: random.normal(size=n), None),
    "rmse": (nn.rmse, None, None, None),
    "mae, summed": (lambda p, y: nn.mae(p, y, "sum"), None, None, None),
    "huber with a delta": (lambda p, y: nn.huber(p, y, delta=0.5), None, None, None),
    "weighted": (lambda p, y: nn.mse(p, y, sample_weight=y[:, 0].copy()), None, positive, -1),
    "msle": (nn.msle, "softplus", positive, -1),
    "rmsle": (nn.rmsle, "softplus", positive, -2),
    "mspe": (nn.mspe, None, positive, 0),
    "hinge": (nn.hinge, None, bits, 0.5),
    "labels": (nn.cross_entropy, None, labels, 2),
    "labels in a column": (nn.cross_entropy, None, lambda random, n: labels(random, n)[:, None], -1),
    "soft labels": (nn.cross_entropy, None, bits, 1.5),
    "softmax": (nn.categorical_cross_entropy, "softmax", labels, 2),
    "sigmoid": (nn.binary_cross_entropy, "sigmoid", bits, 2),
    "logits": (nn.binary_cross_entropy_with_logits, None, bits, -1),
}


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_is_skipped_and_still_refuses_a_bad_target_at_its_line(name):
    loss, output, targets, bad = LOSSES[name]

    def scenario(decorator):
        def logged(prediction, y):
            result = loss(prediction, y)
            t.seen.append("past the loss")
            return result

        t = Training(decorator, mlp(width=1) if output == "column" else mlp(output), logged, targets)
        t.run()
        assert t.is_quick() == (decorator is tn.jit)
        if bad is not None:
            x, y = t.batch()
            y[3] = bad
            with pytest.raises((ValueError, IndexError)):
                t.step(x, y)
        t.run(1)
        return t.outcome()

    assert_as_eager(scenario, tn.jit)


def stack(*layers):
    return nn.Sequential(nn.Layer(3, 4, **F8), *layers, nn.Layer(4, 2, **F8))


MODELS = {
    "activations": (lambda: stack("gelu", nn.sigmoid, nn.Layer(4, 4, "softmax", bias=False, **F8)), None),
    "dropout twice": (lambda: stack(nn.Dropout(0.25), nn.LayerNorm(4, **F8), nn.Dropout(0.5)), None),
    "batch norm": (lambda: stack(nn.BatchNorm(4, **F8), nn.relu), None),
    "nested": (lambda: stack(nn.Sequential(nn.MLP(4, [4, 4], **F8))), None),
    "convolution": (
        lambda: nn.Sequential(nn.Conv2d(1, 2, 2, **F8), "relu", nn.MaxPool2d(2), nn.Flatten(), nn.Layer(2, 2, **F8)),
        lambda random, n: random.normal(size=(n, 1, 3, 3)),
    ),
    "embedding": (lambda: nn.Sequential(nn.Embedding(2, 3, **F8), mlp()), labels),
    "flattened first": (lambda: nn.Sequential(nn.Flatten(), nn.BatchNorm(3, **F8), mlp()), None),
    "wrapped data": (mlp, lambda random, n: Value(random.normal(size=(n, 3)), requires_grad=False)),
    "sliced data": (mlp, lambda random, n: Value(random.normal(size=(n + 2, 3)), requires_grad=False)[1:-1]),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("mode", DECORATORS)
def test_each_module_is_skipped_in_training_and_in_evaluation(name, mode):
    def scenario(decorator):
        t = Training(decorator, MODELS[name][0](), inputs=MODELS[name][1])
        for is_training in (True, False):
            t.model.train(is_training)
            t.run(2 * CALLS_TO_SETTLE)
            assert t.is_quick() == (decorator is DECORATORS[mode])
        return t.outcome(), nn.random.get_state()

    assert_as_eager(scenario, DECORATORS[mode])


def test_the_single_ops_of_a_users_module_and_clipping_follow_each_change():
    class Own(nn.Module):
        def __init__(self):
            self.w, self.gain = nn.Parameter(np.linspace(-1, 1, 6).reshape(3, 2)), 0.5

        def forward(self, x):
            return np.tanh(x @ self.w) * self.gain

    def scenario(decorator):
        t, limit = Training(decorator, Own()), [0.25]
        step = t.opt.step
        t.opt.step = lambda: (t.seen.append(optim.clip_grad_norm([t.model.w], limit[0])), step())
        for t.model.gain, limit[0] in [(0.5, 0.25), (2.0, 0.25), (2, 0.125), (np.float32(3), Value(0.5)), (0.5, 1)]:
            t.run()
        return t.outcome()

    assert_as_eager(scenario, tn.jit)


def test_a_batch_that_threads_copy_may_be_refilled_inside_the_call():
    def scenario(decorator):
        def loss(prediction, y):
            t.latest.fill(0)
            return nn.mse(prediction, y)

        def inputs(random, n):
            t.latest = random.normal(size=(n, 601))[:, :: 1 if len(t.seen) < 12 else -1]
            return t.latest

        t = Training(decorator, nn.MLP(601, [24, 2], **F8), loss, inputs=inputs)
        t.opt.lr = 1e-3
        t.run(14, size=333)
        return t.outcome()

    assert_as_eager(scenario, tn.jit)


def test_an_embedding_still_refuses_a_bad_index():
    t = Training(tn.jit, MODELS["embedding"][0](), inputs=labels)
    t.run()
    with pytest.raises(IndexError, match="has rows 0 to 1"):
        t.step(np.array([0, 1, -1, 0, 0]), t.batch()[1])


def swap_weights(model):
    first, second = model.layers[1], model.layers[2]
    first.weight, second.weight = second.weight, first.weight


EDITS = {
    "activation": lambda model: setattr(model[0], "activation", "relu"),
    "activation function": lambda model: setattr(model[0], "activation", np.sin),
    "no bias": lambda model: setattr(model[0], "bias", None),
    "behind its back": lambda model: vars(model[0]).update(bias=None),
    "swapped weights": swap_weights,
    "swapped layers": lambda model: model.layers.insert(1, model.layers.pop(2)),
    "appended": lambda model: model.append("tanh"),
    "removed": lambda model: model.layers.pop(1),
    "own forward": lambda model: setattr(model[1], "forward", lambda x: 2 * x),
    "rate": lambda model: setattr(model[3], "p", 0.75),
    "eval": lambda model: model[3].eval(),
    "frozen": lambda model: model[1].requires_grad_(False),
    "data": lambda model: setattr(model[1].weight, "data", np.eye(4)),
    "written data": lambda model: model[1].weight.data.fill(0.5),
}


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.parametrize("when", ["between calls", "before the model", "after the model"])
def test_an_edit_of_the_model_counts_at_once(name, when):
    def scenario(decorator):
        model, edits = stack(nn.Layer(4, 4, **F8), nn.Layer(4, 4, **F8), nn.Dropout(0.25)), {}
        t = Training(decorator, model)

        def edited(x):
            edits.pop("before the model", id)(model)
            y = model(x)
            edits.pop("after the model", id)(model)
            return y

        t.model = edited
        t.run()
        edits[when] = EDITS[name]
        edits.pop("between calls", id)(model)
        t.run(2)
        return t.seen, state_of(model, t.opt)

    assert_as_eager(scenario, tn.jit)


@pytest.mark.parametrize("name", ["rate", "rate as a Value", "function in a tuple"])
def test_a_part_of_the_model_that_changes_within_itself_counts_at_once(name):
    def scenario(decorator):
        model, number = stack(nn.Dropout(0.25)), np.array(0.25)
        if name == "rate":
            model[1].p = number
        elif name == "rate as a Value":
            model[1].p = number = Value(number, requires_grad=False)
        else:
            model.layers = (*model.layers, lambda x: x * float(number))
        t = Training(decorator, model)
        t.run(2 * CALLS_TO_SETTLE)
        number[...] = 0.5
        t.run(1)
        return t.outcome()

    assert_as_eager(scenario, tn.jit)


def test_an_edit_of_a_layer_counts_in_a_replay():
    def scenario(decorator):
        t = Training(decorator, mlp())
        t.run()
        t.model.layers[0].bias = None
        t.run(1)
        return t.seen

    assert_as_eager(scenario, DECORATORS["trace_once"])


@pytest.mark.parametrize("dtype", [object, ">f8"])
@pytest.mark.parametrize("mode", DECORATORS)
def test_a_batch_that_has_to_be_converted_is_converted_on_every_call(mode, dtype):
    def scenario(decorator):
        model = nn.Sequential(nn.Flatten(), mlp())
        t = Training(decorator, model, inputs=lambda random, n: random.normal(size=(n, 3)).astype(dtype))
        t.run(2 * CALLS_TO_SETTLE)
        return t.outcome()

    assert_as_eager(scenario, DECORATORS[mode])


def test_a_replay_notices_the_shape_of_a_value_that_no_op_reads():
    w = Value(2.0)
    scaled = tn.jit(lambda x: w.detach() * len(x), trace_once=True)
    lengths = [3] * CALLS_TO_SETTLE + [4]
    assert [scaled(Value(np.ones(n), requires_grad=False)).item() for n in lengths] == [2 * n for n in lengths]


def test_an_array_that_a_replay_gave_may_be_reshaped_in_place():
    double = tn.jit(lambda x: 2 * x, trace_once=True)
    for _ in range(CALLS_TO_SETTLE):
        result = double(np.ones((3, 4)))
        assert result.shape == (3, 4) and result.flags.writeable
        result.resize(12)
        result.flags.writeable = False
        del result


@pytest.mark.parametrize("logs_always", [True, False])
def test_a_graph_outlives_a_step_and_a_forced_run_while_the_call_goes_on(logs_always):
    def scenario(decorator):
        model, log = mlp(), []
        opt = optim.SGD(model.parameters(), 0.1)

        @decorator
        def step(goes_on, x):
            opt.zero_grad()
            loss = (model(x) ** 2).sum()
            loss.backward()
            opt.step()
            if goes_on or logs_always:
                log.append(loss.item())
            if goes_on:
                loss.backward()
            return loss

        for call in range(2 * CALLS_TO_SETTLE):
            step(call == 2 * CALLS_TO_SETTLE - 1, np.full((2, 3), call / 10))
        return log, state_of(model, opt)

    assert_as_eager(scenario, tn.jit)


def test_a_patched_class_counts_at_once():
    def scenario(decorator):
        t, forward = Training(decorator, mlp()), nn.Layer.forward
        t.run()
        with mock.patch.object(nn.Layer, "forward", lambda self, x: forward(self, x) / len(t.seen)):
            t.run()
        t.run(1)
        return t.outcome()

    assert_as_eager(scenario, tn.jit)


def test_the_users_code_inside_our_modules_runs_on_every_call():
    calls = []

    class Counted(nn.Layer):
        def forward(self, x):
            return calls.append("subclass") or super().forward(x)

    counted = tn.no_grad(lambda x: calls.append("function") or x)
    model = stack(Counted(4, 4, **F8), nn.Layer(4, 4, lambda x: calls.append("activation") or x, **F8), counted)
    Training(tn.jit, model).run(20)
    assert calls == ["subclass", "activation", "function"] * 20


def test_a_setting_of_a_loss_that_changes_counts_at_once():
    def scenario(decorator):
        settings = {"delta": 0.5}
        t = Training(decorator, mlp(), lambda p, y: nn.huber(p, y, **settings))
        for change in [{}, {"delta": 0.25}, {"reduction": "sum"}]:
            settings |= change
            t.run()
        return t.outcome()

    assert_as_eager(scenario, tn.jit)


@pytest.mark.parametrize("mode", DECORATORS)
def test_a_schedule_a_last_smaller_batch_and_validation_leave_the_step_quick(mode):
    def scenario(decorator):
        t = Training(decorator, mlp())
        predict = decorator(tn.no_grad(lambda x: t.model(x)))
        for epoch in range(2 * CALLS_TO_SETTLE):
            t.opt.lr *= 0.9
            are_quick = [t.is_quick(size) for size in (5, 5, 5, 3)]
            t.seen.append(predict(np.full((4, 3), epoch)))
        assert are_quick == [decorator is DECORATORS[mode]] * 4
        return t.outcome()

    assert_as_eager(scenario, DECORATORS[mode])


@pytest.mark.parametrize("mode", DECORATORS)
def test_gradients_accumulate_quickly(mode):
    def scenario(decorator):
        t = Training(decorator, mlp())
        accumulate = decorator(lambda x, y: nn.mse(t.model(x), y).backward())
        for _ in range(2 * CALLS_TO_SETTLE):
            accumulate(*t.batch())
        batch = t.batch()
        assert (long_ways(lambda: accumulate(*batch)) == set()) == (decorator is DECORATORS[mode])
        t.model.layers[0].weight.grad[0] = 0
        accumulate(*batch)
        return t.outcome()

    assert_as_eager(scenario, DECORATORS[mode])


def test_results_keep_their_graphs_and_draw_as_eager_ones_do():
    def scenario(decorator):
        model = mlp()
        predict = decorator(lambda x: model(x).sum())
        results = [predict(np.full((2, 3), i / 10)) for i in range(CALLS_TO_SETTLE + 2)]
        model.layers[0].weight.data = np.ones((4, 3))
        (results[-1] * results[-2]).backward()
        return results, [p.grad for p in model.parameters()]

    assert_as_eager(scenario, tn.jit)
    model = mlp()
    predict = tn.jit(lambda x: model(x).sum())
    sources = {tn.draw(predict(np.ones((2, 3)))).source for _ in range(CALLS_TO_SETTLE + 2)}
    assert len(sources) == 1


def test_a_graph_names_the_modules_of_its_own_call():
    predict = tn.jit(lambda model, x: model(x))
    for _ in range(CALLS_TO_SETTLE):
        (_, outer), inner = predict(model := mlp(), np.ones((2, 3))).node.scope
        assert outer is model and inner is model.layers[-1]


def test_the_graph_can_be_read_in_the_middle_of_a_call():
    model, looks = mlp(), []

    @tn.jit
    def total(x):
        y = model(x)
        for look in looks:
            look(y.node)
        return y.sum().detach()

    expected = [total(np.ones((2, 3))).item() for _ in range(CALLS_TO_SETTLE)][-1]
    seen = []
    looks.append(lambda node: seen.append(node.inputs[0].inputs[1] is model.layers[0].weight.node))
    assert total(np.ones((2, 3))).item() == expected and seen == [True]


@pytest.mark.parametrize("mode", DECORATORS)
def test_gradients_that_a_step_left_are_not_overwritten_by_the_next(mode):
    t = Training(DECORATORS[mode], mlp())
    t.run()
    weight = t.model.layers[0].weight
    kept = [weight.node.gradient(), weight.grad, weight.node.computed()]
    copies = [array.copy() for array in kept]
    t.run()
    assert all(map(np.array_equal, kept, copies))


def test_a_recurrent_layer_that_takes_its_batch_first_is_skipped():
    model = nn.LSTM(2, 3, batch_first=True, **F8)
    run, x = tn.jit(lambda x: model(x)[0]), np.arange(40.0).reshape(4, 5, 2) / 40
    for _ in range(CALLS_TO_SETTLE):
        run(x)
    assert long_ways(lambda: run(x)) == set()
    np.testing.assert_allclose(run(-x).data, model(-x)[0].data)


def test_a_window_that_looks_like_its_transpose_is_not_taken_for_it():
    gain = Value(2.0)
    run = tn.jit(pure(lambda x: gain * x.T))
    for _ in range(CALLS_TO_SETTLE):
        run(np.lib.stride_tricks.sliding_window_view(np.arange(5.0), 3))
    x = np.arange(9.0).reshape(3, 3)
    np.testing.assert_array_equal(run(x).data, 2 * x.T)
