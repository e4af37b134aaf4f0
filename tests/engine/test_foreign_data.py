import numpy as np
import pytest
import scipy.sparse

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
