"""A jump whose place moves has a term in the derivative. It is refused, and kinks and fixed jumps are not."""

import math

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn.scipy import optimize, stats
from tinygrad_nn.scipy.integrate import odeint, quad, solve_ivp

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
MODES = {
    "reverse": tn.grad,
    "forward": lambda f: lambda a: tn.jvp(f, (a,), (1.0,))[1],
    "jit": lambda f: tn.jit(tn.grad(f)),
}
JUMPS = {
    "where": lambda x, a: np.where(x < a, 1.0, 0.0),
    "if": lambda x, a: 2.0 if x < a else x,
    "mask": lambda x, a: (x > a) * np.exp(x),
    "small": lambda x, a: np.exp(a * x) + 1e-3 * (x > a),
    "pulse": lambda x, a: 1.0 * ((x > a) & (x < a + 0.3)),
    "sign": lambda x, a: np.sign(x - a),
    "heaviside": lambda x, a: np.heaviside(x - a, 0.5),
    "floor": lambda x, a: np.floor(x / a),
    "remainder": lambda x, a: x % a,
    "int": lambda x, a: a * [1.0, 3.0, 2.0, 5.0][int(x / a)],
    "angle": lambda x, a: np.angle(-1 + 1j * (x - a)),
    "support": lambda x, a: stats.expon.pdf(x, loc=a),
}
# Each with the derivative of its integral over (0, 1), at a = 0.3.
HARMLESS = {
    "abs": (lambda x, a: abs(x - a), -0.4),
    "maximum": (lambda x, a: np.maximum(x, a), 0.3),
    "continuous where": (lambda x, a: np.where(x < a, a - x, 0.0), 0.3),
    "continuous if": (lambda x, a: x if x < a else a, 0.7),
    "sign times zero": (lambda x, a: np.sign(x - a) * (x - a), -0.4),
    "fixed where": (lambda x, a: np.where(x < 0.6, a, 0.0), 0.6),
    "fixed if": (lambda x, a: a if x < 0.6 else math.sin(x), 0.6),
    "fixed jump and kink": (lambda x, a: np.where(x < a, a - x, 0.0) + a * (x > 0.5), 0.8),
    "detached": (lambda x, a: np.where(x < a.detach(), a, 0.0), 0.3),
    "never reached": (lambda x, a: np.where(x < a + 1, a, 0.0), 1.0),
}


def by_quad(f, start=0.0, end=1.0):
    return quad(f, start, end)[0]


def by_solve_ivp(f, start=0.0, end=1.0):
    return solve_ivp(lambda t, y: f(t), (start, end), [0.0], max_step=0.1, **TIGHT).y[0, -1]


def by_odeint(f):
    return odeint(lambda y, t: f(t), [0.0], [0.0, 1.0], hmax=0.1, tcrit=[1.0])[-1, 0]


@pytest.mark.parametrize("integral", [by_quad, by_solve_ivp, by_odeint])
@pytest.mark.parametrize("name", JUMPS)
def test_a_jump_that_moves_with_a_parameter_is_refused(name, integral):
    with pytest.raises(ValueError, match=r"jumps at [xt] = 0\.[369] "):
        tn.grad(lambda a: integral(lambda x: JUMPS[name](x, a)))(0.3)


@pytest.mark.parametrize("integral", [by_quad, by_solve_ivp])
@pytest.mark.parametrize("name", HARMLESS)
def test_kinks_and_fixed_jumps_have_their_gradient(name, integral):
    f, slope = HARMLESS[name]
    assert tn.grad(lambda a: integral(lambda x: f(x, a)))(0.3) == pytest.approx(slope, abs=1e-6)


@pytest.mark.parametrize("integral", [by_quad, by_solve_ivp])
@pytest.mark.parametrize("mode", MODES)
def test_every_mode_refuses_a_jump_and_takes_a_kink(mode, integral):
    with pytest.raises(ValueError, match="jumps at"):
        MODES[mode](lambda a: integral(lambda x: np.where(x < a, a, 0.0)))(0.3)
    slope = MODES[mode](lambda a: integral(lambda x: np.where(x < a, a - x, 0.0)))(0.3)
    assert slope == pytest.approx(0.3, abs=1e-6)


@pytest.mark.parametrize("integral", [by_quad, by_solve_ivp])
@pytest.mark.parametrize("kink", [abs, tn.nn.relu, lambda z: np.maximum(z, 0), lambda z: np.where(z > 0, z, 0)])
def test_a_kink_that_moves_is_a_jump_for_the_second_derivative(kink, integral):
    with pytest.raises(ValueError, match="has a kink at"):
        tn.hessian(lambda a: integral(lambda x: kink(x - a)))(0.3)


def test_a_continuous_slope_has_a_second_derivative():
    assert tn.hessian(lambda a: by_quad(lambda x: np.maximum(x - a, 0) ** 2))(0.3) == pytest.approx(1.4)


def test_an_odd_value_at_one_point_is_no_jump():
    assert tn.grad(lambda a: by_quad(lambda x: np.where(x == a, 0.0, a)))(0.5) == pytest.approx(1)


def test_a_root_at_a_switch_is_no_jump():
    slope = tn.grad(lambda a: by_quad(lambda x: np.where(x > a, np.sqrt(abs(x - a)), 0.0), 0.0, 0.9))(0.3)
    assert slope == pytest.approx(-math.sqrt(0.6))


@pytest.mark.parametrize("integral", [by_quad, by_solve_ivp])
@pytest.mark.parametrize("compare", [np.less, np.less_equal])
def test_splitting_at_the_jump_gives_the_whole_derivative(compare, integral):
    def split(a):  # a**3 + 1 - a
        f = lambda x: np.where(compare(x, a), 2 * a * x, 1.0)
        return integral(f, 0.0, a) + integral(f, a, 1.0)

    assert tn.grad(split)(0.3) == pytest.approx(3 * 0.3**2 - 1, abs=1e-6)
    assert tn.hessian(split)(0.3) == pytest.approx(6 * 0.3, abs=1e-5)


@pytest.mark.parametrize("rates", [lambda t, y: np.where(y > 1, 3.0, 1.0), lambda t, y: 3.0 if y[0] > 1 else 1.0])
@pytest.mark.parametrize("span", [(0, 1), (0, -1)])
def test_a_jump_that_moves_with_the_state_is_refused(rates, span):
    with pytest.raises(ValueError, match="terminal event"):
        tn.grad(lambda y0: solve_ivp(rates, span, y0[None]).y[0, -1])(1 - span[1] / 2)


def test_an_event_at_the_jump_gives_the_whole_derivative_if_each_solve_has_its_own_branch():
    def reached(t, y):
        return y[0] - 1

    def final(y0, before):  # 1 + 3 * y0
        first = solve_ivp(before, (0, 1), y0[None], events=reached)
        return solve_ivp(lambda t, y: 3.0, (first.t[-1], 1), first.y[:, -1]).y[0, -1]

    reached.terminal = True
    assert tn.grad(final)(0.5, lambda t, y: 1.0) == pytest.approx(3)
    with pytest.raises(ValueError, match="its own branch"):
        tn.grad(final)(0.5, lambda t, y: np.where(y >= 1, 3.0, 1.0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_many_kinks_of_a_network_are_no_jumps(dtype):
    def gradient(activation):
        tn.seed(0)
        model = tn.nn.MLP(4, [32, 4], activation=activation, dtype=dtype)
        solve_ivp(lambda t, y: model(y), (0, 3), np.array([1.0, -1, 0.5, 0]), rtol=1e-6).y[:, -1].sum().backward()
        return model.layers[0].weight.grad

    expected = gradient(lambda z: np.maximum(z, 0.1 * z))
    np.testing.assert_allclose(gradient(lambda z: np.where(z > 0, z, 0.1 * z)), expected, rtol=1e-2, atol=1e-3)


def test_a_function_that_only_reads_the_numbers_of_values_is_still_scipys_own():
    model = tn.nn.MLP(1, [4, 1])
    for rates in (lambda t, y: model(y).data, lambda t, y: tn.grad(lambda z: np.where(z > 0, z, 0).sum())(y)):
        assert type(solve_ivp(rates, (0, 1), [1.0]).y) is np.ndarray


@pytest.mark.parametrize(
    "find", [optimize.brentq, optimize.bisect, lambda f, *ends: optimize.root_scalar(f, bracket=ends).root]
)
def test_a_jump_over_zero_is_no_root(find):
    crossing = lambda a, height: find(lambda x: x - a + np.where(x < 0.3, -height, height), -2, 2)
    assert crossing(tn.Value(0.5), 1.0).item() == pytest.approx(0.3)
    with pytest.raises(Exception, match="jump over 0"):
        tn.grad(crossing)(0.5, 1.0)
    assert tn.grad(crossing)(0.5, 0.1) == pytest.approx(1)


def test_a_kink_at_an_event_is_no_jump():
    def lands(t, y):
        return y[0] - 1

    lands.terminal = True
    rates = lambda t, y: [y[1], np.where(y[0] < 1, 50 * (1 - y[0]), 0.0)]
    time = lambda height: solve_ivp(rates, (0, 9), np.stack([height, -2.0]), events=lands, **TIGHT).t[-1]
    assert tn.grad(time)(3.0) == pytest.approx(0.5)


@pytest.mark.parametrize("place", [0.3, 0.47, 0.61])
@pytest.mark.parametrize("ramp", [lambda z: np.clip(100 * z, 0, 1), lambda z: (1 + np.tanh(1000 * z)) / 2])
def test_the_narrow_derivative_of_a_steep_ramp_is_not_passed_over(ramp, place):
    assert tn.grad(lambda a: by_quad(lambda x: ramp(x - a)))(place) == pytest.approx(-1, abs=1e-6)
    tail = lambda a: by_quad(lambda x: ramp(x - a) * np.exp(-x), 0.0, np.inf)
    assert tn.grad(tail)(place) == pytest.approx(-tail(place), abs=1e-5)
    for span in (0, 1), (1, 0):
        final = lambda a, span=span: solve_ivp(lambda t, y: ramp(t - a), span, [0.0]).y[0, -1]
        assert tn.grad(final)(place) == pytest.approx(span[0] - span[1], abs=0.02)
