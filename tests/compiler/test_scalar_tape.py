"""Large graphs of scalar Values run from a tape, and give what they give eagerly."""

from collections import OrderedDict

import numpy as np
import pytest

from tests.compiler.twins import DECORATORS, assert_as_eager, eager
from tinygrad_nn import Value, nn, optim
from tinygrad_nn.compiler.frontend import runner
from tinygrad_nn.compiler.native import target

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each keeps its results near the size of its operands, so that rounding errors stay small.
OPERATIONS = [
    lambda a, b: (a + b) * 0.6,
    lambda a, b: (a - b) / 2,
    lambda a, b: (a * b).tanh(),
    lambda a, b: a / (1 + b * b),
    lambda a, b: a.relu() - 0.3,
    lambda a, b: a.sigmoid() - b / 2,
    lambda a, b: (-(a**2)).exp(),
    lambda a, b: (1 + a * a).log() - 0.5,
    lambda a, b: (abs(a) + 0.5).sqrt() - 1,
    lambda a, b: np.sin(a) * np.cos(b),
    lambda a, b: np.maximum(a, b * 0.9),
    lambda a, b: np.minimum(a, 0.25),
    lambda a, b: np.where((a > 0.1) & ~(b > 0.7), a, -b),
    lambda a, b: (2 + a.tanh()) ** -2,
    lambda a, b: (2 + a.tanh()) ** b.tanh() - 1,
    lambda a, b: (a > 0.2) * b,
    lambda a, b: np.clip(a, -0.4, 0.6),
]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.5, 0.75]


def assert_on_tape(decorator, f):
    assert decorator is eager or "tape" in f.explain()


def random_graph(seed, leaves, size=150):
    random, values = np.random.default_rng(seed), list(leaves)
    for operation in random.choice(OPERATIONS, size):
        values.append(operation(*[values[i] for i in random.integers(len(values), size=2)]))
    return sum(values[len(leaves) :]) / size


def assert_random_graph_as_eager(seed, dtype, mode):
    def scenario(decorator):
        leaves, random, seen = [Value(0.0, dtype=dtype) for _ in range(11)], np.random.default_rng(seed), []

        @decorator
        def f():
            for leaf in leaves:
                leaf.zero_grad()
            result = random_graph(seed, leaves)
            result.backward()
            return result

        for _ in range(3):
            for leaf in leaves:
                leaf.data = random.normal()
            seen += [f(), [leaf.grad for leaf in leaves]]
        assert_on_tape(decorator, f)
        return seen

    assert_as_eager(scenario, DECORATORS[mode], 1e-5 if dtype is np.float32 else 1e-12)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", DECORATORS)
def test_a_random_graph_gives_the_eager_value_and_gradients(seed, dtype, mode):
    assert_random_graph_as_eager(seed, dtype, mode)


@pytest.mark.parametrize("cpu", ["avx2", "sse2"])
def test_lesser_processors_give_the_same(cpu, monkeypatch):
    monkeypatch.setenv("TINYGRAD_NN_CPU", cpu)
    try:
        target.current()
    except ValueError as error:
        pytest.skip(str(error))
    monkeypatch.setattr(runner, "_compiled", OrderedDict())  # or the host's code would be found
    for dtype in (np.float32, np.float64):
        assert_random_graph_as_eager(10, dtype, "jit")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_and_infinity_go_through_every_operation_as_they_do_eagerly(dtype):
    def scenario(decorator):
        pairs, seen = [(Value(0.0, dtype=dtype), Value(0.0, dtype=dtype)) for _ in OPERATIONS * 3], {}

        @decorator
        def f():
            results = [operation(*pair) for operation, pair in zip(OPERATIONS * 3, pairs, strict=True)]
            sum(results).backward()
            return results

        for first in SPECIAL:
            for second in SPECIAL:
                for a, b in pairs:
                    a.data, b.data, a.grad, b.grad = first, second, None, None
                results = [result.item() for result in f()]
                seen[repr((first, second))] = np.array(
                    [results, *zip(*[(a.grad, b.grad) for a, b in pairs], strict=True)]
                )
        assert_on_tape(decorator, f)
        return seen

    assert_as_eager(scenario, DECORATORS["trace_once"], 1e-5)


@pytest.mark.parametrize("mode", DECORATORS)
def test_a_nan_in_a_dropped_branch_reaches_no_gradient_and_accumulates_once(mode):
    def scenario(decorator):
        leaves = [Value(1.0 + i) for i in range(80)]
        f = decorator(lambda: sum(np.where(x > 0, np.sqrt(x), x) for x in leaves).backward())
        for leaves[3].data in (4.0, -9.0, 4.0, -9.0):
            f()
        assert leaves[3].grad == 2.5
        assert_on_tape(decorator, f)
        return [leaf.grad for leaf in leaves]

    assert_as_eager(scenario, DECORATORS[mode])


@pytest.mark.parametrize("mode", DECORATORS)
def test_picks_from_arrays_and_a_stack_of_scalars(mode):
    def scenario(decorator):
        w, random = Value(np.linspace(-1, 1, 12).reshape(3, 4)), np.random.default_rng(0)

        @decorator
        def f(x):
            rows = np.stack([random_graph(i, [w[i, j] * x[j] for j in range(4)], 40) + w[0][-1] for i in range(3)])
            (rows * rows).sum().backward()
            return rows

        results = [f(random.normal(size=8)[::2]) for _ in range(3)]
        assert_on_tape(decorator, f)
        return results, w.grad

    assert_as_eager(scenario, DECORATORS[mode])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", DECORATORS)
def test_scalar_parameters_train_under_adam(dtype, mode):
    def scenario(decorator):
        random = np.random.default_rng(0)
        neurons = [[nn.Parameter(random.normal(), dtype=dtype) for _ in range(4)] for _ in range(5)]
        parameters = [p for neuron in neurons for p in neuron]
        opt = optim.Adam(parameters, 0.02, eps=1e-4)

        @decorator
        def step(x, y):
            opt.zero_grad()
            loss = (sum(out * (u * x + v * y + bias).tanh() for u, v, bias, out in neurons) - x * y) ** 2
            loss.backward()
            optim.clip_grad_norm(parameters, 5.0)
            opt.step()
            return loss

        losses = [step(*random.normal(size=2).tolist()) for _ in range(8)]
        assert_on_tape(decorator, step)
        return losses, parameters, opt.state_dict()["state"]

    assert_as_eager(scenario, DECORATORS[mode], 1e-4 if dtype is np.float32 else 1e-10)


@pytest.mark.parametrize("mode", DECORATORS)
def test_a_long_chain_needs_no_recursion(mode):
    x = Value(1.0)

    @DECORATORS[mode]
    def f():
        y = x
        for is_swapped in np.random.default_rng(0).random(3000) < 0.5:  # with no period, it can't become a loop
            y = 1.0001 * y if is_swapped else y * 1.0001
        y.backward()
        return y

    assert (f().item(), x.grad) == pytest.approx([1.0001**3000] * 2)
    assert "tape" in f.explain()
