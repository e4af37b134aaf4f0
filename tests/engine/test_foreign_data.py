import operator

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import tinygrad_nn as tn
from tinygrad_nn import Value, nn


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_whose_star_means_something_else_is_refused():
    matrix, v = np.matrix(np.eye(2)), Value(np.ones((2, 2)))
    for product in (lambda: matrix * v, lambda: v * matrix):
        with pytest.raises(TypeError, match="np.asarray"):
            product()
    assert nn.Layer(2, 1, bias=False)(matrix).shape == (2, 1)


def test_a_sparse_matrix_is_told_to_become_dense():
    with pytest.raises(TypeError, match="toarray"):
        nn.Layer(2, 1)(scipy.sparse.eye(2, format="csr"))


def test_one_element_formats_as_a_number():
    assert f"{Value([0.5]):.2f}" == "0.50"


def test_a_loss_says_when_its_arguments_are_swapped():
    with pytest.raises(ValueError, match="prediction comes first"):
        nn.cross_entropy(np.zeros(4), Value(np.zeros((4, 3))))


TABLE = pd.DataFrame({"a": [1.0, 2.0], "b": pd.array([3, 4], "Int64")}, index=[7, 5])
JOINING = [np.matmul, np.dot, np.inner, np.outer, lambda a, b: np.concatenate([a, b], None), np.append]


@pytest.mark.parametrize("data", [TABLE, TABLE["a"], TABLE["b"]], ids=["frame", "series", "nullable"])
@pytest.mark.parametrize(
    "function", [operator.mul, operator.sub, operator.pow, np.maximum, np.dot, lambda a, b: np.einsum("...,...", a, b)]
)
def test_a_table_on_either_side_counts_as_its_numbers_in_their_order(function, data, run):
    def gradient(other):
        return run(lambda: tn.grad(lambda v: np.sum(function(other, v) * function(v, other)))(np.array([0.5, 2.5])))

    assert gradient(data).tolist() == gradient(data.to_numpy(float)).tolist()


@pytest.mark.parametrize("use", [operator.matmul, pd.DataFrame.dot])
def test_what_pandas_would_do_on_bare_numbers_raises_and_names_the_way_out(use):
    with pytest.raises(TypeError, match=r"table\.to_numpy\(\) @ value"):
        use(TABLE, Value([1.0, 2.0]))


class Labelled(np.lib.mixins.NDArrayOperatorsMixin):
    """Like xarray's arrays, it does each ufunc on what it holds, and holds the result."""

    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return np.array(self.data, dtype)

    def __array_ufunc__(self, ufunc, method, *operands):
        return Labelled(ufunc(*[x.data if isinstance(x, Labelled) else x for x in operands]))


def test_an_array_that_wraps_a_value_keeps_its_graph_or_raises(run):
    labelled, point = Labelled(np.array([2.0, 3.0])), np.ones(2)
    for function in (lambda v: (v * labelled).sum(), lambda v: (labelled * v).data.sum()):
        assert run(lambda function=function: tn.grad(function)(point)).tolist() == [2, 3]
    for function in (lambda v: labelled * v, lambda v: v + labelled * v, lambda v: v @ (labelled * v)):
        with pytest.raises(TypeError, match="cut"):
            run(lambda function=function: tn.jacobian(function)(point))


@pytest.mark.parametrize("function", JOINING)
def test_masked_and_sparse_operands_are_refused_by_every_function(function):
    with pytest.raises(ValueError, match="masked"):
        function(Value([1.0, 2.0]), np.ma.array([1.0, 2.0], mask=[False, True]))
    if function is not np.matmul:
        with pytest.raises(TypeError, match="toarray"):
            function(Value([1.0, 2.0]), scipy.sparse.eye_array(2))
