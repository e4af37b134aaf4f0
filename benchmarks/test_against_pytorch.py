"""With the same weights, every layer, loss, optimizer and schedule agrees with PyTorch, eagerly and compiled.

Needs the `benchmarks` extra: `pytest benchmarks/test_against_pytorch.py`.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, optim

torch = pytest.importorskip("torch")
F = torch.nn.functional


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def assert_same(ours, theirs):
    assert_allclose(ours, theirs.detach().numpy(), rtol=1e-8, atol=1e-10)


def flattened(results):
    return [part for result in results for part in flattened(result)] if isinstance(results, tuple) else [results]


@pytest.fixture(params=["eager", "jit"])
def compiled(request):
    return tn.jit if request.param == "jit" else lambda f: f


def compare(compiled, ours, theirs, data, *others):
    """The results of two functions, and the gradient of a random projection of them."""
    is_float = data.dtype.kind == "f"
    x, their_x = Value(data, requires_grad=is_float), torch.tensor(data, requires_grad=is_float)

    @compiled
    def run(x):
        results = flattened(ours(x, *others))
        sum((y * normal(*y.shape, seed=1)).sum() for y in results).backward()
        return results

    expected = flattened(theirs(their_x, *map(torch.tensor, others)))
    sum((y * torch.tensor(normal(*y.shape, seed=1))).sum() for y in expected).backward()
    for y, their_y in zip(run(x), expected, strict=True):
        assert y.shape == their_y.shape
        assert_same(y.data, their_y)
    if is_float:
        assert_same(x.grad, their_x.grad)


def layer(name, data, *args, theirs=None, **options):
    return pytest.param(name, theirs or name, args, options, data, id=f"{name}{args}{options or ''}")


@pytest.mark.parametrize(
    "name, their_name, args, options, data",
    [
        layer("Layer", normal(5, 4), 4, 3, theirs="Linear"),
        layer("Layer", normal(2, 5, 4), 4, 3, bias=False, theirs="Linear"),
        layer("LayerNorm", normal(5, 4), 4),
        layer("LayerNorm", normal(2, 3, 4), (3, 4), 1e-3, bias=False),
        layer("BatchNorm", normal(5, 4), 4, theirs="BatchNorm1d"),
        layer("BatchNorm", normal(5, 4, 3), 4, momentum=None, affine=False, theirs="BatchNorm1d"),
        layer("BatchNorm", normal(2, 3, 4, 5), 3, 1e-3, 0.3, theirs="BatchNorm2d"),
        layer("BatchNorm", normal(5, 4), 4, track_running_stats=False, theirs="BatchNorm1d"),
        layer("Embedding", np.array([[1, 4, 1], [0, 2, 1]]), 5, 3),
        layer("Embedding", np.array([1, 4, 1]), 5, 3, -1),
        layer("Flatten", normal(2, 3, 4, 5), 1, 2),
        layer("Conv2d", normal(2, 3, 7, 6), 3, 4, 3),
        layer("Conv2d", normal(2, 3, 7, 6), 3, 4, (3, 2), (2, 3), (1, 2), bias=False),
        layer("Conv2d", normal(4, 7, 6), 4, 6, 3, padding="same", dilation=2, groups=2),
        layer("Conv2d", normal(2, 1, 5, 5), 1, 2, 4, padding="same"),
        layer("MaxPool2d", normal(2, 3, 7, 6), 2),
        layer("MaxPool2d", normal(2, 3, 7, 6), 3, (2, 1), 1),
        layer("AvgPool2d", normal(2, 3, 7, 6), 2),
        layer("AvgPool2d", normal(2, 3, 7, 6), 3, 2, 1),
        layer("RNN", normal(5, 2, 3), 3, 4),
        layer("RNN", normal(5, 3), 3, 4, 2, "relu", bias=False),
        layer("GRU", normal(5, 2, 3), 3, 4),
        layer("GRU", normal(2, 5, 3), 3, 4, 2, batch_first=True, bidirectional=True),
        layer("LSTM", normal(5, 2, 3), 3, 4),
        layer("LSTM", normal(2, 5, 3), 3, 4, 2, batch_first=True, bidirectional=True),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_layer(name, their_name, args, options, data, compiled):
    torch.manual_seed(0)
    theirs = getattr(torch.nn, their_name)(*args, **options).double()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    dtype = {} if name in ("Flatten", "MaxPool2d", "AvgPool2d") else {"dtype": np.float64}
    ours = getattr(nn, name)(*args, **options, **dtype)
    ours.load_state_dict(theirs.state_dict())
    for is_training in (True, True, False):
        compare(compiled, ours.train(is_training), theirs.train(is_training), data)
    for (path, p), (their_path, their_p) in zip(ours.named_parameters(), theirs.named_parameters(), strict=True):
        assert path == their_path
        assert_same(p.grad, their_p.grad)
    for path, array in ours.state_dict().items():
        assert_same(array, theirs.state_dict()[path])


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_gradient_of_a_given_recurrent_state(name, compiled):
    torch.manual_seed(0)
    theirs, ours = getattr(torch.nn, name)(3, 4, 2).double(), getattr(nn, name)(3, 4, 2, dtype=np.float64)
    ours.load_state_dict(theirs.state_dict())
    from_state = lambda module: lambda h, x: module(x, (h, h * 2) if name == "LSTM" else h)
    compare(compiled, from_state(ours), from_state(theirs), normal(2, 2, 4), normal(5, 2, 3))


ACTIVATIONS = {
    **{name: getattr(F, name) for name in ["relu", "tanh", "sigmoid", "leaky_relu", "elu", "gelu", "silu", "softplus"]},
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "logsumexp": lambda x: x.logsumexp(-1),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(name, compiled):
    compare(compiled, getattr(nn, name), ACTIVATIONS[name], np.linspace(-6, 6, 25).reshape(5, 5))


CHANCES = np.random.default_rng(0).dirichlet(np.ones(4), (2, 6))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    "ours, theirs, prediction, target, options",
    [
        (nn.mse, F.mse_loss, normal(6, 4), CHANCES[0], {}),
        (nn.mae, F.l1_loss, normal(6, 4), CHANCES[0], {}),
        (nn.huber, F.huber_loss, normal(6, 4), CHANCES[0], {"delta": 0.7}),
        (nn.cross_entropy, F.cross_entropy, normal(6, 4), np.arange(6) % 4, {}),
        (nn.cross_entropy, F.cross_entropy, normal(6, 4), np.arange(6) % 4, {"label_smoothing": 0.1}),
        (nn.cross_entropy, F.cross_entropy, normal(6, 4), CHANCES[0], {}),
        (nn.binary_cross_entropy, F.binary_cross_entropy, *CHANCES, {}),
        (nn.binary_cross_entropy_with_logits, F.binary_cross_entropy_with_logits, normal(6, 4), CHANCES[0], {}),
    ],
)
def test_loss(ours, theirs, prediction, target, options, reduction, compiled):
    configured = lambda loss: lambda p, t: loss(p, t, reduction=reduction, **options)
    compare(compiled, configured(ours), configured(theirs), prediction, target)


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
