"""Every module and function of `nn` gives under `jit`, call after call, what its eager twin gives.

A repeated call skips the Python of whatever is marked as pure. So this is what shows that each mark is true.
"""

import inspect
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_nn as tn
from tests.nn.cases import LABELS, LIKE_PYTORCH, OURS_ALONE, PADDED_LABELS, ROWS, STEPS, flattened, module
from tinygrad_nn import Value, nn, optim
from tinygrad_nn.compiler import pure

# One case for each name and set of array keywords, as those take different ways to the ops.
_kind = lambda case: (case.name, *[name for name, x in case.keywords.items() if isinstance(x, np.ndarray)])
CASES = [*{_kind(case): case for case in reversed(LIKE_PYTORCH)}.values(), *OURS_ALONE]
NOT_OPS = {"Module", "Parameter", "Bias", "seed"}


def test_every_module_and_function_has_a_case():
    public = {name for name, held in vars(nn).items() if callable(held) and not name.startswith("_")}
    modules = {kind.__name__ for kind in _subclasses(nn.Module) if kind.__module__.startswith("tinygrad_nn.nn.")}
    random_ops = {name for name, held in vars(nn.random).items() if inspect.isfunction(held) and _is_marked(held)}
    names = {name for name in public | modules | random_ops if not name.startswith("_")}
    assert names - NOT_OPS - {case.name for case in CASES} == set()


def _is_marked(function):
    return function.__module__ == nn.random.__name__ and hasattr(function, "__wrapped__")


def _subclasses(kind):
    return [found for child in kind.__subclasses__() for found in [child, *_subclasses(child)]]


def varied(x, call):
    """Other numbers for each call, that are as valid as the first."""
    if isinstance(x, tuple):
        return tuple(varied(part, call) for part in x)
    if not isinstance(x, np.ndarray):
        return x
    return np.roll(x, call, axis=0) * (1 - call / 100 if x.dtype.kind == "f" else x.dtype.type(1))


def sixteen_calls(case, compiled):
    tn.seed(0)
    function, gain = case.build(), Value(1.0)
    model = function if isinstance(function, nn.Module) else nn.Module()
    opt = optim.SGD([gain, *model.train().parameters()], lr=1e-4)

    @compiled
    def step(inputs, keywords):
        opt.zero_grad()
        first = [x * gain if getattr(x, "dtype", None) == np.float64 else x for x in inputs[:1]]
        results = flattened(function(*first, *inputs[1:], **case.keywords | keywords))
        sum(np.tanh(y * gain).mean() for y in results).backward()
        opt.step()
        return results

    seen = []
    for call in range(16):
        model.train(call < 13)
        arrays = {name: varied(x, call) for name, x in case.keywords.items() if isinstance(x, np.ndarray)}
        results = step(varied(case.inputs, call), arrays)
        seen += [*[y.data for y in results], gain.grad, *model.state_dict().values()]
    return seen


@pytest.mark.filterwarnings("ignore:heaviside is flat")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_repeated_jitted_calls_match_eager_ones(case):
    expected = sixteen_calls(case, lambda f: f)
    for compiled in (tn.jit, tn.jit(trace_once=True)):
        for ours, theirs in zip(sixteen_calls(case, compiled), expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)


CHANGING = {  # each gets the number of the call, and turns it into an argument that is no array of the usual dtype
    "float labels": lambda n: nn.cross_entropy(ROWS, np.roll(PADDED_LABELS, n).astype(float)),
    "a list of labels": lambda n: nn.nll_loss(ROWS, [n % 4] * 6, weight=[1, 2, 3, n + 1]),
    "one target": lambda n: nn.mse(ROWS, np.array(n)),
    "ignore_index": lambda n: nn.cross_entropy(ROWS, LABELS, ignore_index=n // 8),
    "pos_weight": lambda n: nn.binary_cross_entropy_with_logits(ROWS, ROWS > 0, pos_weight=n),
    "float lengths": lambda n: RECURRENT(STEPS, lengths=np.array([n % 5, 2.0]))[0],
    "a list of lengths": lambda n: RECURRENT(STEPS, lengths=[n % 5, 2])[0],
    "mean": lambda n: nn.random.normal(3, mean=float(n), std=np.array(0.0)),
    "scale": lambda n: nn.scaled_dot_product_attention(ROWS, ROWS, ROWS, scale=n // 8),
    "a mask of floats": lambda n: nn.scaled_dot_product_attention(ROWS, ROWS, ROWS, np.arange(6.0) * n),
}
RECURRENT = nn.GRU(3, 2, dtype=np.float64)


@pytest.mark.parametrize("name", CHANGING)
def test_an_argument_that_is_converted_on_the_way_never_goes_stale(name):
    run = tn.jit(CHANGING[name])
    for call in range(16):
        assert_allclose(run(call).data, CHANGING[name](call).data, atol=1e-12)


def test_a_false_mark_is_caught(monkeypatch):
    calls = itertools.count()

    class Noisy(nn.Module):
        @pure
        def forward(self, x):
            return x * float(next(calls) % 16)

    monkeypatch.setattr(nn, "Noisy", Noisy, raising=False)
    monkeypatch.setattr(Noisy, "__module__", "tinygrad_nn.nn.noisy")  # a user's class is never skipped
    with pytest.raises(AssertionError):
        test_every_module_and_function_has_a_case()
    sixteen_calls(module("Noisy")(ROWS), tn.jit)
    assert next(calls) < 16
    with pytest.raises(AssertionError):
        test_repeated_jitted_calls_match_eager_ones(module("Noisy")(ROWS))
