"""Roots, differential equations and integrals, against derivatives that are known in closed form."""

import math
import sys

import numpy
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.sparse

import tinygrad_nn as tn
import tinygrad_nn.numpy as np
from tinygrad_nn import Value
from tinygrad_nn.scipy import integrate, optimize
from tinygrad_nn.scipy.sparse import linalg

TIGHT = {"rtol": 1e-8, "atol": 1e-10}
square = lambda x, a: x * x - a

SQUARE_ROOTS = {
    "brentq": lambda a: optimize.brentq(square, 0, 9, args=(a,)),
    "brentq of a closure": lambda a: optimize.brentq(lambda x: x * x - a, 0, 9),
    "brentq with a branch": lambda a: optimize.brentq(lambda x: x * x - a if x > 1 else -1.0, 0, 9),
    "brentq's report": lambda a: optimize.brentq(square, 0, a, a, full_output=True)[1].root,
    "bisect": lambda a: optimize.bisect(square, 0, 9, a),
    "newton from the root": lambda a: optimize.newton(square, 2.0, lambda x, a: 2 * x, (a,)),
    "newton from a Value": lambda a: optimize.newton(lambda x: x * x - a, a),
    "halley": lambda a: optimize.newton(lambda x: x * x - a, 1.0, lambda x: 2 * x + 0 * a, fprime2=lambda x: 2),
    "root_scalar": lambda a: optimize.root_scalar(square, a, bracket=[0, 9]).root,
    "root_scalar with its slope": lambda a: optimize.root_scalar(lambda x: (x * x - a, 2 * x), x0=1, fprime=True).root,
    "fsolve": lambda a: optimize.fsolve(square, 1, a)[0],
    "fsolve of a gradient": lambda a: optimize.fsolve(tn.grad(lambda x: np.sum(x**3 / 3 - a * x)), [1.0])[0],
    "root with its Jacobian": lambda a: optimize.root(lambda x: (x * x - a, np.diag(2 * x)), [1, 3], jac=True).x[1],
    "root by lm": lambda a: optimize.root(lambda x: [x[0] ** 2 - a + 1, x[0] ** 2 - a - 1], 1, method="lm").x[0],
    "root by krylov": lambda a: optimize.root(square, np.ones((2, 2)), a, "krylov", tol=1e-10).x[0, 1],
    "fixed_point": lambda a: optimize.fixed_point(lambda x: (x + a / x) / 2, 1.0),
    "fixed_point that broadcasts": lambda a: optimize.fixed_point(lambda x: (x + a * np.ones(2) / x) / 2, 1.0)[1],
    "a root of an eigenvalue": lambda a: optimize.brentq(
        lambda x: np.linalg.eigh([[0, x], [x, 0]])[0][1] ** 2 - a, 1, 9
    ),
    "a root of an integral": lambda a: optimize.brentq(lambda x: integrate.quad(lambda t: 2 * t, 0, x)[0] - a, 0, 9),
}


@pytest.mark.parametrize("name", SQUARE_ROOTS)
def test_a_root_has_its_derivatives_to_third_order(name):
    root = SQUARE_ROOTS[name]
    assert type(root(4.0)) is not Value
    found = [*tn.value_and_grad(root)(4.0), tn.grad(tn.grad(tn.grad(root)))(4.0)]
    assert found == pytest.approx([2, 1 / 4, 3 / 256], rel=1e-6)


@pytest.mark.parametrize("name", ["brentq with a branch", "halley", "root with its Jacobian"])
def test_roots_are_batched(name):
    numpy.testing.assert_allclose(tn.vmap(tn.grad(SQUARE_ROOTS[name]))(np.array([4.0, 16.0])), [1 / 4, 1 / 8])


def test_a_jitted_root_is_compiled_once():
    compiled = tn.jit(tn.grad(SQUARE_ROOTS["brentq of a closure"]))
    assert [compiled(a) for a in (1.0, 4.0)] == pytest.approx([1 / 2, 1 / 4])
    count = compiled.compiles
    assert compiled(16.0) == pytest.approx(1 / 8) and compiled.compiles == count


def test_a_large_system_needs_no_dense_jacobian():
    size = 20_000
    solve = lambda a: optimize.fixed_point(lambda x: a + np.roll(x, 1) / 2, np.zeros(size), method="iteration")
    expected = np.zeros(size)
    expected[-np.arange(60)] = 0.5 ** np.arange(60)
    numpy.testing.assert_allclose(tn.grad(lambda a: solve(a)[0])(np.ones(size)), expected, atol=1e-8)


def test_newton_refuses_the_gradient_of_coupled_equations():
    with pytest.raises(ValueError, match="coupled"):
        tn.grad(lambda a: optimize.newton(lambda x: x + 0.01 * x[::-1] - a, np.ones(2)).sum())(np.array([1.0, 2.0]))


def test_a_complex_root():
    root = lambda a: optimize.newton(lambda z: z * z + a, 0.5 + 1j).imag
    assert tn.value_and_grad(root)(4.0) == pytest.approx((2, 1 / 4))


FAILURES = {
    "brentq": lambda a: optimize.brentq(square, 0, 9, a, maxiter=2, disp=False),
    "newton": lambda a: optimize.newton(square, 100.0, args=(a,), maxiter=2, disp=False),
    "fsolve": lambda a: optimize.fsolve(square, 1.0, -a)[0],
    "root": lambda a: optimize.root(square, 1.0, -a).x[0],
    "solve_ivp": lambda a: integrate.solve_ivp(lambda t, y: a * y * y, (0, 1), [1.0]).y[0, -1],
    "odeint": lambda a: integrate.odeint(lambda y, t: np.cos(a * 100 * t), 1.0, [0, 9], mxstep=5)[-1, 0],
    "quad": lambda a: integrate.quad(lambda x: a / x, 0, 1, limit=5)[0],
    "cg": lambda a: linalg.cg(scipy.sparse.diags(np.arange(1.0, 9)), a * np.ones(8), maxiter=2)[0][0],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FAILURES)
def test_a_solve_that_did_not_converge_has_a_value_but_no_gradient(name, mode):
    assert type(FAILURES[name](Value(4.0))) is Value
    with pytest.raises(ValueError, match="did not converge"):
        mode(tn.grad(FAILURES[name]))(4.0)


@pytest.mark.filterwarnings("ignore")
def test_failure_is_also_told_in_forward_mode_and_in_a_batch():
    with pytest.raises(ValueError, match="did not converge"):
        tn.jvp(FAILURES["root"], (4.0,), (1.0,))
    with pytest.raises(ValueError, match="did not converge"):
        tn.vmap(tn.grad(FAILURES["root"]))(np.array([-4.0, 4.0]))


def test_scipys_warnings_and_errors_are_kept():
    with pytest.warns(RuntimeWarning, match="progress"):
        FAILURES["fsolve"](Value(4.0))
    with pytest.warns(scipy.integrate.IntegrationWarning):
        FAILURES["quad"](Value(4.0))
    with pytest.raises(ValueError, match="different signs"):
        optimize.brentq(square, 3, 9, Value(4.0))


def test_a_function_that_cuts_the_graph_raises():
    with pytest.raises(TypeError, match="gradient"):
        tn.grad(lambda a: optimize.brentq(lambda x: math.exp(x) - a, 0, 9))(4.0)
    with pytest.raises(TypeError, match="gradient"):
        tn.grad(lambda k: integrate.odeint(lambda y, t: math.exp(k) if t > 0.5 else 0.0, 0.0, [0, 1])[-1, 0])(1.0)


@pytest.mark.parametrize("method", ["RK45", "RK23", "DOP853", "Radau", "BDF", "LSODA"])
def test_decay_has_a_gradient_for_its_rate_state_and_span(method):
    def end(k, y0, t0, t1):
        return integrate.solve_ivp(lambda t, y, k: -k * y, (t0, t1), [y0], method, args=(k,), rtol=1e-5).y[0, -1]

    y = 3 * math.exp(-2)
    assert tn.grad(end, (0, 1, 2, 3))(2.0, 3.0, 0.5, 1.5) == pytest.approx((-y, y / 3, 2 * y, -2 * y), rel=3e-4)


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
def test_a_stiff_system(method):
    matrix = np.array([[-1e5, 1e5], [1.0, -2.0]])
    solve = lambda a: integrate.solve_ivp(lambda t, y: a @ y, (0, 2), [1, 2], method, jac=lambda t, y: a, rtol=1e-5)
    exact = scipy.linalg.expm_frechet(2 * matrix.T, np.outer([2, 0], [1, 2]))[1]
    numpy.testing.assert_allclose(tn.grad(lambda a: solve(a).y[0, -1])(matrix), exact, rtol=1e-3)


def test_the_gradient_is_accurate_where_the_solution_is_at_rest():
    end = lambda a: integrate.solve_ivp(lambda t, y: a * np.sin(20 * t) - y, (0, 2), [0.0], **TIGHT).y[0, -1]
    exact = (math.sin(40) - 20 * math.cos(40) + 20 * math.exp(-2)) / 401
    assert tn.grad(lambda a: 1e-12 * end(a))(0.0) == pytest.approx(1e-12 * exact, rel=1e-6, abs=0)


def test_a_function_may_branch_on_time_and_read_it_as_a_number(mode):
    forcing = scipy.interpolate.interp1d([-1, 9], [-1, 9])

    def end(a, b):
        rates = lambda t, y: a * math.cos(t) if t < 1 else b * forcing(t)
        return integrate.solve_ivp(rates, (0, 2), [0.0], rtol=1e-6, atol=1e-8).y[0, -1] ** 2 / 2

    y = math.sin(1) + 3
    assert mode(tn.grad(end, (0, 1)))(1.0, 2.0) == pytest.approx((y * math.sin(1), y * 1.5), rel=1e-3)


def test_a_function_that_reads_the_time_is_batched_and_has_a_hessian():
    end = lambda k: integrate.odeint(lambda y, t: k * math.cos(t) * y, 1.0, [0, 0.5], rtol=1e-6)[-1, 0]
    k, sine = np.array([1.0, 2.0]), math.sin(0.5)
    numpy.testing.assert_allclose(tn.vmap(tn.grad(end))(k), sine * np.exp(k * sine), rtol=1e-5)
    assert tn.hessian(end)(1.0) == pytest.approx(sine**2 * math.exp(sine), rel=1e-5)


def test_a_later_change_to_a_closure_is_harmless_or_raises():
    def total(rates, rate_of):
        ends = []
        for k in rates:
            ends.append(integrate.odeint(lambda y, t: -k * rate_of(t) * y, 1.0, [0, 1])[-1, 0])  # noqa: B023
        return sum(ends)

    numpy.testing.assert_allclose(tn.grad(total)(np.array([1.0, 2.0]), lambda t: 1), -np.exp([-1, -2]), rtol=1e-6)
    with pytest.raises(RuntimeError, match="has changed since the solve"):
        tn.grad(total)(np.array([1.0, 2.0]), math.cos)
    dose, k = [1.0], Value(1.0)
    end = integrate.odeint(lambda y, t: k * dose[0] * math.cos(t), 0.0, [0, 1])[-1, 0]
    dose[0] = 2.0
    with pytest.raises(RuntimeError, match="has changed since the solve"):
        end.backward()


def test_rates_may_be_written_into_an_array():
    k = Value(2.0)

    def rates(t, y):
        result = numpy.zeros_like(y)
        result[0] = -k * y[0]
        return result

    integrate.solve_ivp(rates, (0, 1), [1.0], **TIGHT).y[0, -1].backward()
    assert k.grad == pytest.approx(-math.exp(-2))


def test_a_module_is_trained_through_an_equation():
    layer = tn.nn.Layer(12, 12, dtype=np.float64)
    y0 = np.linspace(-1, 1, 12)
    integrate.odeint(lambda y, t: layer(y), y0, [0, 1])[-1].sum().backward()
    joined = np.block([[layer.weight.data, layer.bias.data[:, None]], [np.zeros((1, 13))]])
    exact = scipy.linalg.expm_frechet(joined.T, np.outer(np.r_[np.ones(12), 0], np.r_[y0, 1]))[1]
    numpy.testing.assert_allclose(np.c_[layer.weight.grad, layer.bias.grad], exact[:12], atol=1e-6)


def test_times_have_gradients_and_may_repeat_or_run_backward():
    total = lambda t: integrate.odeint(lambda t, y: y, 1.0, t, tfirst=True).sum()
    y = np.exp([-0.5, -0.5, -1])
    numpy.testing.assert_allclose(tn.grad(total)(np.array([1, 0.5, 0.5, 0])), [-y.sum(), *y], rtol=1e-6)


def test_dense_output_has_gradients():
    at = lambda k, t: integrate.solve_ivp(lambda t, y: -k * y, (0, 2), [1.0], dense_output=True, **TIGHT).sol(t)[0]
    assert tn.grad(at, (0, 1))(2.0, 0.5) == pytest.approx((-0.5 / math.e, -2 / math.e), rel=1e-6)


def test_an_event_moves_with_the_parameters():
    def landing(height, gravity, ground):
        hit = lambda t, y: y[0] - ground
        hit.terminal = True
        fall = integrate.solve_ivp(lambda t, y: [y[1], -gravity], (0, 9), [height, 0], events=hit, **TIGHT)
        return np.array([fall.t_events[0][0], fall.t[-1], fall.y_events[0][0, 1], fall.y[1, -1]])

    def exact(height, gravity, ground):
        time = np.sqrt(2 * (height - ground) / gravity)
        return np.array([time, time, -gravity * time, -gravity * time])

    found, expected = [tn.jacobian(f, (0, 1, 2))(5.0, 9.8, 1.0) for f in (landing, exact)]
    numpy.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_batch_without_t_eval_has_the_first_and_last_states():
    solve = lambda k: integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], vectorized=True, **TIGHT).y[0]
    numpy.testing.assert_allclose(tn.vmap(solve)(np.array([1.0, 2.0])), np.exp([[0, -1], [0, -2]]), rtol=1e-6)
    with pytest.raises(TypeError, match="dense_output= needs the numbers"):
        tn.vmap(lambda y: integrate.solve_ivp(lambda t, y: y, (0, 1), y, dense_output=True).y)(np.ones((2, 1)))


def test_a_complex_state():
    end = lambda w: integrate.solve_ivp(lambda t, y: -1j * w * y, (0, 1), [1 + 0j], **TIGHT).y[0, -1].imag
    assert (tn.grad(end)(2.0), tn.hessian(end)(2.0)) == pytest.approx((-math.cos(2), math.sin(2)), rel=1e-6)


@pytest.mark.parametrize(
    ("integral", "exact"),
    [
        (lambda k: integrate.quad(lambda x: np.exp(-k * x * x), -np.inf, np.inf), lambda k: np.sqrt(np.pi / k)),
        (lambda k: integrate.quad(lambda x, k: x ** (k - 2.5), 0, 1, k), lambda k: 1 / (k - 1.5)),
        (lambda k: integrate.quad(lambda x: k**2 * math.exp(-x), 0, np.inf), lambda k: k**2),
        (lambda k: integrate.quad(np.exp, -np.inf, k), np.exp),
        (lambda k: integrate.quad(lambda x: k**2 if x < 1 else k, 0, 3, points=[1]), lambda k: k**2 + 2 * k),
        (lambda k: integrate.quad(lambda x: np.exp(-k * x), 0, np.inf, weight="cos", wvar=1), lambda k: k / (k**2 + 1)),
        (lambda k: integrate.quad(lambda x: np.exp(1j * k * x), 0, 1, complex_func=True), lambda k: np.sin(k) / k),
    ],
)
def test_an_integral_has_two_derivatives(integral, exact):
    value = lambda k: np.real(integral(k)[0])
    for transform in (tn.value_and_grad, tn.hessian):
        assert transform(value)(2.0) == pytest.approx(transform(exact)(2.0), rel=1e-6)


def test_a_parameter_of_a_weight_has_no_derivative():
    with pytest.raises(TypeError, match="no derivative"):
        tn.grad(lambda w: integrate.quad(np.exp, 0, 1, weight="cos", wvar=w)[0])(1.0)


def test_sparse_solvers_never_make_the_matrix_dense(mode):
    size = 200_000
    matrix = scipy.sparse.diags([-1.0, 4.0, -2.0], [-1, 0, 1], (size, size), format="csr")
    symmetric = matrix + matrix.T
    total = lambda b: (
        (matrix @ linalg.spsolve(matrix, b)).sum() + linalg.cg(symmetric, symmetric @ b, rtol=1e-9)[0].sum()
    )
    numpy.testing.assert_allclose(mode(tn.grad(total))(np.ones(size)), 2, rtol=1e-5)


def test_cg_takes_an_operator_that_closes_over_a_value():
    def total(k, b):
        operator = linalg.LinearOperator((2, 2), lambda x: k * x * [1, 2], dtype=float)
        return linalg.cg(operator, b)[0].sum()

    assert tn.grad(total)(2.0, np.ones(2)) == pytest.approx(-1.5 / 4)
    numpy.testing.assert_allclose(tn.grad(total, 1)(2.0, np.ones(2)), [1 / 2, 1 / 4])


def test_a_solver_works_inside_scan():
    step = lambda x, _: (optimize.brentq(lambda r: r * r - x, 0, 99), None)
    assert tn.grad(lambda x: tn.scan(step, x, length=2)[0])(16.0) == pytest.approx(1 / 32)


@pytest.mark.parametrize("cos", [np.cos, math.cos])
def test_a_jitted_step_trains_through_an_equation(cos):
    def train(wrap):
        weight = tn.nn.Parameter(np.array([0.5, -1.0]))
        optimizer = tn.optim.SGD([weight], lr=0.1)

        @wrap
        def step():
            optimizer.zero_grad()
            integrate.solve_ivp(lambda t, y: weight * y * cos(t), (0, 1), [1, 2]).y[:, -1].sum().backward()
            optimizer.step()

        for _ in range(4):
            step()
        return weight.data

    numpy.testing.assert_allclose(train(tn.jit), train(lambda step: step))


def test_a_solve_that_needs_no_gradient_may_use_math_inside_a_transform():
    scaled = lambda a: a * optimize.fsolve(lambda x: [math.cos(x[0]) - x[0]], np.zeros(1))[0]
    assert tn.grad(scaled)(1.0) == pytest.approx(0.7390851)
    with pytest.raises(TypeError, match="gradient"):
        tn.grad(lambda y0: integrate.odeint(lambda y, t: math.sin(y[0]), y0, [0, 1])[-1, 0])(1.0)


def test_a_banded_stiff_equation():
    size = 100
    start = np.sin(np.pi * np.arange(1, size + 1) / (size + 1))
    rates = lambda u, t, k: k * np.diff(np.r_[0, u, 0], 2) * size**2
    end = lambda k: integrate.odeint(rates, start, [0, 0.1], (k,), ml=1, mu=1, rtol=1e-6)[-1] @ start / (start @ start)
    decay = 0.4 * (size * math.sin(math.pi / 2 / (size + 1))) ** 2
    assert tn.grad(end)(1.0) == pytest.approx(-decay * math.exp(-decay), rel=1e-4)


@pytest.mark.parametrize(
    "solve",
    [
        lambda a: scipy.optimize.minimize(lambda x: ((x - a) ** 2).sum(), [1.0]).x,
        lambda a: scipy.optimize.minimize(lambda x: ((x - a) ** 2).sum(), [1.0], method="Nelder-Mead").x,
        lambda a: scipy.optimize.leastsq(lambda x: x - a, [1.0])[0],
        lambda a: scipy.optimize.least_squares(lambda x: x - a, [1.0]).x,
        lambda a: scipy.optimize.curve_fit(lambda t, k: k * t / a, [1.0, 2.0, 3.0], [1.0, 2.01, 2.99])[0],
    ],
)
def test_scipys_minimisers_say_what_to_do_about_a_value(solve):
    tracer = sys.gettrace()
    with pytest.raises(Exception, match="tn.no_grad.*root finder" if tracer is None else None):
        solve(tn.Value(2.0))
    assert sys.gettrace() is tracer
    with tn.no_grad():
        assert solve(tn.Value(2.0))[0] == pytest.approx(2, abs=0.01)


def test_a_minimum_is_differentiated_as_a_root_of_the_gradient():
    argmin = lambda a: optimize.root(tn.grad(lambda x: (np.exp(x) - a * x).sum()), [0.0]).x[0]
    assert tn.grad(argmin)(2.0) == pytest.approx(0.5)
