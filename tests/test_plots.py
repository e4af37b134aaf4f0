"""What each picture holds."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from tinygrad_nn import Value, nn, plots
from tinygrad_nn.training import History

X = np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]])
y = np.array([0, 0, 1, 1])


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def pixels(figure):
    return figure.axes[0].images[0].get_array()


def test_a_history_plots_each_score_with_its_validation_curve(tmp_path):
    history = History(loss=[3, 2], accuracy=[0.1, 0.2], val_loss=[4, 5], lr=[1, 1])
    loss, accuracy = history.plot(tmp_path / "new" / "curves.png").axes
    assert [line.get_xydata().tolist() for line in loss.lines] == [[[1, 3], [2, 2]], [[1, 4], [2, 5]]]
    assert (accuracy.get_ylabel(), len(accuracy.lines)) == ("accuracy", 1)
    assert (tmp_path / "new" / "curves.png").read_bytes().startswith(b"\x89PNG") and not plt.get_fignums()


def layer(weight, activation=None):
    made = nn.Layer(2, len(weight), activation)
    made.weight.data, made.bias.data = weight, np.zeros(len(weight))
    return made


NAMED = pd.DataFrame(X, columns=["a", "b"]), np.array(["no", "yes"])[y]
MODELS = {
    "two logits": (layer([[-1, 0], [1, 0]]), X, y),
    "one logit": (layer([[1, 0]]), X.tolist(), 2 * y - 1),
    "a probability": (layer([[1, 0]], "sigmoid"), X, y[:, None].astype(float)),
    "with dropout": (nn.Sequential(layer([[-1, 0], [1, 0]]), nn.Dropout(0.5)), X, np.eye(2)[y]),
    "a function": (lambda x: x[:, 0] > 0, X, y),
    "an estimator": (LogisticRegression().fit(*NAMED), *NAMED),
}


@pytest.mark.parametrize("kind", MODELS)
def test_the_boundary_lies_where_the_model_changes_its_mind(kind):
    left, right = np.hsplit(pixels(plots.decision_boundary(*MODELS[kind])), 2)
    assert (left == 0).all() and (right == 1).all()


def test_a_confusion_matrix_has_true_classes_in_rows_and_names_as_typed(tmp_path):
    scores = Value([[2.0, 0], [0, 1], [0, 1], [0, 1]])
    names = [r"$\nonsense$", "<b>"]
    (ax,) = plots.confusion_matrix(scores, [0, 0, 0, 1], tmp_path / "confusion.svg", names=names).axes
    assert {text.get_position(): text.get_text() for text in ax.texts} == {(0, 0): "1", (1, 0): "2", (1, 1): "1"}
    assert [label.get_text() for label in ax.get_yticklabels()] == names and ax.get_title() == "50.0% right"


@pytest.mark.parametrize("scores", [[0.2, 0.7, 0.9, 0.6], Value([[-1.5], [0.2], [3.0], [0.4]])])
@pytest.mark.parametrize("target", [y, y == 1, 2 * y - 1, NAMED[1]])
def test_a_confusion_matrix_reads_one_probability_or_logit_as_one_of_two_classes(scores, target):
    (ax,) = plots.confusion_matrix(scores, target).axes
    assert {text.get_position(): text.get_text() for text in ax.texts} == {(0, 0): "1", (1, 0): "1", (1, 1): "2"}


@pytest.mark.parametrize("scores", [[[0.9, 0.1], [0.2, 0.8], [0.4, 0.6]], Value([[3.0, -1], [0, 2], [1, 5]])])
@pytest.mark.parametrize("labels", [["cat", "dog"], [1, 2], [-1, 1]])
@pytest.mark.parametrize("form", [list, pd.Series])
def test_a_confusion_matrix_matches_columns_of_scores_to_the_sorted_labels(scores, labels, form):
    assert plots.confusion_matrix(scores, form([*labels, labels[1]])).axes[0].get_title() == "100.0% right"


def test_a_confusion_matrix_takes_saturated_probabilities_and_classes_that_never_occur():
    assert plots.confusion_matrix([0.0, 1.0], ["no", "yes"]).axes[0].get_title() == "100.0% right"
    assert plots.confusion_matrix(np.eye(3)[[0, 2]], [0, 2]).axes[0].get_title() == "100.0% right"


def test_weights_are_tiled_one_unit_to_an_image():
    mosaic = pixels(plots.weights(np.arange(18).reshape(3, 6), shape=(2, 3)))
    assert mosaic[:2, 4:].tolist() == [[6, 7, 8], [9, 10, 11]] and mosaic.mask[3:, 4:].all()
    assert pixels(plots.weights(nn.Conv2d(2, 2, 3))).shape == (7, 7)
    assert pixels(plots.weights(nn.Neuron(16))).shape == (4, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.learning_curves({}), "empty"),
        (lambda: plots.decision_boundary(nn.Layer(3, 2), np.ones((4, 3)), y), r"shape \(4, 2\)"),
        (lambda: plots.confusion_matrix([0, 1], [0]), "2 predictions for 1 targets"),
        (lambda: plots.confusion_matrix([0.2, 0.9, 1.7], [0, 1, 2]), "can't be fractions"),
        (lambda: plots.confusion_matrix(range(5000), range(5000)), "have 5000"),
        (lambda: plots.confusion_matrix([0, 1], ["cat", "dog"]), "text, but not both"),
        (lambda: plots.confusion_matrix(np.eye(3), ["cat", "dog", "dog"]), "for 3 classes"),
        (lambda: plots.confusion_matrix([[np.nan, 0], [0, 1]], [0, 1]), "NaN"),
        (lambda: plots.confusion_matrix([0, 2], [0, 1], names=["a", "b"]), r"classes \[0, 1, 2\]"),
        (lambda: plots.weights(nn.Layer(6, 2)), "shape="),
        (lambda: plots.weights(nn.MLP(4, [2])), r"layers\[0\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
