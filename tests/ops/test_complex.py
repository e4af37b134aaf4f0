"""The one convention for complex gradients, in the transforms, the checks and users' own ops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_nn as tn
import tinygrad_nn.testing
from tinygrad_nn import Value

Z = np.array([1 + 2j, -0.5 + 0.3j, 0.7 - 1j])


def test_the_gradient_is_the_slope_in_the_real_part_plus_i_times_that_in_the_imaginary_part(mode, differentiate):
    assert mode(tn.grad(lambda z: abs(z) ** 2))(3 + 4j) == pytest.approx(6 + 8j)
    assert differentiate(lambda z: 2 * z.real + 5 * z.imag, 3 + 4j) == (26, 2 + 5j)


def test_a_real_operand_gets_a_real_gradient(differentiate):
    _, gradient = differentiate(lambda x: np.exp(1j * x).imag, np.float32([0, 1]))
    assert_allclose(gradient, np.cos(np.float32([0, 1])), rtol=1e-6, strict=True)


def test_single_precision_stays_single(differentiate):
    value, gradient = differentiate(lambda z: np.angle(np.fft.fft(2j * z)) + abs(z).std(), Z.astype("F"))
    assert (value.dtype, gradient.dtype) == (np.float32, np.complex64)


def test_what_a_selection_dropped_adds_nothing(differentiate):
    rows = np.stack([Z, Z * np.nan])
    assert_allclose(differentiate(lambda w: abs(np.fft.fft(rows * w)[0]) ** 2, 1 + 0j)[1], 6 * np.sum(abs(Z) ** 2))


def test_jvp_and_vjp_are_adjoint(mode):
    def f(z):
        return np.conj(z) * np.fft.ifft(z) / abs(z)

    tangent, cotangent = Z[::-1] * 1j, Z**2
    pushed = mode(lambda z: tn.jvp(f, (z,), (tangent,))[1])(Z)
    (pulled,) = mode(lambda z: tn.vjp(f, z)[1](cotangent))(Z)
    assert_allclose(pushed, (f(Z + 1e-6 * tangent) - f(Z - 1e-6 * tangent)) / 2e-6)
    assert_allclose(np.vdot(cotangent, pushed).real, np.vdot(pulled, tangent).real)


def test_jacobians(mode):
    assert_allclose(mode(tn.jacobian(lambda x: np.exp(1j * x).sum()))(Z.real), 1j * np.exp(1j * Z.real))
    assert_allclose(mode(tn.jacobian(lambda z: abs(z) ** 2))(Z), np.diag(2 * Z))
    assert_allclose(mode(tn.jacobian(np.sin, holomorphic=True))(Z), np.diag(np.cos(Z)))
    assert_allclose(mode(tn.hessian(lambda z: np.sum(z**3), holomorphic=True))(Z), np.diag(6 * Z))
    for ambiguous in (tn.jacobian(np.conj), tn.hessian(np.linalg.norm), tn.jacobian(abs, holomorphic=True)):
        with pytest.raises(TypeError, match="holomorphic"):
            ambiguous(Z)


def test_vmap_of_a_complex_gradient(mode):
    gradient = tn.grad(lambda z: abs(np.linalg.eigvals(np.outer(z, Z) + np.diag(np.fft.fft(z)))).max())
    batch = np.stack([Z, Z**2])
    assert_allclose(mode(tn.vmap(gradient))(batch), [gradient(z) for z in batch])


def test_eigenvalues_are_real_or_complex_as_numpys_are(mode):
    for matrix in ([[0.0, -1.0], [1.0, 0.0]], [[2.0, 1.0], [0.0, 3.0]]):
        assert_allclose(mode(np.linalg.eig)(Value(matrix))[0].data, np.linalg.eig(matrix)[0], strict=True)
        assert_allclose(tn.vmap(np.linalg.eigvals)(np.array([matrix]))[0], np.linalg.eigvals(matrix))


def test_eigenvalues_are_complex_where_the_numbers_are_not_known_yet():
    total = tn.jit(tn.grad(lambda a: np.linalg.eigvals(a).sum().real), trace_once=True)
    for matrix in ([[2.0, 1.0], [0.0, 3.0]], [[0.0, -1.0], [1.0, 0.0]]):
        assert_allclose(total(np.array(matrix)), np.eye(2), atol=1e-15)


def test_the_tail_of_a_beam_may_be_subnormal(differentiate):
    assert_allclose(differentiate(abs, [3e-310 + 4e-310j, 0])[1], [0.6 + 0.8j, 0])


def test_an_op_of_ones_own_with_a_complex_result(differentiate):
    turn = tn.Op.elementwise(lambda x: np.exp(1j * x))(lambda y, x: 1j * y)
    squares = tn.Op.general(lambda z: z[::-1] ** 2, holomorphic=True)(lambda g, y, z: 2 * z * g[::-1])
    assert_allclose(differentiate(lambda x: squares(turn(x)).imag, Z.real)[1], 2 * np.cos(2 * Z.real))


def test_gradcheck_moves_both_parts():
    assert tn.gradcheck(lambda z, x: np.conj(z) * np.exp(z * x), Z.astype("F"), 0.5, order=2).elements == 7
    tn.gradcheck(lambda z: np.sum(abs(z) ** 2), Z, gradient=lambda z: 2 * z)
    with pytest.raises(tn.GradientError, match=r"z\[0\]\.imag = 2 is wrong"):
        tn.gradcheck(lambda z: np.sum(abs(z) ** 2), Z, gradient=lambda z: 2 * z.conj())


def test_gradcheck_blames_a_rule_that_forgets_to_conjugate():
    @tn.Op.general(lambda z: z**2)
    def square(g, y, z):
        return 2 * z * g

    with pytest.raises(tn.GradientError, match="The rule of square is wrong"):
        tn.gradcheck(lambda z: np.sin(square(z)), Z)


def test_property_tests_draw_complex_numbers():
    tn.testing.check(lambda z: np.sin(z) * z.real, tn.testing.values(dtype=complex), examples=5)


def test_diagnose_shows_complex_numbers():
    z = Value([1 + 1j, 2j])
    (finding,) = tn.diagnose(np.sum(abs(np.sqrt(z - 2j) + 1)))
    assert finding.op == "sqrt" and "sqrt(0+0j)" in finding.message
    assert not tn.diagnose(np.linalg.norm(np.tanh(Value(np.outer(Z, Z)) @ Z) @ Value(np.outer(Z, Z))))


def test_the_two_parts_are_views(differentiate):
    def f(x):
        z = x * (1 + 2j)
        follower = z.imag[::-1]
        z.imag[0] = x[1] ** 2
        z[1:].real *= x[0]
        z.imag = z.imag + 1
        return abs(z) + follower

    x = Z.real
    value, gradient = differentiate(f, x)
    assert_allclose(value, f(x))
    assert_allclose(gradient, [np.sum(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(3)])


def test_the_checks_name_an_op_with_several_results():
    (finding,) = tn.diagnose(np.linalg.eigh(Value(np.eye(2))).eigenvectors[0, 1])
    assert finding.op == "eigh" and "coincide" in finding.message
    (finding,) = tn.diagnose(np.linalg.slogdet(Value(np.ones((2, 2)))).logabsdet)
    assert finding.op == "slogdet" and "singular" in finding.message
    matrix = Value(np.diag([1.0, 2.0]))
    assert not tn.diagnose(np.sum(np.linalg.qr(matrix + 1).Q @ matrix))
    with tn.debug():
        np.linalg.svd(matrix).S.sum().backward()
    assert tn.gradcheck(lambda a: np.linalg.eigvalsh(a)[0], np.eye(2)).kinks[0].ops == ("eigh",)


@pytest.mark.filterwarnings("error")
def test_real_and_complex_arguments_side_by_side(mode):
    by_z, by_x = mode(tn.grad(lambda z, x: np.sum(abs(z * x) ** 2), (0, 1)))(Z, Z.real)
    assert_allclose(by_z, 2 * Z * Z.real**2, strict=True)
    assert_allclose(by_x, 2 * Z.real * abs(Z) ** 2, strict=True)
