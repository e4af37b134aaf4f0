"""Class weights, ignored labels, and how much a batch then counts for."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.nn.cases import CHANCES, CLASS_WEIGHTS, LABELS, PADDED_LABELS, ROWS
from tinygrad_nn import Value, nn
from tinygrad_nn.nn.losses import total_weight


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("options", [{}, {"weight": CLASS_WEIGHTS}, {"label_smoothing": 0.1}])
@pytest.mark.parametrize(
    "loss", [nn.cross_entropy, lambda x, *args, label_smoothing=0, **o: nn.nll_loss(x, *args, **o)]
)
def test_an_ignored_row_is_as_if_absent_even_if_it_is_nan(loss, options, compiled):
    kept, weights = PADDED_LABELS >= 0, np.arange(1.0, 7)
    logits, shorter = Value(np.where(kept[:, None], ROWS, np.nan)), Value(ROWS[kept])

    @compiled
    def run(labels):
        (result := loss(logits, labels, sample_weight=weights, **options)).backward()
        return result

    (expected := loss(shorter, PADDED_LABELS[kept], sample_weight=weights[kept], **options)).backward()
    assert_allclose(run(PADDED_LABELS).data, expected.data)
    assert_allclose(logits.grad[kept], shorter.grad)
    assert not logits.grad[~kept].any()
    assert run(np.full(6, -100)).data == 0


def test_batches_with_and_without_ignored_labels_may_alternate(compiled):
    run = compiled(lambda labels: nn.cross_entropy(ROWS, labels))
    for labels in [*[LABELS] * 8, *[PADDED_LABELS, LABELS] * 4, *[PADDED_LABELS] * 8, LABELS]:
        assert_allclose(run(labels).data, nn.cross_entropy(ROWS[labels >= 0], labels[labels >= 0]).data)
    with pytest.raises(IndexError, match="-1 is out of range"):
        run(PADDED_LABELS - (PADDED_LABELS == 0)).data  # noqa: B018


@pytest.mark.parametrize("dtype, ignored", [(np.uint8, 255), (np.int8, -100), (float, -100)])
def test_labels_of_any_dtype_can_be_ignored(dtype, ignored, compiled):
    run = compiled(lambda labels: nn.cross_entropy(ROWS, labels, ignore_index=ignored))
    labels = np.where(PADDED_LABELS < 0, ignored, PADDED_LABELS).astype(dtype)
    assert_allclose(run(labels).data, nn.cross_entropy(ROWS, PADDED_LABELS).data)
    plain = compiled(lambda labels: nn.cross_entropy(ROWS, labels))
    assert_allclose(plain(LABELS.astype(dtype)).data, nn.cross_entropy(ROWS, LABELS).data)


@pytest.mark.parametrize("weights", [None, np.arange(6.0)])
@pytest.mark.parametrize(
    "loss, target",
    [
        (nn.cross_entropy, PADDED_LABELS),
        (partial(nn.cross_entropy, weight=CLASS_WEIGHTS, ignore_index=3), LABELS),
        (partial(nn.cross_entropy, weight=CLASS_WEIGHTS), CHANCES[0]),
        (nn.mse, CHANCES[0]),
    ],
)
def test_total_weight_is_what_the_mean_divides_by(loss, target, weights, compiled):
    total = compiled(lambda *batch: total_weight(loss, *batch))(ROWS, target, weights).data
    mean, whole = (loss(ROWS, target, how, sample_weight=weights).data for how in ("mean", "sum"))
    assert_allclose(mean * total, whole)


def test_what_cannot_happen_adds_nothing_to_a_divergence(compiled):
    log_q = Value([[0.0, -np.inf]])
    compiled(lambda: (nn.kl_div(log_q, [[1.0, 0.0]]) + nn.kl_div(log_q, log_q.detach(), log_target=True)).backward())()
    assert nn.kl_div(log_q, [[1.0, 0.0]]).data == 0
    assert_allclose(log_q.grad, [[-1, 0]])


def test_pos_weight_is_exact_for_saturated_logits():
    losses = nn.binary_cross_entropy_with_logits([-1e4, 1e4, np.inf], [1, 0, 1], "none", pos_weight=3)
    assert losses.tolist() == [3e4, 1e4, 0]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: nn.cross_entropy(ROWS, LABELS, weight=np.ones(6)), "each of its 4 classes.*sample_weight"),
        (lambda: nn.cross_entropy(ROWS, LABELS, weight=-CLASS_WEIGHTS), "weight of 0 or more"),
        (lambda: nn.cross_entropy(ROWS, CHANCES[0], ignore_index=0), "target is probabilities"),
        (lambda: nn.nll_loss(nn.softmax(ROWS), LABELS), "log_softmax"),
        (lambda: nn.kl_div(nn.softmax(ROWS), CHANCES[0]), "log_softmax"),
        (lambda: nn.kl_div(ROWS, np.log(CHANCES[0])), "log_target=True"),
        (lambda: nn.binary_cross_entropy_with_logits(ROWS, CHANCES[0], pos_weight=np.ones(6)), "pos_weight of shape"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_class_weights_are_matched_by_label(form, compiled):
    def loss(weight):
        return compiled(lambda scores: nn.cross_entropy(scores, [0, 1], weight=weight))(Value([[0, 1], [0, 3]])).item()

    assert loss(form({1: 5.0, 0: 1.0})) == loss([1.0, 5.0])
