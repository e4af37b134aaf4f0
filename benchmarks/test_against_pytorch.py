"""With the same weights, every layer, loss, optimizer and schedule agrees with PyTorch, eagerly and compiled.

Needs the `benchmarks` extra: `pytest benchmarks/test_against_pytorch.py`.

The layers and functions are those of `tests/nn/cases.py`. CI has no PyTorch, and compares them with a record of its
results. After changing a case, write that anew: `python -m benchmarks.test_against_pytorch`.
"""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_nn as tn
from tests.nn.cases import LIKE_PYTORCH, MODES, RECORD, fingerprints, flattened, normal, outcome, weights_for
from tinygrad_nn import nn, optim

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(params=["eager", "jit"])
def compiled(request):
    return tn.jit if request.param == "jit" else lambda f: f


FUNCTIONS = {
    "mse": F.mse_loss,
    "mae": F.l1_loss,
    "huber": F.huber_loss,
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "logsumexp": lambda x: x.logsumexp(-1),
}


def their_module(case):
    names = {"Layer": "Linear", "BatchNorm": "BatchNorm2d" if np.ndim(case.inputs[0]) == 4 else "BatchNorm1d"}
    module = getattr(torch.nn, names.get(case.name, case.name))(*case.settings, **case.options).double()
    with torch.no_grad():
        for path, parameter in module.named_parameters():
            parameter.copy_(torch.tensor(weights_for(path, parameter.shape)))
    return module


def their_call(function, *inputs, lengths=None, **keywords):
    if lengths is None:
        return function(*inputs, **keywords)
    rnn, (x, *state), is_first = torch.nn.utils.rnn, inputs, function.batch_first
    output, state = function(rnn.pack_padded_sequence(x, lengths, is_first, enforce_sorted=False), *state)
    return rnn.pad_packed_sequence(output, is_first, total_length=x.shape[int(is_first)])[0], state


def their_outcome(case):
    """What `outcome` gives, from PyTorch."""
    is_module, leaves = case.settings is not None, []
    function = their_module(case) if is_module else FUNCTIONS.get(case.name) or getattr(F, case.name)

    def as_leaf(x):
        if isinstance(x, tuple):
            return tuple(map(as_leaf, x))
        leaves.append(torch.tensor(x, requires_grad=x.dtype.kind == "f"))
        return leaves[-1]

    inputs, found = as_leaf(case.inputs), {}
    keywords = {name: torch.tensor(x) if isinstance(x, np.ndarray) else x for name, x in case.keywords.items()}
    for call, is_training in enumerate(MODES if is_module else [True]):
        results = flattened(their_call(function.train(is_training) if is_module else function, *inputs, **keywords))
        sum((y * torch.tensor(normal(*y.shape, seed=1))).sum() for y in results).backward()
        found |= {f"call {call}, result {i}": y for i, y in enumerate(results)}
    found |= {f"gradient of input {i}": x.grad for i, x in enumerate(leaves) if x.requires_grad}
    if is_module:
        found |= {f"gradient of {path}": parameter.grad for path, parameter in function.named_parameters()}
        found |= dict(function.named_buffers())
    return {name: tensor.detach().numpy() for name, tensor in found.items()}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", LIKE_PYTORCH, ids=str)
def test_layer_or_function(case, compiled):
    ours, theirs = outcome(case, compiled), their_outcome(case)
    assert list(ours) == list(theirs)
    for name, array in theirs.items():
        assert np.shape(ours[name]) == array.shape
        assert_allclose(ours[name], array, rtol=1e-8, atol=1e-10, err_msg=name)


def networks():
    torch.manual_seed(0)
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2)).double()
    ours = nn.Sequential(nn.Layer(3, 5, dtype=np.float64), nn.tanh, nn.Layer(5, 2, dtype=np.float64))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize(
    "name, options",
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
        ("Adam", {}),
        ("Adam", {"betas": (0.5, 0.6), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
        ("AdamW", {}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ],
)
def test_optimizer_with_clipping_and_from_pytorchs_state(name, options, is_grouped, compiled):
    def build(package, model):
        first, *rest = model.parameters()
        groups = [{"params": [first], "lr": 0.1, "weight_decay": 0.3}, {"params": rest}]
        return getattr(package, name)(groups if is_grouped else [first, *rest], lr=0.02, **options)

    (ours, theirs), target = networks(), normal(8, 2)
    opt, their_opt = build(optim, ours), build(torch.optim, theirs)

    @compiled
    def step(x):
        opt.zero_grad()
        nn.mse(ours(x), target).backward()
        optim.clip_grad_norm(ours.parameters(), 0.7)
        opt.step()

    for i in range(8):
        if i == 4:
            opt = build(optim, ours)
            opt.load_state_dict(their_opt.state_dict())
        step(x := normal(8, 3, seed=i))
        their_opt.zero_grad()
        F.mse_loss(theirs(torch.tensor(x)), torch.tensor(target)).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.7)
        their_opt.step()
    for p, their_p in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_allclose(p.data, their_p.detach().numpy(), atol=1e-5)  # PyTorch adds 1e-6 to the norm that it clips


def test_lbfgs_finds_the_same_minimum():
    def minimise(package, model, loss):
        opt = package.LBFGS(model.parameters(), max_iter=200, tolerance_change=1e-14, line_search_fn="strong_wolfe")

        def closure():
            opt.zero_grad()
            (result := loss(model)).backward()
            return result

        opt.step(closure)

    (ours, theirs), x, labels = networks(), normal(40, 5), np.arange(40) % 2
    minimise(optim, ours[2], lambda model: nn.cross_entropy(model(x), labels))
    minimise(torch.optim, theirs[2], lambda model: F.cross_entropy(model(torch.tensor(x)), torch.tensor(labels)))
    assert_allclose(ours[2].weight.data, theirs[2].weight.detach().numpy(), atol=1e-5)


@pytest.mark.parametrize(
    "name, args",
    [
        ("StepLR", (3, 0.5)),
        ("MultiStepLR", ([2, 7],)),
        ("ExponentialLR", (0.9,)),
        ("LinearLR", (0.1, 0.8, 6)),
        ("CosineAnnealingLR", (8, 0.01)),
        ("LambdaLR", (lambda t: min(t / 3, 1),)),
        ("ReduceLROnPlateau", ("max", 0.5, 1, 0.1, "abs", 2, 0.02)),
    ],
)
def test_schedule(name, args):
    def rates(package, model):
        opt = package.SGD(model.parameters(), lr=0.1)
        schedule = getattr(package.lr_scheduler, name)(opt, *args)
        for score in normal(20):
            yield opt.param_groups[0]["lr"]
            opt.step()
            schedule.step(*[score] * (name == "ReduceLROnPlateau"))

    ours, theirs = networks()
    assert_allclose(list(rates(optim, ours)), list(rates(torch.optim, theirs)))


if __name__ == "__main__":
    lines = [f"{json.dumps(str(case))}: {json.dumps(fingerprints(their_outcome(case)))}" for case in LIKE_PYTORCH]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
