"""PyTorch at its best: fused Adam, batches already tensors, and `torch.compile` as a contender of its own."""

import itertools
from types import SimpleNamespace

import torch
from torch import func, nn

from benchmarks import models, problems

MODES = {"torch": lambda f: f, "torch.compile": torch.compile}
ACTIVATIONS = {"identity": [], "tanh": [nn.Tanh()]}


class _LastOfLSTM(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


def _modules(layer):
    match layer:
        case models.Dense(n_in, n_out, activation):
            return [nn.Linear(n_in, n_out), *ACTIVATIONS[activation]]
        case models.ConvPool(n_in, n_out, kernel):
            return [nn.Conv2d(n_in, n_out, kernel), nn.ReLU(), nn.MaxPool2d(2)]
        case models.Flatten():
            return [nn.Flatten()]
        case models.LastOfLSTM(n_in, n_out):
            return [_LastOfLSTM(n_in, n_out, batch_first=True)]


def _build(model):
    network = nn.Sequential(*itertools.chain(*map(_modules, model.layers)))
    for parameter, start in zip(network.parameters(), itertools.chain(*model.weights()), strict=True):
        parameter.data = torch.from_numpy(start)
    network.to(memory_format=torch.channels_last)  # the faster layout for convolutions; other layers ignore it
    return network, optimizer_of(network, model.optimizer)


def optimizer_of(network, name):
    return getattr(torch.optim, name)(network.parameters(), models.LEARNING_RATE, fused=True, **models.OPTIMIZERS[name])


def _batches(model):
    return model.batches(lambda x, y: (torch.from_numpy(x), torch.from_numpy(y)))


def stepper(mode, network, optimizer, batches):
    forward = MODES[mode](lambda x, y: nn.functional.cross_entropy(network(x), y))

    def call():
        optimizer.zero_grad()
        loss = forward(*next(batches))
        loss.backward()
        optimizer.step()
        return loss.item()

    return call


def training(mode, model):
    return stepper(mode, *_build(model), _batches(model))


def chain():
    w = torch.tensor(problems.normal(10), requires_grad=True)

    def call():
        w.grad = None
        problems.chain(torch.tanh, w).backward()
        return w.grad.numpy()

    return call


def _arrays_in_and_out(function, argument):
    def call():
        result = function(torch.from_numpy(argument))
        return [each.numpy() for each in result] if isinstance(result, tuple) else result.numpy()

    return call


def jacobian():
    residuals, start = problems.curve_residuals(torch)
    return _arrays_in_and_out(func.jacfwd(residuals), start)


def transform(name, size):
    library = SimpleNamespace(
        **vars(func),
        jacobian=func.jacrev,
        value_and_grad=lambda f: lambda w: func.grad_and_value(f)(w)[::-1],
        hvp=lambda f, primals, tangents: func.vjp(func.grad(f), *primals)[1](*tangents),
    )
    return _arrays_in_and_out(*problems.transformed(library, torch, name, size))


def gradcheck(size):
    _, function = problems.layer_functions(torch, size)

    def call():
        torch.autograd.gradcheck(function, torch.tensor(problems.normal(size), requires_grad=True), fast_mode=True)

    return call


def checkpoint(name, model):
    network, optimizer = _build(model)
    stepper("torch", network, optimizer, _batches(model))()  # so that the optimizer has state to save

    def save():
        torch.save([network.state_dict(), optimizer.state_dict()], "run.pt")

    def load():
        for part, state in zip([network, optimizer], torch.load("run.pt"), strict=True):
            part.load_state_dict(state)

    save()
    return {"save": save, "load": load}[name]
