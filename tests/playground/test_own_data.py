"""Data as users hold it."""

import numpy as np
import pandas as pd
import pytest

from tinygrad_nn import Value
from tinygrad_nn.playground.own_data import MOST_ROWS, own_dataset

X = np.array([[1, 20], [2, 10], [3, 40], [4, 30]])
Y = [0, 1, 1, 0]


@pytest.mark.parametrize(
    "points", [X.tolist(), X.astype(np.uint8), X.astype(">f4"), pd.DataFrame(X).convert_dtypes(), Value(X)]
)
def test_points_in_any_container_are_the_same_points(points):
    assert own_dataset(points, Y).X.tolist() == X.tolist()


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        ([-1, 1, 1, -1], ["-1", "1"]),
        (np.array([[0.0], [1.0], [1.0], [0.0]]), ["0", "1"]),
        ([False, True, True, False], ["0", "1"]),
        (pd.Series(["cat", "dog", "dog", "cat"], dtype="category"), ["cat", "dog"]),
        (np.array([b"a", b"b", b"b", b"a"]), ["a", "b"]),
    ],
)
def test_labels_of_any_kind_become_classes(y, classes):
    dataset = own_dataset(X, y)
    assert (dataset.y.tolist(), dataset.classes) == (Y, classes)


def test_fractions_are_regressed_on_and_the_task_can_be_named():
    assert own_dataset(X, [0.5, 1, 2, 3]).classes == []
    assert own_dataset(X, [0, 1, 2, 3], "regression").classes == []
    assert own_dataset(X, [0.5, 1, 2, 3], "classification").classes == ["0.5", "1", "2", "3"]


@pytest.mark.parametrize(
    ("points", "y", "message"),
    [
        (X, None, "both X and y"),
        (X.T, Y, r"two columns, but its shape is \(2, 4\)"),
        (X, Y[:3], "each of the 4 rows"),
        (X, np.eye(4), "argmax"),
        (np.where(X == 40, np.nan, X), Y, "Row 2 of X holds nan"),
        (np.ma.masked_equal(X, 40), Y, "Row 2 of X holds nan"),
        (X * 1j, Y, "real numbers"),
        ([["a", 1]] * 4, Y, "real numbers"),
        (X, [0, None, 1, 1], "Row 1 of y"),
        (X, ["a", "b", np.nan, "a"], "Row 2 of y"),
        (X, [1, 1, 1, 1], "from 2 to 10 classes, but y has 1"),
        (np.zeros((MOST_ROWS + 1, 2)), Y, "from 2 to 200,000"),
    ],
)
def test_bad_data_is_refused_with_the_cause(points, y, message):
    with pytest.raises(ValueError, match=message):
        own_dataset(points, y)


def test_the_units_of_the_data_make_no_difference(visit):
    frames = [visit("", own_dataset(points, Y)).opened["frame"] for points in (X, X * [1e-6, 1e6] + [0, 1e9])]
    assert frames[0]["train"] == pytest.approx(frames[1]["train"])


def test_a_constant_column_does_no_harm(visit):
    assert not visit("", own_dataset(X * [1, 0] + 0.1, Y)).opened["frame"]["hasDiverged"]


def test_a_large_set_is_drawn_in_part_and_learnt_whole(visit):
    points = np.random.default_rng(0).normal(size=(10_000, 2))
    scene = visit("", own_dataset(points, points[:, 0])).opened["scene"]
    assert (len(set(scene["rows"])), sum(scene["isTest"])) == (3000, 900)
    assert scene["counts"] == {"train": 7000, "test": 3000}
