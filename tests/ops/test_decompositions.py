"""Decompositions, above all of matrices with equal eigenvalues or singular values, whose vectors are not unique."""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_nn as tn

WEIGHTS = np.random.default_rng(0).normal(size=(4, 4))
TIED = np.diag([1.0, 1.0, 2.0, 5.0])


def spanned(vectors):
    return (vectors @ vectors.T * WEIGHTS).sum()


def largest_eig(a):
    values, vectors = np.linalg.eig(a)
    return spanned(vectors.real[:, np.argmax(values.real)][:, None])  # newer NumPy gives complex arrays always


def polar(a):
    u, _, vt = np.linalg.svd(a)
    return (u @ vt * WEIGHTS).sum()


def differences(f, a):
    steps = 1e-5 * np.eye(a.size).reshape(-1, *a.shape)
    return np.reshape([(f(a + step) - f(a - step)) / 2e-5 for step in steps], a.shape)


UNAMBIGUOUS = {
    "eigh": (lambda a: spanned(np.linalg.eigh(a).eigenvectors[:, 2:]), TIED),
    "eigh of a stack": (lambda a: spanned(np.linalg.eigh(a).eigenvectors[0, :, 2:]), np.stack([TIED, np.eye(4)])),
    "eig": (lambda a: largest_eig(a + a.T), TIED),
    "svd": (lambda a: spanned(np.linalg.svd(a).U[:, :2]) + spanned(np.linalg.svd(a).Vh[:1].T), TIED),
    "svd of low rank": (lambda a: spanned(np.linalg.svd(a).U[:, :1]), np.eye(4, 3) * [3, 0, 0]),
    "the space of a rounded tie": (lambda a: spanned(np.linalg.eigh(a)[1][:, :2]), TIED + np.diag([0, 4e-16, 0, 0])),
    "the polar factor of a rounded tie": (polar, np.diag(1 + 4e-16 * np.arange(4))),
}


@pytest.mark.parametrize("name", UNAMBIGUOUS)
def test_a_result_that_does_not_depend_on_the_choice_has_its_gradient(name, differentiate, mode):
    f, a = UNAMBIGUOUS[name]
    expected = differences(f, a)
    assert_allclose(differentiate(f, a)[1], expected, atol=1e-7)
    assert_allclose(mode(tn.grad(f))(a), expected, atol=1e-7)


def test_forward_mode_is_not_spoilt_by_a_tie_that_is_dropped(mode):
    f, a = UNAMBIGUOUS["eigh"]
    assert_allclose(mode(lambda: tn.jvp(f, (a,), (WEIGHTS,))[1])(), (differences(f, a) * WEIGHTS).sum())


def test_a_matrix_function_at_a_tie_gives_nan_and_not_a_wrong_zero(differentiate):
    def logarithm(a):
        values, vectors = np.linalg.eigh(a)
        return (vectors * np.log(values)) @ vectors.T * WEIGHTS

    assert np.isnan(differentiate(logarithm, np.eye(4))[1]).any()


def test_a_graph_of_decompositions_that_the_first_release_pickled_gives_the_gradient_that_it_gave():
    """The file has a sum over `eigh`, `eig`, `svd`, `slogdet`, `cholesky`, `pinv`, `norm` and `std` of one leaf."""
    pickled, expected = pickle.loads(lzma.decompress(Path(__file__).with_name("linalg_0_2_0.pickle.xz").read_bytes()))
    loss, leaf = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    loss.backward()
    assert_allclose(leaf.grad, expected)


@pytest.mark.parametrize(
    ("routine", "f"),
    [
        ("eigh", lambda a: np.linalg.eigvalsh(a)[0]),
        ("eigh", lambda a: sum(map(np.sum, np.linalg.eigh(a)))),
        ("eig", lambda a: abs(np.linalg.eigvals(a)).max()),
        ("svd", lambda a: np.linalg.norm(a, "nuc")),
        ("svd", lambda a: sum(map(np.sum, np.linalg.svd(a)))),
        ("qr", lambda a: sum(map(np.sum, np.linalg.qr(a)))),
    ],
)
def test_a_gradient_reuses_the_forward_factorisation(routine, f, differentiate, monkeypatch):
    op, calls = tn.ops.TABLE[routine], []
    monkeypatch.setattr(op, "kernel", lambda a, kernel=op.kernel, **params: calls.append(a) or kernel(a, **params))
    differentiate(f, WEIGHTS)
    assert len(calls) == 1
