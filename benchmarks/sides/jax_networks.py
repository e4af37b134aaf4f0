"""The larger networks in JAX, with the channels last. A layer reads its weights from the kit while it is traced."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import networks
from benchmarks.sides import with_jax

LAYOUT = ("NHWC", "HWIO", "NHWC")


def _depthwise(x, weight, stride):
    """A sum of shifted images, since XLA's grouped convolution is several times slower on a CPU."""
    kernel, side = len(weight), x.shape[1]
    x = jnp.pad(x, [(0, 0), *[(kernel // 2, kernel // 2)] * 2, (0, 0)])
    window = lambda i, j: jax.lax.slice(
        x, (0, i, j, 0), (len(x), i + side, j + side, x.shape[3]), (1, stride, stride, 1)
    )
    return sum(window(i, j) * weight[i, j, 0] for i, j in np.ndindex(kernel, kernel))


class _Kit(networks.Kit):
    arange, relu, gelu = map(staticmethod, [jnp.arange, jax.nn.relu, with_jax.ACTIVATIONS["gelu"]])

    def __init__(self):
        super().__init__()
        self.weights, self.statistics, self.key = [], [], jax.random.key(0)

    def layer(self, function, *weights):
        own = slice(len(self.weights), len(self.weights) + len(weights))
        self.weights += weights
        return lambda x: function(x, *self.weights[own])

    def dense(self, n_in, n_out):
        affine = lambda x, weight, bias: (x.reshape(-1, n_in) @ weight + bias).reshape(*x.shape[:-1], n_out)
        return self.layer(affine, self.draw(n_out, n_in).T, self.draw(n_out))

    def embedding(self, count, width):
        return self.layer(lambda indices, table: table[indices], self.draw(count, width))

    def conv(self, n_in, n_out, kernel, stride, groups):
        def convolve(x, weight):
            if groups > 1:
                return _depthwise(x, weight, stride)
            return jax.lax.conv_general_dilated(x, weight, [stride] * 2, [(kernel // 2,) * 2] * 2, None, None, LAYOUT)

        return self.layer(convolve, self.draw(n_out, n_in // groups, kernel, kernel).transpose(2, 3, 1, 0))

    def conv_transpose(self, n_in, n_out, kernel, stride, padding):
        edges = [(kernel - 1 - padding,) * 2] * 2
        convolve = lambda x, weight: jax.lax.conv_transpose(x, weight, [stride] * 2, edges, None, LAYOUT)
        return self.layer(convolve, self.draw(n_in, n_out, kernel, kernel).transpose(2, 3, 0, 1)[::-1, ::-1].copy())

    def layer_norm(self, width):
        normalise = lambda x, gain, bias: jax.nn.standardize(x, epsilon=1e-5) * gain + bias
        return self.layer(normalise, np.ones(width, np.float32), np.zeros(width, np.float32))

    def batch_norm(self, channels):
        zeros, ones, index = np.zeros(channels, np.float32), np.ones(channels, np.float32), len(self.statistics)
        self.statistics.append(np.stack([zeros, ones]))

        def normalise(x, gain, bias):
            mean, variance = x.mean(axis=(0, 1, 2)), x.var(axis=(0, 1, 2))
            self.statistics[index] = 0.9 * self.statistics[index] + 0.1 * jnp.stack([mean, variance])
            return (x - mean) * (gain * jax.lax.rsqrt(variance + 1e-5)) + bias

        return self.layer(normalise, ones, zeros)

    def dropout(self, p):
        def drop(x):
            self.key, key = jax.random.split(self.key)
            return jnp.where(jax.random.bernoulli(key, 1 - p, x.shape), x / (1 - p), 0)

        return drop if p else lambda x: x

    def upsample(self, factor):
        return lambda x: x.repeat(factor, axis=1).repeat(factor, axis=2)

    def split_heads(self, x, heads):
        return [part.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for part in jnp.split(x, 3, axis=-1)]

    def attention(self, q, k, v, dropout):
        scores = jnp.where(jnp.tri(q.shape[2], dtype=bool), q * q.shape[3] ** -0.5 @ k.swapaxes(2, 3), -jnp.inf)
        return self.dropout(dropout)(jax.nn.softmax(scores)) @ v

    def join_channels(self, *images):
        return jnp.concatenate(images, axis=-1)

    def mean_of_pixels(self, x):
        return x.mean(axis=(1, 2))

    def rows_of_pixels(self, x):
        return x.reshape(-1, x.shape[-1])


def training(network):
    kit = _Kit()
    forward = network.build(kit)

    def loss(weights, carried, x, y):
        kit.weights, (kit.statistics, kit.key) = weights, carried
        return with_jax.LOSSES["cross_entropy"](forward(x), y), (kit.statistics, kit.key)

    trainer = with_jax.Trainer(loss, kit.weights, network.optimizer, carried=(kit.statistics, kit.key))
    batches = networks.batches(network, with_jax.on_device)
    return lambda: trainer.step(*next(batches)).block_until_ready()
