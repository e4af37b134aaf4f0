"""Decompositions of matrices with equal eigenvalues or singular values, whose vectors are then not unique."""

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
    return spanned(vectors[:, np.argmax(values)][:, None])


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
