"""gradcheck passes what is right, fails what is wrong, says why, and leaves everything as it was."""

import gc
import math
import pickle
import random
import weakref

import numpy as np
import pandas as pd
import pytest

import tinygrad_nn as tn
from tinygrad_nn import GradientError, Value, gradcheck, nn, ops

RNG = np.random.default_rng


def failure(*args, **kwargs):
    with pytest.raises(GradientError) as caught:
        gradcheck(*args, **kwargs)
    return caught.value


def sine(name, rule):
    return tn.Op.elementwise(lambda x: np.sin(x), name=name)(rule)


slightly_off = sine("slightly_off", lambda y, x: 1.001 * np.cos(x))


@pytest.mark.parametrize(
    "f, x",
    [
        (np.exp, np.float32([-3, 0.1, 50])),
        (np.exp, Value(np.float32(1.5))),
        (np.exp, [-700.0, 0.0, 700.0]),
        (lambda x: x * x, 1e12),
        (lambda x: x * x, 1e-200),
        (np.log, 1e-9),
        (np.log, [1e-300, 1e-9, 1.0, 1e300]),
        (np.sin, 1e6),
        (lambda x: x**-1e-13, 1e-11),
        (np.sin, 1e12),
        (np.cos, 0.0),
        (np.tanh, [-1000.0, -20.0, 1e-8, 10.0]),
        (lambda x: np.sin(1e5 * x), 0.3),
        (lambda x: np.exp(-((1e4 * x) ** 2)), 1e-4),
        (lambda x: (x + 1e8) - 1e8, 0.7),
        (lambda x: 1e20 + x, 1.0),
        (lambda x: x / x, 3.0),
        (lambda x: 1 / (x - 1), 1 + 1e-6),
        (lambda x: abs(x - 1), 1 + 1e-7),
        (lambda x: x * abs(x), 0.0),
        (lambda x: x**1.5, 0.0),
        (lambda x: np.sum(x * x), [1e-6, 1e6]),
        (lambda x: np.where(x > 0, np.sqrt(x), x), [-9.0, 4.0]),
        (lambda x: np.where(x > 0, x, -np.inf), [-9.0, 4.0]),
        (lambda x: x[x > 0], [-1.0, 2.0]),
        (lambda x: x * x if x > 0 else x, 2),
        (np.floor, 0.5),
        (np.sum, np.empty((0, 3))),
    ],
)
def test_a_right_gradient_passes_at_any_scale(f, x):
    report = gradcheck(f, x)
    assert report and not report.kinks and report.elements == np.size(x)


@pytest.mark.parametrize("offset", [0, 1, 1000])
@pytest.mark.parametrize("x", [0.0, 1e-9, 2.0])
def test_a_tiny_slope_reported_as_zero_fails(x, offset):
    faint = tn.Op.elementwise(lambda x: offset + 1e-6 * x, name="faint")(lambda y, x: 0)
    error = failure(faint, x)
    assert (error.op, error.analytic, error.numeric) == ("faint", 0, pytest.approx(1e-6, rel=1e-3))


def test_a_failure_names_the_input_the_element_both_numbers_and_the_op():
    error = failure(lambda a, b: np.sum(a * np.exp(slightly_off(b[1, 2]))), np.ones(2), np.zeros((2, 3)))
    assert (error.op, error.input, error.index) == ("slightly_off", "b", (1, 2))
    assert (error.analytic, error.numeric) == pytest.approx((2.002, 2))
    assert all(part in str(error) for part in ["b[1, 2]", "2.002", "give 2 ", "rule of slightly_off"])
    assert pickle.loads(pickle.dumps(error)).index == (1, 2)


def test_a_wrong_rule_too_faint_for_the_result_to_show_is_still_found():
    assert failure(lambda x: 1e15 + slightly_off(x), 1.0).op == "slightly_off"


def test_a_rule_that_forgets_the_upstream_gradient_fails():
    total = tn.Op.general(lambda x: np.sum(x * x), name="total")(lambda g, y, x: 2 * x)
    assert failure(total, np.array([1.0, 2.0])).op == "total"


def test_a_rule_that_gives_nan_is_named():
    assert failure(sine("undefined", lambda y, x: x * np.nan), 1.0).op == "undefined"


def test_a_kernel_that_rounds_to_float32_raises_no_alarm():
    coarse = tn.Op.elementwise(lambda x: np.exp(x.astype(np.float32)).astype(float), name="coarse")(lambda y, x: y)
    assert not gradcheck(coarse, RNG(0).normal(size=10)).kinks


class TestKinks:
    def test_abs_at_zero_is_a_kink(self):
        report = gradcheck(lambda x: abs(x), np.array([1.0, 0.0]))
        assert report.kinks == [tn.checks.Kink("x", (1,), -1, 1, 0, 1, ("absolute",))]
        assert "kink at x[1]" in str(report)

    @pytest.mark.parametrize(
        "f",
        [ops.relu, np.max, np.sign, np.floor, lambda x: ops.relu(x) - ops.relu(-x), lambda x: np.where(x > 0, x, 0)],
    )
    def test_ties_jumps_and_kinks_that_cancel_are_not_wrong_rules(self, f):
        assert len(gradcheck(f, np.zeros(3)).kinks) == 3

    @pytest.mark.parametrize("size", [1, 5000])
    def test_a_kink_hides_no_fault(self, size):
        assert failure(lambda x: abs(x) + slightly_off(x), np.zeros(size)).op == "slightly_off"
        assert "no gradient arrives" in str(failure(lambda x: abs(x) + x.detach(), np.zeros(size)))

    def test_a_lasting_tie_hides_no_cut(self):
        assert "no gradient arrives" in str(failure(lambda x: np.max(ops.relu(x)) + x * x.detach(), [-1.0, -2.0]))

    def test_a_jump_is_called_one(self):
        assert "the function jumps" in str(gradcheck(np.floor, 1.0))

    def test_a_slope_outside_both_sides_is_a_wrong_rule(self):
        steep = tn.Op.elementwise(lambda x: abs(x), name="steep")(lambda y, x: np.where(x == 0, 5, np.sign(x)))
        assert failure(steep, 0.0).op == "steep"

    def test_a_special_case_with_the_wrong_slope_fails(self):
        assert "special case" in str(failure(lambda x: np.where(x == 0, 0, np.sin(x)), 0.0))


class TestReasons:
    @pytest.mark.parametrize("cut", [Value.detach, lambda x: x.data, lambda x: Value(x.data), lambda x: x.item()])
    def test_a_detached_input(self, cut):
        error = failure(lambda x: cut(x) ** 2, 3.0)
        assert "no gradient arrives there" in str(error) and error.op is None

    def test_a_path_that_is_cut(self):
        assert "one of the paths from x" in str(failure(lambda x: x * x.detach(), 3.0))

    @pytest.mark.parametrize("noise", [nn.Dropout(0.5), nn.Dropout(0.05), lambda x: x * np.random.rand()])
    def test_randomness(self, noise):
        tn.seed(0)
        assert "not deterministic" in str(failure(noise, np.ones(2)))

    def test_randomness_that_is_seeded_inside_passes(self):
        assert gradcheck(lambda x: (tn.seed(0), nn.Dropout(0.5)(x))[1], np.ones(8))

    def test_a_result_or_gradient_that_is_not_finite(self):
        assert "log(-1) = NaN" in str(failure(np.log, -1.0))
        assert failure(lambda p: np.sqrt(np.sum(p**2)), np.zeros(2)).op == "sqrt"

    @pytest.mark.parametrize(
        "call, words",
        [
            (lambda: gradcheck(Value(1.0)), "takes a function"),
            (lambda: gradcheck(np.sin, 1.0, order=0), "1 or more"),
            (lambda: gradcheck(np.sin, 1.0, order=2, gradient=np.cos), "first derivative"),
            (lambda: gradcheck(np.sin, Value(1.0, requires_grad=False)), "nothing to differentiate"),
            (lambda: gradcheck(lambda w: w, [1.0, np.nan]), r"w\[1\] is NaN"),
            (lambda: gradcheck(lambda x: None, 1.0), "returned None"),
            (lambda: gradcheck(lambda x: x.backward(), 1.0), "must not call backward"),
        ],
    )
    def test_misuse(self, call, words):
        with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
            call()


class TestInputs:
    def test_containers_tables_and_settings(self):
        def f(weights, table, axis, name):
            return {name: np.sum(weights["w"] * table, axis=axis), "b": [weights["b"][0] * weights["b"][1]]}

        report = gradcheck(f, {"w": [1.0, 2.0], "b": (Value(1.0), 2.0)}, pd.DataFrame(np.eye(2)), 0, "a")
        assert report.inputs == ["weights['w']", "weights['b'][0]", "weights['b'][1]", "table"]

    def test_whole_numbers_are_labels_beside_floats(self):
        assert gradcheck(nn.cross_entropy, RNG(0).normal(size=(3, 4)), [0, 3, 1]).elements == 12

    def test_an_input_on_the_edge_of_its_domain_is_checked_from_one_side(self):
        assert not gradcheck(nn.binary_cross_entropy, [0.3, 0.6], [0.0, 1.0]).kinks

    def test_a_value_passed_twice_a_view_and_an_intermediate(self):
        x = Value([1.0, 2.0])
        view, product = x[:1], x * x
        assert gradcheck(lambda a, b, c, d: a * b * c * d, x, x, view, product).elements == 5
        product.sum().backward()
        assert x.grad.tolist() == [2, 4] and view.base is x

    def test_captured_float32_is_widened(self):
        w = Value(RNG(0).normal(size=(3, 3)), dtype=np.float32)
        report = gradcheck(lambda x: np.tanh(x.astype(np.float32) @ np.sin(w)), np.ones(3))
        assert (report.inputs, report.unresolved) == (["x"], 0)

    def test_a_captured_recurrent_layer_is_widened(self):
        tn.seed(0)
        layer = nn.GRU(2, 2)
        assert gradcheck(lambda x: layer(x)[0], RNG(0).normal(size=(2, 1, 2)), order=2).inputs == ["x"]
        assert all(parameter.dtype == np.float32 for parameter in layer.parameters())

    def test_transforms_and_no_grad(self):
        with tn.no_grad():
            assert gradcheck(tn.vmap(tn.grad(lambda x: np.sin(x) ** 2)), np.float32([1, 2])).elements == 2


class TestModules:
    X, y = RNG(0).normal(size=(5, 3)), np.array([0, 1, 1, 0, 1])

    @pytest.mark.parametrize(
        "spelling",
        [
            lambda model, X, loss: (model, X),
            lambda model, X, loss: (loss, model),
            lambda model, X, loss: (lambda: loss(model), model),
            lambda model, X, loss: (lambda: loss(model),),
            lambda model, X, loss: (lambda *_: loss(model), *model.parameters()),
        ],
    )
    def test_parameters_are_checked(self, spelling):
        tn.seed(0)
        loss = lambda model: nn.cross_entropy(model(self.X), self.y)
        assert gradcheck(*spelling(nn.MLP(3, [4, 2], activation="tanh"), self.X, loss)).elements >= 26
        assert failure(*spelling(nn.MLP(3, [4, 2], activation=slightly_off), self.X, loss)).op == "slightly_off"

    def test_a_failure_names_the_parameter_and_the_layer(self):
        error = failure(nn.MLP(3, [4, 2], activation=slightly_off), self.X)
        assert error.input == "layers.0.weight" and "slightly_off in Layer 'layers.0'" in str(error)

    @pytest.mark.parametrize("last", [nn.identity, slightly_off, nn.Dropout(0.5)])
    def test_everything_is_left_as_it_was(self, last):
        def state():
            arrays = [*model.state_dict().values(), *[p.grad for p in model.parameters()], x.data, x.grad]
            return pickle.dumps(
                ([np.array(a) for a in arrays], nn.random.get_state(), np.random.get_state(), random.getstate())
            )

        model, x = nn.Sequential(nn.Layer(3, 4), nn.BatchNorm(4)), Value(self.X, dtype=np.float32)
        (model(x) ** 3).sum().backward()
        before, lent = state(), x.data
        try:
            gradcheck(lambda model, x: last(model(x)) + 0 * np.random.rand() * random.random(), model, x)
        except GradientError:
            assert last is not nn.identity
        assert state() == before and x.data is lent


class TestLargeInputs:
    def test_the_number_of_calls_does_not_grow_with_the_input(self):
        calls = []
        report = gradcheck(lambda x: (calls.append(1), np.sum(np.tanh(x)))[1], RNG(0).normal(size=200_000))
        assert (report.elements, report.directions) == (0, 4) and len(calls) < 300

    def test_one_wrong_element_is_found(self):
        x = RNG(0).uniform(-1, 1, (100, 200))
        x[37, 151] = 2
        rare = sine("rare", lambda y, x: np.where(x > 1.5, 0, np.cos(x)))
        error = failure(lambda x: np.sum(rare(x)), x)
        assert (error.op, error.index) == ("rare", (37, 151))

    def test_a_wide_relu_network_raises_no_alarm(self):
        tn.seed(0)
        model, X, y = nn.MLP(100, [128, 64, 10]), RNG(0).normal(size=(64, 100)), np.arange(64) % 10
        assert gradcheck(lambda model: nn.cross_entropy(model(X), y), model).unresolved == 0


class TestHigherOrders:
    @pytest.mark.parametrize("order", [2, 3])
    def test_right_ones_pass(self, order):
        assert not gradcheck(lambda a, b: np.tanh(a @ b) * b[0], np.eye(2), [0.3, -0.4], order=order).kinks
        assert not gradcheck(lambda x: 2 * x, 1.0, order=order).kinks

    @pytest.mark.parametrize("x", [1.0, [1.0, 2.0]])
    def test_a_rule_that_cuts_the_graph_fails_at_order_two(self, x):
        once = sine("once", lambda y, x: np.cos(x.detach() if isinstance(x, Value) else x))
        assert gradcheck(once, x)
        assert "derivative 1" in str(failure(once, x, order=2))

    def test_a_tie_that_shows_only_in_the_second_derivative(self):
        assert gradcheck(lambda x: np.min(x * x), np.zeros(2), order=2).kinks[0].ops == ("min",)

    def test_a_kink_in_the_first_derivative(self):
        assert [kink.order for kink in gradcheck(lambda x: x * abs(x), 0.0, order=2).kinks] == [2]
        assert gradcheck(lambda x: np.exp(abs(x)), 0.0, order=2).kinks[-1].ops == ("absolute",)


class TestByHand:
    def test_the_function_need_not_be_differentiable_by_the_engine(self):
        assert gradcheck(math.erf, 0.5, gradient=lambda x: 2 / math.sqrt(math.pi) * math.exp(-x * x))

    @pytest.mark.parametrize("given", [lambda w, b: (2 * w * b, w @ w), ([6, 12], 5), [np.array([6, 12]), 5]])
    def test_a_function_or_the_numbers_themselves(self, given):
        assert gradcheck(lambda w, b: w @ w * b, np.array([1.0, 2.0]), 3.0, gradient=given).elements == 3

    def test_a_slip_is_located(self):
        error = failure(lambda w, b: w @ w * b, np.array([1.0, 2.0]), 3.0, gradient=([6, 6], 5))
        assert (error.input, error.index, error.analytic, error.numeric) == ("w", (1,), 6, pytest.approx(12))

    def test_elementwise_slopes_and_jacobians(self):
        x = np.array([0.5, 1.0])
        assert gradcheck(np.sin, x, gradient=np.cos) and gradcheck(np.cumsum, x, gradient=np.tri(2))
        assert failure(np.cumsum, x, gradient=np.tri(2).T).index == (0,)

    def test_a_wrong_shape(self):
        assert "w (2, 3)" in str(failure(lambda w: w.sum(), np.ones((2, 3)), gradient=lambda w: w.T))

    def test_a_kink_and_hidden_cancellation_raise_no_alarm(self):
        assert gradcheck(abs, 0.0, gradient=np.sign).kinks
        assert not gradcheck(lambda x: np.log(1 + np.exp(x)), [-20.0, -5.0], gradient=ops.sigmoid).kinks


def test_many_elements_take_few_calls():
    calls = []
    report = tn.gradcheck(lambda x: calls.append(x) or np.sum(np.sin(x) ** 2), np.linspace(0.2, 1.2, 40))
    assert report.elements == 40 and len(calls) < 10
    assert calls[-1].data.shape == (40,)


def test_a_function_that_branches_on_its_input_is_still_checked():
    assert tn.gradcheck(lambda x: x**2 if x[0] > 0 else -x, np.array([1.0, 2.0])).elements == 2


def test_a_kernel_that_is_wrongly_declared_elementwise_is_not_confirmed_by_a_batch():
    centred = tn.Op.elementwise(lambda x: x - x.mean())(lambda y, x: 1)
    with pytest.raises(tn.GradientError):
        tn.gradcheck(centred, np.array([1.0, 2.0, 4.0]))


def test_a_wrong_rule_inside_a_recurrent_cell_is_named():
    @tn.Op.elementwise(lambda x: x / (1 + abs(x)))
    def softsign(y, x):
        return 1 / (1 + abs(x))

    class Softsigns(nn.RNN):
        def _cell(self):
            return lambda carries, items, weights: ([h := softsign(items[0] + carries[0] @ weights[0])], [h])

    tn.seed(0)
    with pytest.raises(tn.GradientError, match="rule of softsign in Softsigns is wrong") as caught:
        tn.gradcheck(Softsigns(2, 3), np.ones((4, 2)))
    assert caught.value.op == "softsign"


def test_a_checks_graph_is_freed_without_the_cycle_collector():
    nodes = []
    gc.disable()
    try:
        tn.gradcheck(lambda x: nodes.append(weakref.ref((y := np.sin(x)).node)) or y, np.ones(3))
        assert [node() for node in nodes] == [None] * len(nodes)
    finally:
        gc.enable()
