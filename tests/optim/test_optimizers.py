import copy
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, optim

# Where PyTorch 2.13 takes w = 1 in four steps on w**3, at lr=0.1.
OPTIMIZERS = {
    "sgd": (optim.SGD, 0.397429810959),
    "dampened": (partial(optim.SGD, momentum=0.9, dampening=0.5, weight_decay=0.1), -0.304363933737),
    "nesterov": (partial(optim.SGD, momentum=0.5, nesterov=True), 0.165114376321),
    "adam": (optim.Adam, 0.61013283447),
    "amsgrad": (partial(optim.Adam, betas=(0.5, 0.5), weight_decay=0.1, amsgrad=True), 0.630448185495),
    "adamw": (partial(optim.AdamW, weight_decay=0.5, maximize=True), 1.18661421722),
    "rmsprop": (partial(optim.RMSprop, alpha=0.5), 0.588675298656),
    "centered": (partial(optim.RMSprop, alpha=0.8, momentum=0.5, centered=True), 0.152378434771),
}


def stepper(opt, loss):
    def step():
        opt.zero_grad()
        loss().backward()
        opt.step()

    return step


def run(step, times):
    for _ in range(times):
        step()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_match_pytorchs_in_each_dtype(name, compiled):
    build, expected = OPTIMIZERS[name]
    scalar, array = nn.Parameter(1.0), nn.Parameter(np.ones((2, 3), np.float32))
    run(compiled(stepper(build([scalar, array], lr=0.1), lambda: scalar**3 + (array**3).sum())), 4)
    assert_allclose(scalar.data, expected, rtol=1e-9)
    assert_allclose(array.data, np.full((2, 3), expected, np.float32), rtol=1e-4, strict=True)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_saved_state_resumes_bit_for_bit(name):
    build, w, resumed = OPTIMIZERS[name][0], nn.Parameter(np.float32([1, -0.5])), nn.Parameter(np.float32([0, 0]))
    opt, other = build([w], lr=0.1), build([resumed], lr=5)
    run(stepper(opt, lambda: (w**3).sum()), 2)
    state, resumed.data = opt.state_dict(), w.data
    run(stepper(opt, lambda: (w**3).sum()), 2)
    other.load_state_dict(state)
    run(stepper(other, lambda: (resumed**3).sum()), 2)
    assert_array_equal(resumed.data, w.data)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_float16_parameters_follow_float32_ones(name, compiled):
    def trained(dtype):
        w = nn.Parameter(np.ones(3, dtype))
        run(compiled(stepper(OPTIMIZERS[name][0]([w], lr=0.01), lambda: (w * dtype([0, 1e-3, 1])).sum())), 5)
        return w.data

    assert_allclose(trained(np.float16), trained(np.float32).astype(np.float16), atol=2e-3, strict=True)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("dampened", np.complex64), ("amsgrad", np.complex128), ("adamw", np.complex64), ("centered", np.complex128)],
)
def test_a_complex_parameter_moves_as_its_two_real_parts_do(name, dtype, compiled):
    def trained(w, parts):
        opt = OPTIMIZERS[name][0]([{"params": [w]}, {"params": [other := nn.Parameter(1.0)]}], lr=0.1)

        def step():
            opt.zero_grad()
            real, imag = parts(w)
            (other * (real**3 + 2 * real * imag).sum()).backward()
            optim.clip_grad_norm(opt.parameters, 4)
            opt.step()

        run(compiled(step), 2)
        opt.load_state_dict(opt.state_dict())
        run(compiled(step), 2)
        return w.data

    z = trained(nn.Parameter(dtype([1 + 2j, -0.5j])), lambda w: (w.real, w.imag))
    real, imag = trained(nn.Parameter([[1.0, 0.0], [2.0, -0.5]]), lambda w: (w[0], w[1]))
    assert_allclose(z, (real + 1j * imag).astype(dtype), rtol=1e-4, strict=True)


def test_lbfgs_finds_a_complex_minimum():
    z, scale = nn.Parameter(np.zeros(2, np.complex64)), nn.Parameter(0j)

    def closure():
        loss = (abs(z - [1 + 2j, -3j]) ** 2).sum() + abs(scale - 1j) ** 2
        loss.backward()
        return loss

    optim.LBFGS([z, scale]).step(closure)
    assert_allclose([*z.data, scale.data], [1 + 2j, -3j, 1j], atol=1e-4)


def test_compiled_steps_never_write_into_a_state_dict(compiled):
    w = nn.Parameter([1.0, 2.0])
    opt = optim.Adam([w], lr=0.1)
    step = compiled(stepper(opt, lambda: (w**3).sum()))
    run(step, 3)
    state, start = opt.state_dict(), w.data.copy()
    untouched = copy.deepcopy(state)
    run(step, 3)
    end, w.data = w.data.copy(), start
    opt.load_state_dict(state)
    run(step, 3)
    assert_equal(state, untouched)
    assert_array_equal(w.data, end)


def test_the_rate_can_change_between_steps(compiled):
    w = nn.Parameter(1.0)
    opt = optim.SGD([w])
    step = compiled(stepper(opt, lambda: w * w))
    for opt.lr in [0.1, 0.1, 0.01, 0]:
        step()
    assert_allclose(w.data, 0.6272)


def test_the_rate_can_be_an_argument_of_the_step(compiled):
    w = nn.Parameter(1.0)
    opt = optim.SGD([w])

    @compiled
    def step(lr):
        opt.lr = lr
        stepper(opt, lambda: w * w)()

    for lr in [0.1, 0.1, 0.01]:
        step(lr)
    assert_allclose([w.data, opt.lr], [0.6272, 0.01])


def test_other_settings_can_change_too_even_from_zero(compiled):
    w = nn.Parameter(0.0)
    opt = optim.SGD([w], lr=1)
    step = compiled(stepper(opt, lambda: -w))
    run(step, 2)
    opt.momentum = 0.5
    run(step, 2)
    opt.param_groups[0]["momentum"] = 1
    step()
    assert w.data == 1 + 1 + 1 + 1.5 + 2.5


def test_an_unreached_or_frozen_parameter_keeps_its_value_and_moments(compiled):
    used, unused, frozen = nn.Parameter([1.0]), nn.Parameter([1.0]), nn.Parameter([1.0], requires_grad=False)
    opt = optim.AdamW([used, unused, frozen], lr=0.1)
    stepper(opt, lambda: (used * unused).sum())()
    before, moments = unused.item(), opt.state_dict()["state"][1]
    step = compiled(stepper(opt, lambda: (used * frozen).sum()))
    for _ in range(3):
        step()
        assert unused.grad == 0  # reading a gradient does not count as giving one
    assert (unused.item(), frozen.item()) == (before, 1) and used.item() < 0.7
    assert_equal(opt.state_dict()["state"][1], moments)


def test_a_generator_works_and_a_repeat_is_stepped_once():
    w = Value(1.0)
    stepper(optim.SGD((p for p in [w, w]), lr=0.25), lambda: w * w)()
    assert w.data == 0.5


def test_groups_have_their_own_settings(compiled):
    a, b = nn.Parameter([1.0]), nn.Parameter([1.0])
    opt = optim.SGD([{"params": [a], "lr": 0.5, "weight_decay": 1}, {"params": b}], lr=0.25)
    step = compiled(stepper(opt, lambda: (a + b).sum()))
    step()
    opt.lr = 2
    opt.load_state_dict(opt.state_dict())
    step()
    assert (a.item(), b.item(), [group["lr"] for group in opt.param_groups]) == (-0.5, -1.25, [0.5, 2])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_copied_optimizer_steps_the_copied_model(clone, compiled):
    model = nn.Layer(2, 1)
    opt, loss = optim.Adam(model.parameters(), lr=0.1), lambda model: nn.mse(model(np.eye(2)), [5, 6])
    step = compiled(stepper(opt, partial(loss, model)))
    run(step, 2)
    twin, twins_opt = clone((model, opt))
    run(compiled(stepper(twins_opt, partial(loss, twin))), 2)
    twins_opt.lr = 0
    assert not np.array_equal(twin.weight.data, model.weight.data)
    run(step, 2)
    assert_allclose(twin.weight.data, model.weight.data, rtol=1e-6)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda w: optim.SGD([]), "no parameters"),
        (lambda w: optim.SGD(nn.Layer(1, 1)), r"model.parameters\(\)"),
        (lambda w: optim.SGD(w), "not a Parameter"),
        (lambda w: optim.SGD([w.data]), "ndarray"),
        (lambda w: optim.SGD([w * 2]), "result of an op"),
        (lambda w: optim.SGD([w], lr=-1), "lr must be"),
        (lambda w: optim.SGD([w], lr=np.nan), "lr must be"),
        (lambda w: optim.SGD([w], lr="1e-3"), "lr must be"),
        (lambda w: optim.SGD([w], lr=None), "lr must be"),
        (lambda w: optim.SGD([w], nesterov=True), "momentum"),
        (lambda w: optim.Adam([w], betas=(0.9, 1)), "betas"),
        (lambda w: optim.Adam([{"params": [w], "rate": 1}]), "'rate'"),
        (lambda w: optim.Adam([{"params": [w]}, {"params": [w]}]), "two groups"),
        (lambda w: optim.Adam([{"params": [w], "amsgrad": True}, {"params": [Value(1.0)]}]), "agree on amsgrad"),
    ],
)
def test_a_mistake_is_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(nn.Parameter([1.0]))


@pytest.mark.parametrize(
    "other, message",
    [
        (lambda w: optim.SGD([w, Value(1.0)]), "not from Adam"),
        (lambda w: optim.Adam([w], lr=1), r"hold \[1\] parameters"),
        (lambda w: optim.Adam([w, Value([1.0, 2.0])], lr=1, eps=1), r"parameter 1.*\(2,\)"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(other, message):
    w = nn.Parameter([1.0])
    opt = optim.Adam([w, Value(1.0)])
    stepper(opt, w.sum)()
    before = opt.state_dict()
    with pytest.raises(ValueError, match=message):
        opt.load_state_dict(other(w).state_dict())
    assert_equal(opt.state_dict(), before)


@pytest.mark.parametrize("order, norm", [(2, 5), (1, 7), (np.inf, 4)])
def test_clipping_scales_all_gradients_together(order, norm, compiled):
    a, b, unused = nn.Parameter(np.float32([0])), nn.Parameter(0.0), nn.Parameter(0.0)
    opt = optim.SGD([a, b, unused], lr=1)

    @compiled
    def step(scale, limit):
        opt.zero_grad()
        (scale * (3 * a.sum() - 4 * b)).backward()
        return optim.clip_grad_norm(opt.parameters, limit, order)

    for scale, limit, kept in [(1.0, 100.0, 1), (1.0, 1.0, 1 / norm), (1e30, 2.0, 2 / norm), (0.0, 1.0, 0)]:
        assert_allclose(step(scale, limit).data, norm * scale, rtol=1e-6)
        assert_allclose([a.grad[0], b.grad], [3 * kept, -4 * kept], rtol=1e-6)
    assert optim.clip_grad_norm(unused, 1).data == 0


def rosenbrock_closure(x, y):
    def closure():
        loss = (1 - x) ** 2 + 100 * (y.sum() - x * x) ** 2
        loss.backward()
        return loss

    return closure


def test_lbfgs_solves_rosenbrock_and_returns_the_first_loss(compiled):
    x, y, unused = nn.Parameter(-1.0), nn.Parameter([1.0]), nn.Parameter(np.float32([0.1]))
    first = optim.LBFGS([x, y, unused], max_iter=200).step(compiled(rosenbrock_closure(x, y)))
    assert first.data == 4 and unused.data == np.float32(0.1)
    assert_allclose([x.data, y.item()], 1, atol=1e-4)


def test_lbfgs_puts_the_parameters_back_after_an_interrupt():
    x, y = nn.Parameter(-1.0), nn.Parameter([1.0])

    def closure():
        if x.data > 0:
            raise KeyboardInterrupt
        return rosenbrock_closure(x, y)()

    with pytest.raises(KeyboardInterrupt):
        optim.LBFGS([x, y], max_iter=200).step(closure)
    assert (x.data, y.item()) == (-1, 1)


def test_lbfgs_backs_off_from_a_point_where_the_loss_is_not_finite():
    w = nn.Parameter(0.5)

    @np.errstate(all="ignore")
    def closure():
        loss = 10 * w - np.log(w)
        loss.backward()
        return loss

    optim.LBFGS([w], max_iter=100).step(closure)
    assert_allclose(w.data, 0.1, rtol=1e-3)


def test_lbfgs_explains_its_closure():
    w = nn.Parameter(1.0)
    for closure, message in [(None, r"step\(closure\)"), (lambda: w * w, "backward"), (w.backward, "return loss")]:
        with pytest.raises((TypeError, RuntimeError), match=message):
            optim.LBFGS([w]).step(closure)


def test_a_step_calls_its_closure_even_under_no_grad():
    x, y = nn.Parameter(-1.0), nn.Parameter([1.0])
    with tn.no_grad():
        assert optim.SGD([x, y], lr=0.25).step(rosenbrock_closure(x, y)).data == 4
    assert x.data == 0
