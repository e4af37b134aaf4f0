"""tinygrad_nn, through its public API alone."""

import functools
import itertools
from types import SimpleNamespace

import numpy as np

import tinygrad_nn as tn
from benchmarks import models, problems, programs
from tinygrad_nn import Value, nn, optim

MODES = {"eager": lambda f: f, "jit": lambda f: tn.jit(f), "trace_once": lambda f: tn.jit(f, trace_once=True)}


class _LastOfLSTM(nn.Module):
    def __init__(self, layer, dtype):
        super().__init__()
        self.lstm = nn.LSTM(layer.n_in, layer.n_out, batch_first=True, dtype=dtype)

    def forward(self, x):
        return self.lstm(x)[0][:, -1]


class _ReLU(nn.Module):
    def forward(self, x):
        return nn.relu(x)


def _modules(layer, dtype):
    match layer:
        case models.Dense(n_in, n_out, "identity"):
            return [nn.Layer(n_in, n_out, dtype=dtype)]
        case models.Dense(n_in, n_out, activation):
            return [nn.Layer(n_in, n_out, activation=activation, dtype=dtype)]
        case models.ConvPool(n_in, n_out, kernel):
            return [nn.Conv2d(n_in, n_out, kernel, dtype=dtype), _ReLU(), nn.MaxPool2d(2)]
        case models.Flatten():
            return [nn.Flatten()]
        case models.LastOfLSTM():
            return [_LastOfLSTM(layer, dtype)]


def _build(model):
    network = nn.Sequential(*(module for layer in model.layers for module in _modules(layer, np.dtype(model.dtype))))
    for parameter, start in zip(network.parameters(), itertools.chain(*model.weights()), strict=True):
        parameter.data = start
    return network, optimizer_of(network, model.optimizer), getattr(nn, model.loss)


def optimizer_of(network, name):
    return getattr(optim, name)(network.parameters(), lr=models.LEARNING_RATE, **models.OPTIMIZERS[name])


def stepper(mode, network, optimizer, loss_function):
    """A training step. The mode "jit(model)" compiles the network alone, and the others apply to the whole step."""
    if mode == "jit(model)":
        return stepper("eager", tn.jit(network), optimizer, loss_function)

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_function(network(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return MODES[mode](step)


def training(mode, model):
    step = stepper(mode, *_build(model))
    wrap = lambda x, y: (Value(x, requires_grad=False), Value(y, requires_grad=False))
    batches = model.batches(wrap) if model.full_batch else model.batches()
    return lambda: step(*next(batches)).item()


def many_steps(steps):
    step = training("jit", models.MODELS["tiny"])

    def call():
        for _ in range(steps):
            step()

    return call


def fit(model, samples, epochs):
    network, optimizer, loss = _build(model)
    x, y = model.data(samples)

    def call():
        tn.fit(
            network,
            x,
            y,
            loss=loss,
            optimizer=optimizer,
            epochs=epochs,
            batch_size=model.input_shape[0],
            progress=False,
        )
        return (loss(network(x), y).item() for _ in range(1))

    return call


def scalar(mode, samples):
    parameters, step = problems.scalar_step(Value, samples)
    step = MODES[mode](step)
    return lambda: (step().data, (parameter.grad for parameter in parameters))


def chain():
    w = Value(problems.normal(10))

    def call():
        w.grad = None
        problems.chain(Value.tanh, w).backward()
        return w.grad

    return call


def gradient(mode, size):
    function = MODES[mode](tn.value_and_grad(lambda x: problems.rosenbrock(np, x)))
    return functools.partial(function, problems.normal(size))


def jacobian(mode):
    residuals, start = problems.curve_residuals(np)
    return functools.partial(MODES[mode](tn.jacobian(residuals)), start)


def transform(mode, name, size):
    function, argument = problems.transformed(tn, np, name, size)
    return functools.partial(MODES[mode](function), argument)


def program(mode, loop, name, *settings):
    """The value and gradient of one of `programs`. Its loop, if it has one, is a "scan" or a Python "loop"."""
    library = SimpleNamespace(xp=np, scan=tn.scan if loop == "scan" else programs.python_loop)
    if name == "process":  # imported only here, to keep SciPy out of the other rows' memory
        from tinygrad_nn.scipy.linalg import solve_triangular

        library.solve_triangular = solve_triangular
    function, start = getattr(programs, name)(library, *settings)
    function, points = MODES[mode](tn.value_and_grad(function)), programs.points(start)
    return lambda: function(next(points))


def estimator(task):
    from tinygrad_nn.estimators import MLPClassifier

    return problems.estimator_accuracy(MLPClassifier, task)


def gradcheck(size):
    _, function = problems.layer_functions(np, size)

    def call():
        tn.gradcheck(function, problems.normal(size))

    return call


def picture(name, samples):
    """`draw` or `explore` of the scalar network's graph, which has about 650 nodes for each sample."""
    loss = problems.scalar_step(Value, samples)[1]()

    def call():
        getattr(tn, name)(loss, {"draw": "graph.svg", "explore": "graph.html"}[name])

    return call


def checkpoint(name, model):
    network, optimizer, loss_function = _build(model)
    stepper("eager", network, optimizer, loss_function)(*next(model.batches()))  # gives the optimizer state to save
    tn.save("run.safetensors", network, optimizer)

    def call():
        getattr(tn, name)("run.safetensors", network, optimizer)

    return call
