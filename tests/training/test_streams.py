"""`fit` with several inputs, batches of the user's, a schedule for each batch, and accumulated gradients."""

import itertools
import tracemalloc
from functools import partial

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import datasets, nn, optim
from tinygrad_nn.training import DivergenceError, predict

X, y = datasets.moons(50, seed=0)
A, B = X[:, :1], X[:, 1:]
BATCHES = [(X[i : i + 16], y[i : i + 16]) for i in range(0, 50, 16)]  # the last has two rows


class Unpacked(nn.Module):
    def __init__(self):
        self.layer = nn.Layer(2, 2)

    def forward(self, a, b):
        return self.layer(np.hstack([a, b]))


class Packed(Unpacked):
    def forward(self, inputs):
        return super().forward(inputs["a"], inputs["b"])


def trained(build, *data, **options):
    tn.seed(0)
    model = build()
    options = {"loss": nn.cross_entropy, "epochs": 2, "shuffle": False, "progress": False, **options}
    history = tn.fit(model, *data, optimizer=optim.SGD(model.parameters(), 0.5, 0.5), **options)
    return model, history


def assert_same(one, other):
    for first, second in zip(one[0].parameters(), other[0].parameters(), strict=True):
        np.testing.assert_allclose(first.data, second.data, rtol=1e-4, atol=1e-6)
    assert one[1].keys() == other[1].keys()
    np.testing.assert_allclose(list(one[1].values()), list(other[1].values()), rtol=1e-4)


def layer():
    return nn.Layer(2, 2)


@pytest.mark.parametrize(
    ("build", "inputs"), [(Unpacked, (A, B)), (Unpacked, {"b": B, "a": A}), (Packed, {"a": A, "b": B})]
)
def test_several_inputs_train_as_their_columns_do(build, inputs):
    several = trained(build, inputs, y, validation=(inputs, y), metrics="accuracy")
    plain = trained(layer, X, y, validation=(X, y), metrics="accuracy")
    assert_same(several, plain)
    np.testing.assert_allclose(predict(several[0], inputs), predict(plain[0], X), atol=1e-5)


def test_several_targets_reach_the_loss():
    several = trained(layer, X, {"label": y}, loss=lambda p, t: nn.cross_entropy(p, t["label"]), validation=0.2)
    assert_same(several, trained(layer, X, y, validation=0.2))


def refilled():
    x = np.empty((16, 2))
    for rows, labels in BATCHES:
        x[: len(rows)] = rows
        yield x[: len(rows)], labels


STREAMS = {
    "a list": (layer, BATCHES),
    "a generator function": (layer, refilled),
    "as a DataLoader collates several inputs": (Unpacked, [[[x[:, :1], x[:, 1:]], t] for x, t in BATCHES]),
    "lists of rows": (layer, [(list(x), list(t)) for x, t in BATCHES]),
    "with weights": (layer, [(x, t, np.ones(len(x))) for x, t in BATCHES]),
}


@pytest.mark.parametrize("kind", STREAMS)
def test_batches_train_as_the_arrays_that_they_were_cut_from(kind):
    build, batches = STREAMS[kind]
    assert_same(trained(build, batches, validation=batches), trained(layer, X, y, batch_size=16, validation=(X, y)))


def test_one_pass_over_an_iterator_also_gives_the_metrics():
    model = layer()
    opt = optim.SGD(model.parameters(), lr=0)
    history = tn.fit(
        model, iter(BATCHES), loss="cross_entropy", optimizer=opt, epochs=1, metrics="accuracy", progress=False
    )
    assert history["accuracy"] == [nn.accuracy(model(X), y).item()]


def test_batch_normalisation_never_gets_a_lone_last_row_from_a_stream():
    build = lambda: nn.Sequential(nn.BatchNorm(2), layer())
    batches = [(X[:8], y[:8]), (X[8:16], y[8:16]), (X[16:17], y[16:17])]
    assert_same(trained(build, batches), trained(build, X[:17], y[:17], batch_size=8))


def test_memory_does_not_grow_with_the_length_of_a_stream():
    def batches(count):
        return lambda: ((np.ones((64, 200)), np.ones((64, 200))) for _ in range(count))

    run = lambda count: trained(
        lambda: nn.LayerNorm(200), batches(count), loss=nn.mse, epochs=1, validation=batches(count)
    )
    run(5)  # which compiles
    tracemalloc.start()
    run(100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 2 * 64 * 200 * 8


def test_divergence_far_into_a_stream_names_the_step_and_keeps_the_weights_before_it():
    def batches(count):
        return lambda: ((X * (1e30 if i == 300 else 0.1), X) for i in range(count))

    expected, _ = trained(layer, batches(300), loss=nn.mse, epochs=1)
    tn.seed(0)
    model = layer()
    with pytest.raises(DivergenceError, match="epoch 1, step 301: the loss was inf"):
        trained(lambda: model, batches(400), loss=nn.mse)
    np.testing.assert_allclose(model.weight.data, expected.weight.data, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l2": 0.1, "max_grad_norm": 0.1, "sample_weight": np.arange(50) // 10},
        {"loss": lambda p, t: nn.cross_entropy(p, t)},
    ],
    ids=["plain", "penalty, clipping and weights", "a user's loss"],
)
def test_accumulated_batches_step_as_one_large_batch_does(options):
    assert_same(
        trained(layer, X, y, batch_size=8, accumulate=4, **options), trained(layer, X, y, batch_size=32, **options)
    )


def test_accumulation_counts_only_the_labels_that_are_not_ignored():
    labels = np.where(np.arange(50) % 16 < 6, -100, y)
    small, large = (trained(layer, X, labels, batch_size=32 // n, accumulate=n)[0] for n in (4, 1))
    np.testing.assert_allclose(small.weight.data, large.weight.data, rtol=1e-4)


@pytest.mark.parametrize(
    ("build", "options", "steps"),
    [
        (lambda opt: optim.OneCycleLR(opt, 0.1, 8), {}, 8),
        (lambda opt: optim.StepLR(opt, 1), {}, 2),
        (lambda opt: optim.StepLR(opt, 1), {"schedule_every": "batch"}, 8),
        (lambda opt: optim.StepLR(opt, 1), {"schedule_every": "batch", "accumulate": 3}, 4),
    ],
)
def test_a_schedule_steps_with_each_epoch_or_with_the_optimizer(build, options, steps):
    model = layer()
    schedule = build(optim.SGD(model.parameters()))
    tn.fit(model, BATCHES, loss=nn.cross_entropy, epochs=2, schedule=schedule, progress=False, **options)
    assert schedule.last_epoch == steps


def test_one_cycle_in_fit_is_the_plain_loop():
    def parts():
        tn.seed(0)
        model = layer()
        return model, optim.OneCycleLR(optim.Adam(model.parameters()), 0.1, 8)

    model, schedule = parts()
    tn.fit(model, BATCHES, loss=nn.cross_entropy, epochs=2, schedule=schedule, progress=False)
    twin, schedule = parts()
    for x, t in BATCHES * 2:
        twin.zero_grad()
        nn.cross_entropy(twin(x), t).backward()
        schedule.optimizer.step(), schedule.step()
    np.testing.assert_allclose(model.weight.data, twin.weight.data, rtol=1e-4)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((iter(BATCHES),), {}, "training batches were empty the second time"),
        ((X, y), {"validation": iter(BATCHES)}, "validation batches were empty the second time"),
        (([],), {}, "no training batches"),
        ((X,), {}, "needs the targets"),
        (([BATCHES[0], (X * np.nan, y)],), {}, "training batch 2's X has NaN in row 0"),
        ((iter([X]),), {}, r"\(x, y\).*batch 1 is a ndarray"),
        (((A, B[:-1]), y), {}, r"X\[0\] has 50 rows, but X\[1\] has 49"),
        ((BATCHES,), {"batch_size": 4}, "batch_size"),
        ((BATCHES,), {"validation": 0.2}, "share"),
        ((BATCHES, nn.mse), {}, "loss=nn.mse"),
        ((X, y), {"schedule_every": "step"}, "'epoch' or 'batch'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trained(layer, *data, **options)


def test_accuracy_keeps_memory_flat():
    def peak(length):
        batches = partial(itertools.repeat, BATCHES[0], length)
        tracemalloc.start()
        tn.fit(layer(), batches, loss=nn.cross_entropy, metrics="accuracy", epochs=1, progress=False)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak(1)
    assert peak(1500) < 1.5 * peak(300)


def test_inputs_in_a_list_and_examples_without_batches_are_told_what_to_do():
    with pytest.raises(TypeError, match="tuple or a dict"):
        tn.fit(layer(), [X, X], y, nn.cross_entropy)
    with pytest.raises(TypeError, match="DataLoader"):
        tn.fit(layer(), zip(X, y, strict=True), loss=nn.cross_entropy)
