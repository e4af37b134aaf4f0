"""Whatever can raise on the numbers, or runs a user's code, behaves at its own line under `jit` too."""

import contextlib
import random

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.compiler.twins import CALLS_TO_SETTLE, DECORATORS, assert_as_eager
from tinygrad_nn import Value, nn, optim


@pytest.fixture(params=DECORATORS)
def jit(request):
    return DECORATORS[request.param]


@pytest.mark.parametrize("factorise", [np.linalg.cholesky, np.linalg.inv, lambda k: np.linalg.solve(k, np.ones(2))])
def test_a_handler_for_a_linalg_error_runs(jit, factorise):
    def scenario(decorator):
        def likelihood(scale):
            k = np.ones((2, 2)) + np.eye(2) * scale
            try:
                return factorise(k).sum()
            except np.linalg.LinAlgError:
                return factorise(k + np.eye(2)).sum()

        f = decorator(tn.value_and_grad(likelihood))
        return [f(scale) for scale in [1.0] * CALLS_TO_SETTLE + [0.0, 2.0]]

    assert_as_eager(scenario, jit)


def test_nothing_after_a_failed_factorisation_happens():
    passed = []
    f = tn.jit(lambda k: (np.linalg.cholesky(k * 2), passed.append(True)))
    with pytest.raises(np.linalg.LinAlgError):
        f(Value(-np.eye(2)))
    assert not passed


def test_an_errstate_that_raises_does_so_inside_the_function(jit):
    def scenario(decorator):
        @decorator
        def f(x):
            with np.errstate(over="raise"), contextlib.suppress(FloatingPointError):
                return np.exp(x * 2)
            return x * 0

        return [f(Value([x])) for x in [1.0] * CALLS_TO_SETTLE + [1000.0, 1.0]]

    assert_as_eager(scenario, jit)


def test_an_errstate_around_a_settled_call_raises(jit):
    layer, x = nn.Layer(1, 1, bias=False), np.full((1, 1), 1e30, np.float32)
    layer.weight.data = [[1e30]]
    f = jit(lambda x: layer(x))
    assert [f(x).item() for _ in range(CALLS_TO_SETTLE)][-1] == np.inf
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        f(x)


def test_a_handler_for_a_computed_index_runs(jit):
    table = Value([1.0, 2.0])

    @jit
    def look_up(index):
        try:
            return table[index + 1]
        except IndexError:
            return table * 0

    for index, expected in [(0, [2])] * CALLS_TO_SETTLE + [(1, [0, 0])]:
        assert look_up(Value([index], requires_grad=False)).tolist() == expected


def test_a_users_kernel_reads_the_loop_variable_of_its_turn(jit):
    @jit
    def f(x):
        results = []
        for k in (1, 2, 3):
            results.append(tn.Op.elementwise(lambda x: x * k, name="scaled")(lambda y, x: y / x)(x * 1))  # noqa: B023
        return np.stack(results)

    assert [f(Value(1.0)).tolist() for _ in range(3)] == [[1, 2, 3]] * 3


def test_a_users_kernel_that_draws_noise_runs_once(jit):
    generator, draws = np.random.default_rng(0), []
    noisy = tn.Op.elementwise(lambda x: draws.append(generator.uniform(1, 2)) or x * draws[-1], name="noisy")(
        lambda y, x: y / x
    )
    f = jit(lambda x: (noisy(x * 1) ** 2).sum())
    for call in range(4):
        x = Value([1.0])
        f(x).backward()
        assert len(draws) == call + 1 and x.grad == pytest.approx(2 * draws[-1] ** 2)


@pytest.mark.parametrize("draw", [np.random.rand, np.random.randn, random.random])
def test_a_draw_from_a_global_random_state_is_not_frozen(draw):
    f = tn.jit(lambda x: x + draw(), trace_once=True)
    assert len({f(Value(0.0)).item() for _ in range(5)}) == 5
    assert "draws random numbers" in f.explain()


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
@pytest.mark.parametrize("held_by", ["closure", "argument", "module"])
def test_a_draw_from_a_generator_of_the_users_is_not_frozen(make, held_by):
    class Noisy(nn.Module):
        def __init__(self, generator):
            self.generator = generator

        def forward(self, x):
            return x + self.generator.random()

    generator, twin = make(0), make(0)
    model = nn.Sequential(Noisy(generator))
    function, others = {
        "closure": (lambda x: x + generator.random(), ()),
        "argument": (lambda x, source: x + source.random(), (generator,)),
        "module": (lambda x: model(x), ()),
    }[held_by]
    f = tn.jit(function, trace_once=True)
    assert [f(Value(0.0), *others).item() for _ in range(5)] == [twin.random() for _ in range(5)]


def test_an_unused_factorisation_raises_and_what_came_before_it_has_run(jit):
    w = nn.Parameter([1.0, 1.0])
    opt = optim.SGD([w], 0.25)

    @jit
    def step(k):
        opt.zero_grad()
        w.sum().backward()
        opt.step()
        np.linalg.cholesky(k * w[0])

    step(np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        step(-np.eye(2))
    assert w.tolist() == [0.5, 0.5]
