"""Graphs of the size that users draw."""

import numpy as np

import tinygrad_nn as tn
from tinygrad_nn import Value, nn


class Attention(nn.Module):
    def __init__(self, width, heads):
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Layer(width, width) for _ in range(4))

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = (
            layer(x).reshape(batch, length, self.heads, -1).transpose(0, 2, 1, 3)
            for layer in (self.query, self.key, self.value)
        )
        scores = np.where(np.tri(length, dtype=bool), q @ k.transpose(0, 1, 3, 2) / 2, -1e9)
        return self.out((nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(batch, length, width))


class Block(nn.Module):
    def __init__(self, width):
        self.norm1, self.attention, self.norm2 = nn.LayerNorm(width), Attention(width, 2), nn.LayerNorm(width)
        self.mlp = nn.MLP(width, [4 * width, width], activation="gelu")

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, blocks, block=Block, width=16):
        self.tokens, self.places = nn.Embedding(27, width), nn.Parameter(np.zeros((8, width), np.float32))
        self.blocks = [block(width) for _ in range(blocks)]
        self.norm, self.head = nn.LayerNorm(width), nn.Layer(width, 27)

    def forward(self, text):
        x = self.tokens(text) + self.places
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def transformer_loss(blocks, **options):
    tn.seed(0)
    model, (text, following) = Transformer(blocks, **options), np.random.default_rng(0).integers(27, size=(2, 4, 8))
    loss = nn.cross_entropy(model(text), following)
    loss.backward()
    return model, loss


def scalar_network(sizes, samples):
    """The weights by their labels, and the loss."""
    rng, weights = np.random.default_rng(0), {}
    for k, (n_in, n_out) in enumerate(zip(sizes, sizes[1:], strict=False)):
        for label in (f"w{k}_{j}_{i}" for j in range(n_out) for i in range(n_in)):
            weights[label] = Value(rng.normal(0, n_in**-0.5), label=label)
    loss = 0
    for x in rng.normal(size=(samples, sizes[0])).tolist():
        for k, n_out in enumerate(sizes[1:]):
            x = [sum(weights[f"w{k}_{j}_{i}"] * xi for i, xi in enumerate(x)).tanh() for j in range(n_out)]
        loss = loss + x[0] ** 2
    return weights, loss
