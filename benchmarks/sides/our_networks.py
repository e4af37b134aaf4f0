"""The larger networks in tinygrad_nn, through its public API alone."""

import numpy as np

import tinygrad_nn as tn
from benchmarks import networks
from benchmarks.sides import ours
from tinygrad_nn import Value, nn


class _Kit(networks.Kit):
    arange, relu, gelu = map(staticmethod, [np.arange, nn.relu, nn.gelu])

    def __init__(self):
        super().__init__()
        self.layers = []

    def keep(self, layer):
        self.layers.append(layer)
        return layer

    def drawn(self, layer):
        for parameter in layer.parameters():
            parameter.data = self.draw(*parameter.shape)
        return self.keep(layer)

    def dense(self, n_in, n_out):
        return self.drawn(nn.Layer(n_in, n_out))

    def embedding(self, count, width):
        return self.drawn(nn.Embedding(count, width))

    def conv(self, n_in, n_out, kernel, stride, groups):
        return self.drawn(nn.Conv2d(n_in, n_out, kernel, stride, kernel // 2, groups=groups, bias=False))

    def conv_transpose(self, n_in, n_out, kernel, stride, padding):
        return self.drawn(nn.ConvTranspose2d(n_in, n_out, kernel, stride, padding, bias=False))

    def layer_norm(self, width):
        return self.keep(nn.LayerNorm(width))

    def batch_norm(self, channels):
        return self.keep(nn.BatchNorm(channels))

    def dropout(self, p):
        return self.keep(nn.Dropout(p))

    def upsample(self, factor):
        return self.keep(nn.Upsample(scale_factor=factor))

    def split_heads(self, x, heads):
        return [part.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for part in np.split(x, 3, axis=-1)]

    def attention(self, q, k, v, dropout):
        return nn.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)

    def join_channels(self, *images):
        return np.concatenate(images, axis=1)

    def mean_of_pixels(self, x):
        return x.mean(axis=(2, 3))

    def rows_of_pixels(self, x):
        return x.transpose(0, 2, 3, 1).reshape(-1, x.shape[1])


class _Network(nn.Module):
    def __init__(self, network):
        super().__init__()
        kit = _Kit()
        self.function, self.layers = network.build(kit), kit.layers

    def forward(self, *inputs):
        return self.function(*inputs)


def training(mode, network):
    tn.seed(0)
    model, batches = _Network(network), networks.batches(network)
    step = ours.stepper(mode, model, ours.optimizer_of(model, network.optimizer), nn.cross_entropy)
    return lambda: step(*next(batches)).item()


def many_steps(mode, network, steps):
    step = training(mode, network)
    return lambda: [step() for _ in range(steps)]


def growing_sampling(mode, network, count):
    model = _Network(network).eval()
    last_logits = ours.MODES[mode](lambda tokens: model(tokens)[-1])

    def next_logits(tokens):
        with tn.no_grad():
            return last_logits(np.array([tokens])).data

    return networks.sampler(next_logits, count)


def cached_sampling(mode, network, count):
    model, slots = _Network(network).eval(), np.arange(network.context)
    zeros = np.zeros((1, network.heads, network.context, network.width // network.heads), np.float32)
    cache = [[Value(zeros, requires_grad=False) for _ in "kv"] for _ in range(network.depth)]

    @ours.MODES[mode]
    def step(token, position, old):
        new, is_current = [], (slots == position)[:, None]

        def attend(layer, q, k, v):
            new.append([np.where(is_current, *pair) for pair in zip((k, v), old[layer], strict=True)])
            return nn.scaled_dot_product_attention(q, *new[layer], attn_mask=slots <= position)

        return model(token, position, attend)[0], new

    def next_logits(tokens):
        with tn.no_grad():
            logits, cache[:] = step(np.array([tokens[-1:]]), np.array([len(tokens) - 1]), cache)
        return logits.data

    return networks.sampler(next_logits, count)
