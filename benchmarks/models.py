"""The networks that are trained: one description, one set of starting weights and one set of data for every side."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

LEARNING_RATE = 1e-3
BATCHES = 8  # a training step cycles through this many different batches

ACTIVATIONS = ["tanh", "sigmoid", "relu", "leaky_relu", "elu", "gelu", "silu", "softplus"]
OPTIMIZERS = {"Adam": {}, "AdamW": {"weight_decay": 0.01}, "SGD": {"momentum": 0.9}, "RMSprop": {}}
LOSSES = {  # name: (the output activation that it needs, the kind of its targets)
    "cross_entropy": ("identity", "classes"),
    "categorical_cross_entropy": ("softmax", "one-hot"),
    "binary_cross_entropy": ("sigmoid", "bits"),
    "binary_cross_entropy_with_logits": ("identity", "bits"),
    "hinge": ("identity", "signs"),
    "mse": ("identity", "real"),
    "rmse": ("identity", "real"),
    "mae": ("identity", "real"),
    "huber": ("identity", "real"),
    "msle": ("softplus", "positive"),
    "rmsle": ("softplus", "positive"),
    "mspe": ("identity", "positive"),
}


@dataclass(frozen=True)
class Dense:
    n_in: int
    n_out: int
    activation: str = "identity"

    def shapes(self):
        return [(self.n_out, self.n_in), (self.n_out,)]

    def products(self, batch):
        """The layer's matrix products as (rows, depth, columns, whether the left operand is the layer's input)."""
        return [(batch, self.n_in, self.n_out, True)]


@dataclass(frozen=True)
class ConvPool:
    """A convolution with no padding of square images, then ReLU, then 2x2 max pooling."""

    n_in: int
    n_out: int
    kernel: int
    side: int

    def shapes(self):
        return [(self.n_out, self.n_in, self.kernel, self.kernel), (self.n_out,)]

    def products(self, batch):
        return [(batch * (self.side - self.kernel + 1) ** 2, self.n_in * self.kernel**2, self.n_out, True)]


@dataclass(frozen=True)
class Flatten:
    def shapes(self):
        return []

    def products(self, batch):
        return []


@dataclass(frozen=True)
class LastOfLSTM:
    """An LSTM over (batch, steps, features), of which only the last output goes on."""

    n_in: int
    n_out: int
    steps: int

    def shapes(self):
        gates = 4 * self.n_out
        return [(gates, self.n_in), (gates, self.n_out), (gates,), (gates,)]

    def products(self, batch):
        rows, gates = batch * self.steps, 4 * self.n_out
        return [(rows, self.n_in, gates, True), (rows, self.n_out, gates, False)]


@dataclass(frozen=True)
class Model:
    layers: tuple
    input_shape: tuple  # the batch axis comes first
    loss: str = "cross_entropy"
    optimizer: str = "Adam"
    dtype: str = "float32"
    full_batch: bool = False

    def weights(self):
        """Each layer's starting parameters, in PyTorch's order and layout."""
        rng = np.random.default_rng(0)

        def draw(shape):
            bound = math.sqrt(3 / math.prod(shape[1:])) if len(shape) > 1 else 0.1
            return rng.uniform(-bound, bound, shape).astype(self.dtype)

        return [[draw(shape) for shape in layer.shapes()] for layer in self.layers]

    def data(self, samples):
        """Inputs, and targets that are a noisy linear function of them, so that training has something to learn."""
        rng = np.random.default_rng(1)
        x = rng.standard_normal((samples, *self.input_shape[1:]), dtype=self.dtype)
        features, outputs = x[0].size, self.layers[-1].n_out
        teacher = rng.standard_normal((features, outputs), dtype=self.dtype) / math.sqrt(features)
        scores = x.reshape(samples, features) @ teacher + 0.3 * rng.standard_normal((samples, outputs))
        kind = LOSSES[self.loss][1]
        if kind == "classes":
            return x, scores.argmax(axis=1)
        targets = {
            "one-hot": np.eye(outputs)[scores.argmax(axis=1)],
            "bits": scores > 0,
            "signs": np.sign(scores),
            "real": scores,
            "positive": 1 + np.abs(scores),
        }
        return x, targets[kind].astype(self.dtype)

    def batches(self, convert=lambda x, y: (x, y)):
        """An endless supply of (x, y), each converted ahead of time."""
        count = 1 if self.full_batch else BATCHES
        x, y = self.data(count * self.input_shape[0])
        return itertools.cycle([convert(*batch) for batch in zip(np.split(x, count), np.split(y, count), strict=True)])

    def products(self):
        """(rows, depth, columns) of each matrix product in one step, forward and backward."""
        for index, layer in enumerate(self.layers):
            for rows, depth, columns, of_input in layer.products(self.input_shape[0]):
                yield rows, depth, columns
                yield columns, rows, depth
                if index > 0 or not of_input:  # the data needs no gradient
                    yield rows, columns, depth

    def flops(self):
        return sum(2 * math.prod(product) for product in self.products())


def mlp(widths, batch, activation="tanh", loss="cross_entropy", **settings):
    activations = [activation] * (len(widths) - 2) + [LOSSES[loss][0]]
    return Model(tuple(map(Dense, widths, widths[1:], activations)), (batch, widths[0]), loss, **settings)


def lstm(steps):
    return Model((LastOfLSTM(16, 64, steps), Dense(64, 10)), (32, steps, 16))


MODELS = {
    "tiny": mlp([2, 16, 16, 2], 100),
    "digits": mlp([256, 25, 10], 32),
    "full-batch": mlp([400, 25, 10], 5000, full_batch=True),
    "mnist": mlp([784, 128, 10], 64),
    "wide": mlp([784, 1024, 1024, 10], 256),
    "cnn": Model((ConvPool(1, 8, 5, 28), ConvPool(8, 16, 5, 12), Flatten(), Dense(256, 10)), (32, 1, 28, 28)),
    "lstm": lstm(32),
}


def random_models(seed, count):
    """Dense networks of depth 1 to 5, widths 1 to 600 and batches 1 to 2,000, by their descriptions.

    Sizes are log-uniform, but uniform in every fourth model, or hardly any would be large throughout.
    Depths, activations, losses, optimizers and precisions are dealt like cards, so that each one gets its turn.
    """
    rng = np.random.default_rng(seed)

    def deal(choices):
        while True:
            yield from rng.permutation(list(choices)).tolist()

    def size(largest, uniform):
        return int(rng.uniform(1, largest + 1) if uniform else (largest + 1) ** rng.random())

    decks = map(deal, [range(1, 6), ACTIVATIONS, LOSSES, OPTIMIZERS, ["float32", "float64"]])
    models = {}
    for index, depth, activation, loss, optimizer, dtype in zip(range(count), *decks, strict=False):
        *widths, batch = [size(largest, uniform=index % 4 == 3) for largest in [600] * (depth + 1) + [2000]]
        if LOSSES[loss][1] in ("classes", "one-hot"):
            widths[-1] = max(widths[-1], 2)  # with one class the loss is zero whatever the code does
        name = f"{index:02} {'-'.join(map(str, widths))} x{batch} {activation} {loss} {optimizer} {dtype}"
        models[name] = mlp(widths, batch, activation, loss, optimizer=optimizer, dtype=dtype)
    return models
