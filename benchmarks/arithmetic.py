"""Counts the arithmetic in a network's products, by running its forward pass on arrays of zeros."""

import functools

import numpy as np


class _CountingKit:
    arange = staticmethod(np.arange)
    relu = gelu = staticmethod(lambda x: x)
    layer_norm = batch_norm = dropout = staticmethod(lambda _: lambda x: x)
    join_channels = staticmethod(lambda *images: np.concatenate(images, axis=1))
    mean_of_pixels = staticmethod(lambda x: x[:, :, 0, 0])
    rows_of_pixels = staticmethod(lambda x: x)

    def __init__(self, data):
        self.data, self.flops = data, 0

    def count(self, x, multiplications, shape):
        # The backward pass has a product for each operand, but the data needs no gradient.
        self.flops += 2 * multiplications * (2 if x is self.data else 3)
        return np.zeros(shape, bool)

    def dense(self, n_in, n_out):
        return lambda x: self.count(x, x.size * n_out, (*x.shape[:-1], n_out))

    def embedding(self, count, width):
        return lambda indices: np.zeros((*indices.shape, width), bool)

    def conv(self, n_in, n_out, kernel, stride, groups):
        products = lambda x: x.size // stride**2 * kernel**2 * n_out // groups
        return lambda x: self.count(x, products(x), (len(x), n_out, *(side // stride for side in x.shape[2:])))

    def conv_transpose(self, n_in, n_out, kernel, stride, padding):
        products = lambda x: x.size * kernel**2 * n_out
        return lambda x: self.count(x, products(x), (len(x), n_out, *(side * stride for side in x.shape[2:])))

    def upsample(self, factor):
        return lambda x: x.repeat(factor, axis=2).repeat(factor, axis=3)

    def split_heads(self, x, heads):
        return x.reshape(*x.shape[:2], 3, heads, -1).transpose(2, 0, 3, 1, 4)

    def attention(self, q, k, v, dropout):
        return self.count(q, q.size * k.shape[2], q.shape)  # two products, of which the causal mask hides half


@functools.cache
def flops(network):
    """The additions and multiplications in the products of one training step."""
    kit = _CountingKit(next(network.data())[0])
    network.build(kit)(kit.data)
    return kit.flops
