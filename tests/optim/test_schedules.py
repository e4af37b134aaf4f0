import json
import pickle

import pytest
from numpy.testing import assert_allclose

import tinygrad_nn as tn
from tinygrad_nn import nn, optim

SCHEDULES = {
    "step": (lambda opt: optim.StepLR(opt, 2, 0.5), [2, 2, 1, 1, 0.5]),
    "multi_step": (lambda opt: optim.MultiStepLR(opt, [1, 3, 3], 0.5), [2, 1, 1, 0.25, 0.25]),
    "exponential": (lambda opt: optim.ExponentialLR(opt, 0.5), [2, 1, 0.5, 0.25, 0.125]),
    "warm_up": (lambda opt: optim.LinearLR(opt, 0, total_iters=2), [0, 1, 2, 2, 2]),
    "cosine": (lambda opt: optim.CosineAnnealingLR(opt, 3, eta_min=1), [2, 1.75, 1.25, 1, 1.25]),
    "lambda": (lambda opt: optim.LambdaLR(opt, lambda t: t % 3), [0, 2, 4, 0, 2]),
    "one_cycle": (
        lambda opt: optim.OneCycleLR(
            opt, 4, 5, pct_start=0.6, anneal_strategy="linear", div_factor=4, final_div_factor=2
        ),
        [1, 2.5, 4, 2.25, 0.5],
    ),
    "sequential": (
        lambda opt: optim.SequentialLR(
            opt, [optim.LinearLR(opt, 0, total_iters=2), optim.CosineAnnealingLR(opt, 2, eta_min=1)], [2]
        ),
        [0, 1, 2, 1.5, 1],
    ),
}


def sgd():
    return optim.SGD([nn.Parameter(1.0)], lr=2)


def rates(opt, *schedules, steps):
    seen = [opt.lr]
    for _ in range(steps):
        for schedule in schedules:
            schedule.step()
        seen.append(opt.lr)
    return seen


@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_follow_the_schedule_and_resume_from_json(name):
    (build, expected), opt, other = SCHEDULES[name], sgd(), sgd()
    schedule, resumed = build(opt), build(other)
    early = rates(opt, schedule, steps=2)
    resumed.load_state_dict(json.loads(json.dumps(schedule.state_dict())))
    late = rates(opt, schedule, steps=2)
    assert_allclose(early + late[1:], expected)
    assert rates(other, resumed, steps=2) == late


def test_two_schedules_multiply():
    opt = sgd()
    both = optim.LinearLR(opt, 0.5, total_iters=1), optim.ExponentialLR(opt, 0.1)
    assert_allclose(rates(opt, *both, steps=2), [1, 0.2, 0.02])


def test_each_group_is_scaled_from_its_own_rate():
    opt = optim.SGD([{"params": nn.Parameter(1.0), "lr": 4}, {"params": nn.Parameter(1.0)}], lr=2)
    (schedule := optim.ExponentialLR(opt, 0.5)).step()
    assert schedule.get_last_lr() == [2, 1]


def test_a_plateau_lowers_the_rate_down_to_the_floor():
    opt, seen = sgd(), []
    schedule = optim.ReduceLROnPlateau(opt, factor=0.5, patience=1, min_lr=0.75)
    for loss in [3, 2, 2, 2, 1, float("nan"), 1, 1, 1]:
        schedule.step(loss)
        seen.append(opt.lr)
    assert seen == [2, 2, 2, 1, 1, 1, 0.75, 0.75, 0.75]


def test_another_schedules_state_changes_nothing():
    schedule = optim.StepLR(sgd(), 3)
    before = schedule.state_dict()
    with pytest.raises(ValueError, match="same schedule"):
        schedule.load_state_dict(optim.LinearLR(sgd()).state_dict())
    assert schedule.state_dict() == before


def test_a_schedule_steps_inside_jit_and_refuses_to_go_stale_in_a_trace():
    schedule = optim.StepLR(opt := sgd(), 2, 0.5)
    step = tn.jit(lambda: schedule.step())
    for _ in range(4):
        step()
    assert opt.lr == 0.5
    with pytest.raises((RuntimeError, TypeError), match="trace_once"):
        tn.jit(lambda: schedule.step(), trace_once=True)()
    assert schedule.last_epoch == 4


def test_a_rate_that_comes_back_from_zero_keeps_what_another_schedule_did_to_it():
    opt, rates = optim.SGD([nn.Parameter(1.0)], lr=1.0), []
    warm_up, cosine = optim.LinearLR(opt, start_factor=0.1, total_iters=1), optim.CosineAnnealingLR(opt, T_max=2)
    for _ in range(4):
        warm_up.step(), cosine.step()
        rates.append(opt.lr)
    assert rates == pytest.approx([0.5, 0, 0.5, 1])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("stepping", [1, -1])
def test_a_warm_up_from_zero_multiplies_with_a_decay(order, stepping):
    opt = sgd()
    both = [build() for build in [lambda: optim.ExponentialLR(opt, 0.5), lambda: optim.LinearLR(opt, 0, 1, 4)][::order]]
    assert_allclose(rates(opt, *both[::stepping], steps=3), [0, 0.25, 0.25, 0.1875])


@pytest.mark.parametrize("name", ["warm_up", "cosine", "lambda", "one_cycle", "sequential"])
@pytest.mark.parametrize("steps", [0, 1, 3])
def test_a_schedule_that_is_built_again_starts_again(name, steps):
    (build, expected), opt = SCHEDULES[name], sgd()
    rates(opt, build(opt), steps=steps)
    assert_allclose(rates(opt, build(opt), steps=4), expected)


def test_a_warm_up_that_is_built_twice_ends_at_the_full_rate():
    opt = sgd()
    both = [optim.LambdaLR(opt, lambda t, n=n: min(1, (t + 1) / n)) for n in (100, 4)]
    assert_allclose(rates(opt, both[1], steps=4), [0.5, 1, 1.5, 2, 2])
    assert pickle.loads(pickle.dumps(opt)).lr == 2


def test_a_rate_that_was_assigned_is_where_a_rebuilt_warm_up_ends():
    optim.LinearLR(opt := sgd(), 0.1)
    opt.lr = 8
    assert_allclose(rates(opt, optim.LinearLR(opt, 0.5, total_iters=1), steps=1), [4, 8])


def test_a_warm_up_and_a_decay_of_one_class_multiply_and_a_second_decay_goes_on():
    opt = sgd()
    both = optim.LinearLR(opt, 0.5, total_iters=1), optim.LinearLR(opt, 1, 0.5, total_iters=2)
    assert_allclose(rates(opt, *both, steps=2), [1, 1.5, 1])
    for expected in ([1, 0.5], [0.5, 0.25]):
        assert_allclose(rates(opt, optim.ExponentialLR(opt, 0.5), steps=1), expected)


def test_one_cycle_moves_the_momentum_against_the_rate_and_ends():
    opt, betas = optim.Adam([nn.Parameter(1.0)]), []
    schedule = optim.OneCycleLR(opt, 1, epochs=1, steps_per_epoch=5, pct_start=0.6)
    for _ in range(5):
        betas.append(opt.betas[0])
        schedule.step()
    assert_allclose(betas, [0.95, 0.9, 0.85, 0.9, 0.95])
    with pytest.raises(ValueError, match="stepped 6 times.*total_steps"):
        schedule.step()


def test_a_schedule_needs_an_optimizer():
    with pytest.raises(TypeError, match="optimizer first.*Layer"):
        optim.StepLR(nn.Layer(1, 1), 3)


def test_a_function_for_each_group_is_refused_with_the_way_out():
    with pytest.raises(TypeError, match="one function for all parameter groups"):
        optim.LambdaLR(sgd(), [lambda t: 1])
