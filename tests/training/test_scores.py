"""What `fit` minimises and reports is what the whole data set would give, however it is cut."""

from functools import partial

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, optim

fit = partial(tn.fit, progress=False)
EAGER_AND_COMPILED = pytest.mark.parametrize("compiled", [lambda f: f, tn.jit, partial(tn.jit, trace_once=True)])


class Shift(nn.Module):
    def __init__(self, then=nn.identity):
        self.by, self.then = nn.Parameter(0.0), then

    def forward(self, x):
        self.latest = x + self.by
        return self.then(self.latest)


def history_of(model, loss, validation, **options):
    """After an epoch that changes nothing."""
    X, y = next(iter(validation)) if isinstance(validation, list) else validation
    opt = optim.SGD(model.parameters(), lr=0)
    return fit(model, X[:2], y[:2], loss, opt, epochs=1, validation=validation, **options)


@pytest.mark.parametrize(
    "loss",
    [nn.mse, lambda p, t, sample_weight: (sample_weight * (p - t) ** 2).mean()],
    ids=["divided by the weights", "divided by the rows"],
)
@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_weight_counts_the_same_in_every_batch(loss, accumulate):
    tn.seed(0)
    model, y = Shift(), np.arange(1000) < 10
    opt = optim.SGD(model.parameters(), lr=0.01)
    options = {"sample_weight": np.where(y, 99, 1), "schedule": optim.CosineAnnealingLR(opt, 40)}
    history = fit(model, np.zeros(1000), y, loss, opt, epochs=40, accumulate=accumulate, **options)
    assert model.by.item() == pytest.approx(0.5, abs=0.02) and history["loss"][-1] == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("loss", [nn.rmse, partial(nn.rmse), lambda p, t: np.sqrt(((p - t) ** 2).mean())])
@pytest.mark.parametrize("is_stream", [False, True])
def test_the_validation_loss_is_that_of_all_rows_at_once(loss, is_stream):
    X, y = np.ones(2048), np.repeat([3.0, 1.0], 1024)
    validation = [(X[:100], y[:100]), (X[100:], y[100:])] if is_stream else (X, y)
    history = history_of(Shift(), loss, validation, metrics=["rmse", "mae", "r2"])
    found = [history[f"val_{name}"][0] for name in ("loss", "rmse", "mae", "r2")]
    assert found == pytest.approx([2**0.5, 2**0.5, 1, -1])


@pytest.mark.parametrize("loss", [nn.cross_entropy, partial(nn.cross_entropy, weight=[1, 9])])
def test_ignored_labels_and_class_weights_count_across_chunks(loss):
    X, y = np.tile([2.0, 0.0], (2048, 1)), np.repeat([0, -100, 1], [24, 1000, 1024])
    assert history_of(Shift(), loss, (X, y))["val_loss"] == [pytest.approx(loss(X, y).item())]


@pytest.mark.parametrize("ignored", [-100, 1])
def test_accuracy_leaves_out_the_labels_that_the_loss_ignores(ignored):
    batches = [(np.eye(3)[[0, 0]], np.array([0, ignored])), (np.eye(3)[None], np.array([[0, 0, 0]]))]
    history = history_of(Shift(), partial(nn.cross_entropy, ignore_index=ignored), batches, metrics="accuracy")
    assert history["val_accuracy"] == [0.5]


def test_batches_of_different_lengths_count_by_their_elements():
    batches = [(np.ones((2, 1)), np.zeros((2, 1))), (np.zeros((2, 3)), np.zeros((2, 3)))]
    assert history_of(Shift(), nn.mse, batches)["val_loss"] == [0.25]


def test_a_loss_that_reads_the_models_latest_call_is_scored_after_each():
    model, X = Shift(), np.repeat([0.0, 2.0], 1024)
    assert history_of(model, lambda p, t: model.latest.mean(), (X, X))["val_loss"] == [1]


def test_a_users_loss_still_finds_the_logits_of_pooled_probabilities():
    X, loss = np.full(2048, 200.0), lambda p, t: nn.binary_cross_entropy(p, t)
    assert history_of(Shift(nn.sigmoid), loss, (X, 0 * X))["val_loss"] == [200]


@pytest.mark.parametrize(
    ("then", "loss", "scores", "targets"),
    [
        (nn.identity, nn.binary_cross_entropy_with_logits, [0.3, 0.3], [1, 1]),
        (nn.identity, nn.hinge, [0.3, 0.3], [1, 1]),
        (nn.sigmoid, nn.binary_cross_entropy, [-0.3, 0.3], [0, 1]),
        (nn.sigmoid, lambda p, t: nn.mse(p, t), [-0.3, 0.3], [0, 1]),
        (nn.identity, nn.mse, [0.3, 1.2], [0, 1]),
        (nn.identity, nn.mse, [-0.3, 0.3], [-1, 1]),
        (nn.identity, nn.binary_cross_entropy_with_logits, [[0.3, 0.3]] * 2, [[1, 1]] * 2),
    ],
)
def test_the_loss_tells_accuracy_its_threshold(then, loss, scores, targets):
    history = history_of(Shift(then), loss, (np.array(scores), np.array(targets)), metrics="accuracy")
    assert history["accuracy"] == history["val_accuracy"] == [1]


@EAGER_AND_COMPILED
def test_a_threshold_is_never_guessed(compiled):
    ones = np.ones(2)
    assert compiled(lambda s: nn.accuracy(s, ones, threshold=0))(np.array([0.3, 0.3])).item() == 1
    assert compiled(lambda s: nn.accuracy(s, ones))(np.array([0.3, 0.7])).item() == 0.5
    assert compiled(lambda s: nn.accuracy(nn.sigmoid(s), ones))(np.array([-0.3, 0.3])).item() == 0.5
    assert compiled(lambda s: nn.accuracy(s, ones))(Value([0.3, 5])).item() == 1
    for doubtful in (Value([0.3, 0.3]), np.array([0.3, 5])):
        with pytest.raises(ValueError, match="score 0.3.*threshold=0"):
            compiled(lambda s: nn.accuracy(s, ones))(doubtful).item()


@EAGER_AND_COMPILED
@pytest.mark.parametrize("target", [[0, 1], [[1, 0], [0, 1]], [[1, 1], [0, 1]]])
def test_the_accuracy_of_a_nan_score_is_nan_unless_it_has_no_weight(compiled, target):
    rows = np.array([[np.nan, 0], [0, 1]])
    for scores in [rows, rows[:, 0] + 1] if np.ndim(target) == 1 else [rows]:
        assert np.isnan(compiled(lambda s: nn.accuracy(s, target))(scores).item())
        assert compiled(lambda s: nn.accuracy(s, target, sample_weight=[0, 1]))(scores).item() == 1


@EAGER_AND_COMPILED
def test_r2_leaves_out_what_has_no_weight(compiled):
    score = compiled(lambda p, t: nn.r2(p, t, sample_weight=[0, 1, 1, 1, 0]))
    assert score(np.array([0, 1, 2, 4, np.inf]), np.array([np.nan, 1, 2, 3, 0])).item() == 0.5


RARE = np.arange(400) % 100 == 0
CLASS_WEIGHTED = {
    "partial": partial(nn.cross_entropy, weight=[1, 99]),
    "lambda": lambda p, t: nn.cross_entropy(p, t, weight=[1000, 99000]),
    "nll_loss": lambda p, t: nn.nll_loss(nn.log_softmax(p), t, weight=[1, 99]),
}


def fitted_to_a_rare_class(data, loss, epochs=40, **options):
    tn.seed(0)
    model = nn.Layer(1, 2)
    schedule = optim.CosineAnnealingLR(optim.SGD(model.parameters(), lr=0.05), 40)
    history = tn.fit(model, *data, loss=loss, epochs=epochs, schedule=schedule, progress=False, **options)
    return nn.softmax(model.bias).data[1], history["loss"][-1]


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("loss", CLASS_WEIGHTED.values(), ids=CLASS_WEIGHTED)
def test_a_class_weight_counts_the_same_in_every_batch(loss, accumulate):
    found = fitted_to_a_rare_class((np.zeros((400, 1)), RARE), loss, accumulate=accumulate)
    assert found == pytest.approx((0.5, np.log(2)), abs=0.02)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_scale_of_a_streams_weights_does_not_matter(accumulate):
    def fitted(scale):
        batches = [(np.zeros((20, 1)), y, scale * np.where(y, 99, 1)) for y in RARE.reshape(-1, 20)]
        return fitted_to_a_rare_class([batches], nn.cross_entropy, accumulate=accumulate)

    assert fitted(1000) == pytest.approx(found := fitted(0.001), abs=1e-4)
    assert found == pytest.approx((0.5, np.log(2)), abs=0.03)


def weighted(p, t, weight=99, **options):
    return nn.cross_entropy(p, t, weight=[1, weight], **options)


SUMS = {
    "scaled": lambda p, t, **options: 2 * weighted(p, t, **options) / 3,
    "with a penalty": lambda p, t, **options: sum([weighted(p, t, 300, **options), nn.mse(p, 0, **options)]),
    "two": lambda p, t, **options: weighted(p, t, 300, **options) - -0.5 * weighted(p, t, 20, **options),
}


@pytest.mark.parametrize("options", [{}, {"accumulate": 2}, {"sample_weight": 1 + np.arange(400) // 200 * 3}])
@pytest.mark.parametrize("loss", SUMS.values(), ids=SUMS)
def test_class_weights_in_a_sum_of_terms_give_the_optimum_of_all_the_data(loss, options):
    zeros, best = np.zeros((400, 1)), nn.Layer(1, 2, dtype=np.float64)
    fit = partial(tn.fit, loss=loss, epochs=1, sample_weight=options.get("sample_weight"), progress=False)
    fit(best, zeros, RARE, optimizer=optim.LBFGS(best.parameters()))
    found, _ = fitted_to_a_rare_class((zeros, RARE), loss, **options)
    assert found == pytest.approx(nn.softmax(best.bias).data[1], abs=0.03)


@pytest.mark.parametrize("loss", [weighted, SUMS["two"]])
def test_a_run_with_class_weights_resumes_exactly(tmp_path, loss):
    run = partial(fitted_to_a_rare_class, (np.zeros((400, 1)), RARE), loss)
    run(1, checkpoint=tmp_path / "run")
    assert run(3, checkpoint=tmp_path / "run", resume=True) == run(3)


def test_one_batch_with_class_weights_takes_the_plain_step():
    X, y, loss = np.arange(8.0).reshape(4, 2), [0, 1, 1, 0], partial(nn.cross_entropy, weight=[2, 7])
    model = nn.Layer(2, 2)
    loss(model(X), y).backward()
    expected = model.weight.data - 0.1 * model.weight.grad
    tn.fit(model, X, y, loss, optim.SGD(model.parameters(), lr=0.1), epochs=1, progress=False)
    np.testing.assert_allclose(model.weight.data, expected, atol=1e-6)


def test_a_loss_that_sums_is_given_the_weights_as_they_are():
    model, loss = nn.Neuron(1), partial(nn.mse, reduction="sum")
    opt = optim.SGD(model.parameters(), lr=0.01)
    history = tn.fit(model, [[0], [0]], [1, 2], loss, opt, epochs=1, sample_weight=[10, 5], progress=False)
    assert (history["loss"][0], model.bias.item()) == pytest.approx((30, 0.4))


def test_r2_refuses_complex_numbers():
    with pytest.raises(TypeError, match="r2 takes real numbers"):
        nn.r2([1j, 2], [1j, 3])


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(
    "loss, ignored",
    [(nn.cross_entropy, -100), (lambda p, t: nn.nll_loss(nn.log_softmax(p), t, ignore_index=2), 2)],
    ids=["by default", "in a lambda"],
)
def test_a_label_counts_the_same_however_many_beside_it_are_ignored(loss, ignored, accumulate):
    y = np.tile(np.r_[np.zeros(4), np.tile([1, ignored, ignored, ignored], 4), np.full(4, ignored)], 8)
    options = {"accumulate": accumulate, "batch_size": 4, "shuffle": False}
    found = fitted_to_a_rare_class((np.zeros((len(y), 1)), y), loss, **options)
    assert found == pytest.approx((0.5, np.log(2)), abs=0.02)


@pytest.mark.parametrize("options", [{}, {"sample_weight": np.arange(24) % 5}])
@pytest.mark.parametrize("third_label", [1, -100])
def test_a_model_of_the_users_takes_the_same_steps_as_the_librarys(third_label, options):
    class Own(nn.Layer):
        pass

    def fitted(kind):
        tn.seed(0)
        X, y, model = np.sin(np.arange(48)).reshape(24, 2), np.repeat([0, 1, third_label], [10, 10, 4]), kind(2, 2)
        opt = optim.SGD(model.parameters(), lr=0.5)
        tn.fit(model, X, y, nn.cross_entropy, opt, epochs=3, batch_size=4, progress=False, **options)
        return model.weight.data

    np.testing.assert_allclose(fitted(Own), fitted(nn.Layer), atol=1e-5)
