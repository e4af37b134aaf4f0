"""The larger networks, written once. An architecture takes a library's `Kit` of layers and gives the forward pass."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from benchmarks.models import BATCHES

VOCABULARY = 65
CLASSES = 10


class Kit:
    """Makes layers. Every library's kit draws the same starting weights, in PyTorch's layout.

    A kit has the layers `dense`, `embedding`, `layer_norm`, `dropout`, `conv`, `conv_transpose`, `batch_norm` and
    `upsample`. Its functions are `relu`, `gelu`, `arange`, `split_heads`, a causal `attention`, and those that depend
    on where it keeps the channels: `join_channels`, `mean_of_pixels` and `rows_of_pixels`.
    """

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def draw(self, *shape):
        bound = math.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1
        return self.rng.uniform(-bound, bound, shape).astype(np.float32)


@dataclass(frozen=True)
class Transformer:
    """A GPT that predicts each next token. With `lengths`, the batches have that many lengths, in random order."""

    depth: int = 4
    width: int = 128
    heads: int = 4
    context: int = 64
    batch: int = 16
    dropout: float = 0.0
    lengths: int = 1
    optimizer = "AdamW"

    def build(self, kit):
        width, drop = self.width, kit.dropout(self.dropout)
        embed, place = kit.embedding(VOCABULARY, width), kit.embedding(self.context, width)
        causal = lambda layer, q, k, v: kit.attention(q, k, v, self.dropout)

        def block(layer):
            norm1, project, merge = kit.layer_norm(width), kit.dense(width, 3 * width), kit.dense(width, width)
            norm2, widen, narrow = kit.layer_norm(width), kit.dense(width, 4 * width), kit.dense(4 * width, width)

            def forward(x, attend):
                q, k, v = kit.split_heads(project(norm1(x)), self.heads)
                x = x + drop(merge(attend(layer, q, k, v).swapaxes(1, 2).reshape(x.shape)))
                return x + drop(narrow(kit.gelu(widen(norm2(x)))))

            return forward

        blocks, norm, head = list(map(block, range(self.depth))), kit.layer_norm(width), kit.dense(width, VOCABULARY)

        def forward(tokens, positions=None, attend=causal):
            x = drop(embed(tokens) + place(kit.arange(tokens.shape[1]) if positions is None else positions))
            for each in blocks:
                x = each(x, attend)
            return head(norm(x)).reshape(-1, VOCABULARY)

        return forward

    def data(self):
        """Batches of a text in which each token is a small step from the last, so that there is something to learn."""
        rng = np.random.default_rng(1)
        lengths = np.tile(self.context - np.arange(self.lengths), BATCHES)
        for length in rng.permutation(lengths):
            text = rng.integers(1, 4, (self.batch, length + 1)).cumsum(axis=1) % VOCABULARY
            yield text[:, :-1].copy(), text[:, 1:].flatten()


def _conv_norm(kit, n_in, n_out, kernel=3, stride=1, groups=1):
    conv, norm = kit.conv(n_in, n_out, kernel, stride, groups), kit.batch_norm(n_out)
    return lambda x: norm(conv(x))


@dataclass(frozen=True)
class _Classifier:
    """A first convolution, a `block` for each of the `stages`, and a dense layer on the mean over pixels."""

    batch: int = 32
    side: int = 32
    optimizer = "Adam"

    def build(self, kit):
        widths = [16, *(width for width, _ in self.stages)]
        stem = _conv_norm(kit, 3, widths[0])
        blocks = [self.block(kit, n_in, *stage) for n_in, stage in zip(widths, self.stages, strict=False)]
        head = kit.dense(widths[-1], CLASSES)

        def forward(x):
            x = kit.relu(stem(x))
            for block in blocks:
                x = block(x)
            return head(kit.mean_of_pixels(x))

        return forward

    def data(self):
        rng = np.random.default_rng(1)
        colours = rng.standard_normal((CLASSES, 3, 1, 1), dtype=np.float32)
        for labels in rng.integers(CLASSES, size=(BATCHES, self.batch)):
            yield colours[labels] + rng.standard_normal((self.batch, 3, self.side, self.side), dtype=np.float32), labels


class ResNet(_Classifier):
    stages = [(16, 1), (32, 2), (64, 2)]  # (channels, stride)

    def block(self, kit, n_in, n_out, stride):
        first, second = _conv_norm(kit, n_in, n_out, 3, stride), _conv_norm(kit, n_out, n_out)
        shortcut = _conv_norm(kit, n_in, n_out, 1, stride) if stride > 1 else lambda x: x
        return lambda x: kit.relu(second(kit.relu(first(x))) + shortcut(x))


class MobileNet(_Classifier):
    stages = [(32, 1), (64, 2), (64, 1), (128, 2), (128, 1)]

    def block(self, kit, n_in, n_out, stride):
        depthwise, pointwise = _conv_norm(kit, n_in, n_in, 3, stride, groups=n_in), _conv_norm(kit, n_in, n_out, 1)
        return lambda x: kit.relu(pointwise(kit.relu(depthwise(x))))


@dataclass(frozen=True)
class UNet:
    """Labels each pixel. It halves the image twice, and returns by a transposed convolution and by upsampling."""

    batch: int = 8
    side: int = 64
    optimizer = "Adam"

    def build(self, kit):
        down = [_conv_norm(kit, 3, 16), _conv_norm(kit, 16, 32, stride=2), _conv_norm(kit, 32, 64, stride=2)]
        grow = [kit.conv_transpose(64, 32, kernel=4, stride=2, padding=1), kit.upsample(2)]
        up, head = [_conv_norm(kit, 64, 32), _conv_norm(kit, 48, 16)], kit.conv(16, 4, 1, 1, 1)

        def forward(x):
            skips = []
            for layer in down:
                skips.append(x := kit.relu(layer(x)))
            for enlarge, layer, skip in zip(grow, up, skips[-2::-1], strict=True):
                x = kit.relu(layer(kit.join_channels(enlarge(x), skip)))
            return kit.rows_of_pixels(head(x))

        return forward

    def data(self):
        shape = (BATCHES, self.batch, 3, self.side, self.side)
        for x in np.random.default_rng(1).standard_normal(shape, dtype=np.float32):
            yield x, (2 * (x[:, 0] > 0) + (x[:, 1] > 0)).flatten()


NETWORKS = {
    "gpt": Transformer(dropout=0.1),
    "resnet": ResNet(),
    "unet": UNet(),
    "mobile": MobileNet(),
    "attention": Transformer(depth=3, context=2048, batch=1),
}


def batches(network, convert=lambda x, y: (x, y)):
    """An endless supply of (x, y), each converted ahead of time."""
    return itertools.cycle([convert(*batch) for batch in network.data()])


def sampler(next_logits, count):
    """A call that draws tokens one at a time from `next_logits(tokens so far)`, with the same noise on every side."""
    noise = np.random.default_rng(2).gumbel(size=(count, VOCABULARY))

    def call():
        tokens, logits = [0], []
        for each in noise:
            logits.append(next_logits(tokens))
            tokens.append(int((logits[-1] + each).argmax()))
        return logits

    return call
