import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import tinygrad_nn as tn
from tinygrad_nn import Value, nn

pytestmark = pytest.mark.filterwarnings("error")

P, T = np.array([0.2, 0.9, 0.6, 0.3]), np.array([0.5, 0.7, 1.0, 0.1])
LOGITS, LABELS = np.array([[1.0, -2, 0.5], [0.3, 0.1, 2], [-1, 0, 1], [2, 2.5, 0]]), np.array([0, 2, 1, 1])
SOFTMAX = np.exp(LOGITS) / np.exp(LOGITS).sum(1, keepdims=True)
CASES = {  # prediction, target, each sample's loss
    "mse": (P, T, (P - T) ** 2),
    "mae": (P, T, abs(P - T)),
    "msle": (P, T, np.log((1 + P) / (1 + T)) ** 2),
    "mspe": (P, T, (P / T - 1) ** 2),
    "huber": (4 * P, T, [0.045, 2.4, 0.9, 0.6]),
    "hinge": (2 * P, np.array([1, 1, -1, -1]), [0.6, 0, 2.2, 1.6]),
    "cross_entropy": (LOGITS, LABELS, -np.log(SOFTMAX[range(4), LABELS])),
    "categorical_cross_entropy": (SOFTMAX, LABELS, -np.log(SOFTMAX[range(4), LABELS])),
    "binary_cross_entropy": (P, T, -T * np.log(P) - (1 - T) * np.log(1 - P)),
    "binary_cross_entropy_with_logits": (np.log(P / (1 - P)), T, -T * np.log(P) - (1 - T) * np.log(1 - P)),
}
ALL = {**{name: case[:2] for name, case in CASES.items()}, "rmse": (P, T), "rmsle": (P, T), "r2": (P, T)}


def loss_and_gradient(compiled, loss, data, *others):
    def run(x, *others):
        result = loss(x, *others)
        result.backward()
        return result

    x = Value(data)
    return compiled(run)(x, *others).data, x.grad


@pytest.mark.parametrize("name", CASES)
def test_each_reduction_matches_the_definition(name):
    prediction, target, each = CASES[name]
    for reduction, expected in {"none": each, "sum": np.sum(each), "mean": np.mean(each)}.items():
        assert_allclose(getattr(nn, name)(prediction, target, reduction).data, expected)


@pytest.mark.parametrize("name", ALL)
def test_gradients_pass_gradcheck(name):
    prediction, target = ALL[name]
    assert not tn.gradcheck(lambda p: getattr(nn, name)(p, target), prediction, order=2).kinks


@pytest.mark.parametrize("name", ALL)
def test_compiled_float32_agrees_and_a_weight_repeats_a_sample(name, compiled):
    (prediction, target), loss, repeats = ALL[name], getattr(nn, name), np.array([2, 0, 1, 3])
    weighted = lambda p, t, w: loss(p, t, sample_weight=w)
    value, gradient = loss_and_gradient(compiled, weighted, np.float32(prediction), target, repeats)
    repeated = lambda p: loss(p[np.repeat(range(4), repeats)], np.repeat(target, repeats))
    expected, expected_gradient = tn.value_and_grad(repeated)(prediction)
    assert_allclose(value, expected, rtol=1e-5)
    assert_allclose(gradient, expected_gradient, rtol=1e-4, atol=1e-7)
    assert weighted(np.float32(prediction), target, repeats).dtype == np.float32


@pytest.mark.parametrize("name", [*ALL, "accuracy"])
@pytest.mark.parametrize("held", [list, pd.Series, pd.DataFrame, Value, np.float32, lambda t: t.astype(object)])
def test_a_target_may_be_held_in_any_way(name, held):
    prediction, target = ALL.get(name, (LOGITS, LABELS))
    assert_allclose(getattr(nn, name)(prediction, held(target)).data, getattr(nn, name)(prediction, target).data, 1e-6)


def test_roots_are_taken_after_the_mean_and_have_gradient_zero_at_zero():
    assert_allclose(nn.rmse(P, T).data, metrics.root_mean_squared_error(T, P))
    assert_allclose(nn.rmsle(P, T).data, metrics.root_mean_squared_log_error(T, P))
    assert_array_equal(tn.grad(nn.rmse)(P, P), 0)


def test_a_column_pairs_with_a_vector_and_other_shapes_raise():
    assert nn.mse(P[:, None], T).data == nn.mse(P, T[:, None]).data == nn.mse(P, T).data
    for shape in [(1, 4), (4, 2), (4, 4), (3,), (1,), ()]:
        with pytest.raises(ValueError, match=r"mse got a prediction of shape .* \(4,\)"):
            nn.mse(np.ones(shape), T)


def test_a_list_of_scalar_values_keeps_its_graph():
    a, b = Value(1.0), Value(2.0)
    nn.mse([a, b], [0, 0]).backward()
    assert (a.grad, b.grad) == (1, 2)


def test_uint8_does_not_wrap():
    low, high = np.uint8([0]), np.uint8([255])
    assert (nn.mse(low, high).data, nn.mae(low, high).data, nn.huber(low, high).data) == (255**2, 255, 254.5)
    assert_allclose(nn.msle(low, high).data, math.log(256) ** 2)
    assert nn.hinge([0.5, 0.5], np.uint8([0, 1]), "none").tolist() == [1.5, 0.5]
    assert_allclose(nn.binary_cross_entropy([0.5], low).data, math.log(2))
    assert_allclose(nn.cross_entropy(np.zeros((1, 300)), high).data, math.log(300))


def test_cross_entropy_of_huge_equal_logits_is_ln_2(compiled):
    value, gradient = loss_and_gradient(compiled, nn.cross_entropy, np.float32([1e8, 1e8]), 0)
    assert_allclose([value, *gradient], [math.log(2), -0.5, 0.5], rtol=1e-6)


@pytest.mark.parametrize("target", [np.array([0]), np.array([[1.0, 0, 0]])])
def test_a_masked_logit_with_no_target_is_harmless(target, compiled):
    value, gradient = loss_and_gradient(compiled, nn.cross_entropy, [[0, 0, -np.inf]], target)
    assert_allclose([value, *gradient[0]], [math.log(2), -0.5, 0.5, 0])


def test_a_row_of_targets_counts_by_its_sum_and_for_nothing_if_that_is_zero(compiled):
    logits, target = [[0, 0], [-np.inf, -np.inf]], np.array([[0.5, 0], [0, 0]])
    with np.errstate(invalid="ignore"):
        value, gradient = loss_and_gradient(compiled, nn.cross_entropy, logits, target)
    assert_allclose([value, *gradient.flat], [math.log(2) / 4, -0.125, 0.125, 0, 0])


def test_cross_entropy_takes_one_hot_rows_sequences_and_smoothing():
    expected = nn.cross_entropy(LOGITS, LABELS).data
    assert_allclose(nn.cross_entropy(LOGITS, np.eye(3, dtype=np.uint8)[LABELS]).data, expected)
    assert_allclose(nn.cross_entropy(LOGITS.reshape(2, 2, 3), LABELS.reshape(2, 2)).data, expected)
    smoothed = nn.cross_entropy(LOGITS, 0.7 * np.eye(3)[LABELS] + 0.1).data
    assert_allclose(nn.cross_entropy(LOGITS, LABELS, label_smoothing=0.3).data, smoothed)


@pytest.mark.parametrize("bad", [-1, 3, 3.0, 0.5, np.nan, 1e30])
def test_a_label_that_is_no_class_raises(bad, compiled):
    loss, good = compiled(nn.cross_entropy), np.array([0, 1, 2, 0], type(bad))
    loss(LOGITS, good)
    with pytest.raises((IndexError, ValueError), match="label"):
        loss(LOGITS, np.array([0, 1, 2, bad]))


@pytest.mark.parametrize("held", [list, np.array, pd.Series])
def test_string_labels_say_how_to_number_them(held):
    with pytest.raises(TypeError, match="np.unique"):
        nn.cross_entropy(LOGITS, held(list("abca")))


@pytest.mark.parametrize("sigmoid", [nn.sigmoid, Value.sigmoid, lambda z: nn.sigmoid(z[:, None])[:, 0]])
def test_binary_cross_entropy_is_exact_when_the_sigmoid_saturates(sigmoid, compiled):
    loss = lambda z: nn.binary_cross_entropy(sigmoid(z), 0)
    assert loss_and_gradient(compiled, loss, [50.0]) == (50, [1])
    with tn.no_grad():
        assert compiled(loss)(Value([50.0])).data == 50


def test_binary_cross_entropy_with_logits_has_its_slope_at_zero(compiled):
    assert loss_and_gradient(compiled, nn.binary_cross_entropy_with_logits, 0.0, 0)[1] == 0.5


def test_a_models_softmax_output_remembers_its_logits(compiled):
    model = nn.MLP(1, [2], output="softmax")
    model.layers[0].weight.data = [[0], [1000]]
    loss = lambda x: nn.categorical_cross_entropy(model(x), [0])
    assert loss_and_gradient(compiled, loss, [[1.0]]) == (1000, [[1000]])
    with tn.no_grad():
        assert loss([[1.0]]).data == 1000


def test_whole_rows_of_a_softmax_remember_their_logits_and_other_views_do_not():
    p = nn.softmax([[[0, 1000.0], [0, 0]]])
    assert nn.categorical_cross_entropy(p.reshape(-1, 2)[:1], [0]).data == 1000
    assert_allclose(nn.categorical_cross_entropy(p[0].T, [1, 0], "none").data, [math.log(2), 0])
    with pytest.raises(ValueError, match="softmax's result"):
        nn.cross_entropy(p.reshape(-1, 2), [0, 0])


def test_the_mean_of_many_float16_losses_does_not_overflow():
    assert nn.mse(np.ones(100_000, np.float16), 0).data == 1


def test_remembered_logits_never_outlive_a_write_or_leak_a_gradient():
    z = Value([50.0])
    p = nn.sigmoid(z)
    with tn.no_grad():
        cut = nn.sigmoid(z)
    z.data = [0.0]
    assert nn.binary_cross_entropy(p, 0).data == nn.binary_cross_entropy(cut, 0).data == 50
    assert not nn.binary_cross_entropy(cut, 0).requires_grad
    p[0] = 0.5
    assert_allclose(nn.binary_cross_entropy(p, 0).data, math.log(2))


def test_bare_probabilities_of_0_and_1_give_finite_losses_and_gradients(compiled):
    total = lambda p: nn.binary_cross_entropy(p, [0, 1, 1], "sum")
    value, gradient = loss_and_gradient(compiled, total, [0.0, 1.0, 0.0])
    assert (value, list(gradient)) == (100, [1, -1, 0])


@pytest.mark.parametrize(
    "loss, prediction, target, advice",
    [
        (lambda z, y: nn.cross_entropy(nn.softmax(z), y), LOGITS, LABELS, "Use categorical_cross_entropy"),
        (lambda z, y: nn.binary_cross_entropy_with_logits(nn.sigmoid(z), y), P, T, "Use binary_cross_entropy"),
        (nn.categorical_cross_entropy, LOGITS, LABELS, "one is -2.0.*use cross_entropy"),
        (nn.binary_cross_entropy, 2 * P, T, "one is 1.8.*use binary_cross_entropy_with_logits"),
        (nn.binary_cross_entropy, P, LABELS, "targets from 0 to 1, but one is 2"),
        (nn.cross_entropy, LOGITS, LOGITS, "as probabilities"),
        (nn.cross_entropy, LOGITS, LABELS[:3], r"labels of shape \(4,\)"),
        (nn.hinge, P, LABELS, "-1 and 1"),
        (nn.msle, -2 * P, T, "above -1"),
        (nn.mspe, P, LABELS, "divides by the target"),
        (nn.accuracy, P, LABELS, "one score for each sample"),
    ],
)
def test_the_wrong_loss_for_the_data_raises_with_advice(loss, prediction, target, advice, compiled):
    with pytest.raises(ValueError, match=advice):
        compiled(loss)(prediction, target)


def test_bad_options_raise():
    with pytest.raises(ValueError, match="'mean', 'sum' or 'none'"):
        nn.mse(P, T, "average")
    with pytest.raises(ValueError, match="sample_weight of shape"):
        nn.mse(P, T, sample_weight=[1, 2])
    with pytest.raises(ValueError, match="0 or more, but one is -1"):
        nn.mse(P, T, sample_weight=[1, 2, -1, 0])
    with pytest.raises(ValueError, match="empty"):
        nn.mse([], [])


def test_a_sample_of_weight_zero_may_have_a_missing_target(compiled):
    loss = lambda p, t: nn.mse(p, t, sample_weight=[1, 0])
    value, gradient = loss_and_gradient(compiled, loss, [3.0, 1.0], np.array([1, np.nan]))
    assert (value, list(gradient)) == (4, [4, 0])


def test_r2_is_scikit_learns():
    weights = [1, 2, 0.5, 3]
    target = np.column_stack([SOFTMAX[:, :2], np.full(4, 0.5)])
    expected = metrics.r2_score(target, LOGITS, sample_weight=weights, multioutput="raw_values")
    assert_allclose(nn.r2(LOGITS, target, "none", sample_weight=weights).data, expected)
    assert_allclose(nn.r2(P[:, None], T).data, metrics.r2_score(T, P))


@pytest.mark.parametrize(
    "prediction, target, expected",
    [
        (LOGITS, LABELS, 0.75),
        (SOFTMAX, np.eye(3)[LABELS], 0.75),
        (LOGITS.argmax(1), LABELS, 0.75),
        (P[:, None], [0, 1, 1, 1], 0.75),
        ([-3.0, 0.7, 4.0, -0.1], [-1, 1, 1, 1], 0.75),
        (P > 0.5, [False, True, True, True], 0.75),
        ([[0.9, 0.8], [0.9, 0.1], [0.2, 0.1], [0.1, 0.7]], [[1, 1], [1, 1], [0, 0], [0, 1]], 0.75),
    ],
)
def test_accuracy_reads_scores_labels_probabilities_and_logits(prediction, target, expected, compiled):
    assert compiled(nn.accuracy)(np.array(prediction), np.array(target)).data == expected


def test_l2_penalty_leaves_biases_out():
    model = nn.Sequential(nn.Layer(2, 3), nn.Neuron(3))
    for parameter in model.parameters():
        parameter.data = np.full(parameter.shape, 2.0)
    assert nn.l2_penalty(model).data == nn.l2_penalty(model.parameters()).data == 4 * 9
    model.b1, model.W1 = nn.Parameter([5.0]), nn.Parameter([1.0])
    nn.l2_penalty(model, 0.5).backward()
    assert (model.W1.grad, model.b1.grad, model[1].bias.grad) == (1, 0, 0)
