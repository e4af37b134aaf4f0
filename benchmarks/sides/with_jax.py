"""JAX at its best: one jitted step, donated buffers, batches already on its device, and its own favourite layouts."""

import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import models, problems, programs

ACTIVATIONS = {"gelu": functools.partial(jax.nn.gelu, approximate=False), "identity": lambda x: x}


def _cross_entropy(logits, classes):
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), classes[:, None], axis=1))


def _binary_cross_entropy(logits, bits):
    return jnp.mean(jax.nn.softplus(logits) - logits * bits)


def _huber(z, y):
    error = jnp.abs(z - y)
    return jnp.mean(jnp.where(error < 1, 0.5 * error**2, error - 0.5))


def _msle(z, y):
    return jnp.mean((jnp.log1p(jax.nn.softplus(z)) - jnp.log1p(y)) ** 2)


LOSSES = {  # of the last layer's output before its activation, which is how JAX's users keep them stable
    "cross_entropy": _cross_entropy,
    "categorical_cross_entropy": lambda z, y: -jnp.mean(jnp.sum(y * jax.nn.log_softmax(z), axis=1)),
    "binary_cross_entropy": _binary_cross_entropy,
    "binary_cross_entropy_with_logits": _binary_cross_entropy,
    "hinge": lambda z, y: jnp.mean(jax.nn.relu(1 - z * y)),
    "mse": lambda z, y: jnp.mean((z - y) ** 2),
    "rmse": lambda z, y: jnp.sqrt(jnp.mean((z - y) ** 2)),
    "mae": lambda z, y: jnp.mean(jnp.abs(z - y)),
    "huber": _huber,
    "msle": _msle,
    "rmsle": lambda z, y: jnp.sqrt(_msle(z, y)),
    "mspe": lambda z, y: jnp.mean(((z - y) / y) ** 2),
}


def _adam(p, g, state, t, weight_decay=0.0):
    m, v = 0.9 * state[0] + 0.1 * g, 0.999 * state[1] + 0.001 * g * g
    if weight_decay:
        p = p * (1 - models.LEARNING_RATE * weight_decay)
    return p - models.LEARNING_RATE / (1 - 0.9**t) * m / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8), (m, v)


def _sgd(p, g, state, t, momentum):
    velocity = momentum * state[0] + g
    return p - models.LEARNING_RATE * velocity, (velocity,)


def _rmsprop(p, g, state, t):
    v = 0.99 * state[0] + 0.01 * g * g
    return p - models.LEARNING_RATE * g / (jnp.sqrt(v) + 1e-8), (v,)


OPTIMIZERS = {"Adam": (_adam, 2), "AdamW": (_adam, 2), "SGD": (_sgd, 1), "RMSprop": (_rmsprop, 1)}  # (rule, buffers)


def _lstm(x, w_input, w_hidden, b_input, b_hidden):
    def cell(state, projected):
        h, c = state
        i, f, g, o = jnp.split(projected + h @ w_hidden, 4, axis=1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    zeros = jnp.zeros((len(x), len(w_hidden)), x.dtype)
    return jax.lax.scan(cell, (zeros, zeros), x.swapaxes(0, 1) @ w_input + (b_input + b_hidden))[0][0]


def _conv_pool(x, weight, bias):
    x = jax.nn.relu(
        jax.lax.conv_general_dilated(x, weight, (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC")) + bias
    )
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


def _loss(model, parameters, x, y):
    unused = iter(parameters)
    for index, layer in enumerate(model.layers, start=1):
        weights = [next(unused) for _ in layer.shapes()]
        match layer:
            case models.Dense(activation=name):
                x = x @ weights[0] + weights[1]
                if index < len(model.layers):
                    x = (ACTIVATIONS.get(name) or getattr(jax.nn, name))(x)
            case models.ConvPool():
                x = _conv_pool(x, *weights)
            case models.Flatten():
                x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
            case models.LastOfLSTM():
                x = _lstm(x, *weights)
    return LOSSES[model.loss](x, y)


class Trainer:
    """Steps `loss(weights, carried, x, y)`, which gives a number and the next `carried`, such as a random key."""

    def __init__(self, loss, weights, optimizer, carried=()):
        rule, buffers = OPTIMIZERS[optimizer]
        update = functools.partial(rule, **models.OPTIMIZERS[optimizer])

        def step(state, x, y):
            parameters, moments, t, carried = state
            (value, carried), gradients = jax.value_and_grad(loss, has_aux=True)(parameters, carried, x, y)
            updated = [update(*each, t + 1) for each in zip(parameters, gradients, moments, strict=True)]
            return ([p for p, _ in updated], [m for _, m in updated], t + 1, carried), value

        moments = [tuple(np.zeros_like(w) for _ in range(buffers)) for w in weights]
        self.state = jax.device_put((weights, moments, np.zeros((), weights[0].dtype), carried))
        self.compiled = jax.jit(step, donate_argnums=0)

    def step(self, x, y):
        self.state, loss = self.compiled(self.state, x, y)
        return loss


def _trainer(model):
    jax.config.update("jax_enable_x64", model.dtype == "float64")
    weights = [w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for layer in model.weights() for w in layer]
    return Trainer(lambda parameters, _, x, y: (_loss(model, parameters, x, y), ()), weights, model.optimizer)


def on_device(x, y):
    return jax.device_put((np.moveaxis(x, 1, -1) if x.ndim == 4 else x, y))


def training(model):
    trainer = _trainer(model)
    batches = model.batches(on_device)
    return lambda: trainer.step(*next(batches)).block_until_ready()


def fit(model, samples, epochs):
    trainer, rng = _trainer(model), np.random.default_rng(0)
    x, y = model.data(samples)

    def call():
        for _ in range(epochs):
            for rows in rng.permutation(samples).reshape(-1, model.input_shape[0]):
                loss = trainer.step(x[rows], y[rows])
        loss.block_until_ready()
        return (_loss(model, trainer.state[0], x, y) for _ in range(1))

    return call


def _arrays_in_and_out(function, argument):
    compiled = jax.jit(function)

    def call():
        result = compiled(argument)
        return [np.asarray(each) for each in result] if isinstance(result, tuple) else np.asarray(result)

    return call


def gradient(size):
    jax.config.update("jax_enable_x64", True)
    return _arrays_in_and_out(jax.value_and_grad(lambda x: problems.rosenbrock(jnp, x)), problems.normal(size))


def jacobian():
    jax.config.update("jax_enable_x64", True)
    residuals, start = problems.curve_residuals(jnp)
    return _arrays_in_and_out(jax.jacfwd(residuals), start)


def program(name, *settings):
    from jax.scipy.linalg import solve_triangular

    jax.config.update("jax_enable_x64", True)
    library = SimpleNamespace(xp=jnp, scan=jax.lax.scan, solve_triangular=solve_triangular)
    function, start = getattr(programs, name)(library, *settings)
    compiled, points = jax.jit(jax.value_and_grad(function)), programs.points(start)
    return lambda: [np.asarray(each) for each in compiled(next(points))]


def transform(name, size):
    jax.config.update("jax_enable_x64", True)
    library = SimpleNamespace(**vars(jax), hvp=lambda f, primals, tangents: jax.jvp(jax.grad(f), primals, tangents)[1])
    return _arrays_in_and_out(*problems.transformed(library, jnp, name, size))
