"""The larger networks in PyTorch, with its fused attention, in either layout of images."""

import torch
from torch import nn
from torch.nn import functional

from benchmarks import networks
from benchmarks.sides import with_torch


class _Kit(networks.Kit):
    arange, relu, gelu = map(staticmethod, [torch.arange, functional.relu, functional.gelu])

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList()

    def keep(self, layer):
        self.layers.append(layer)
        return layer

    def drawn(self, layer):
        for parameter in layer.parameters():
            parameter.data = torch.from_numpy(self.draw(*parameter.shape))
        return self.keep(layer)

    def dense(self, n_in, n_out):
        return self.drawn(nn.Linear(n_in, n_out))

    def embedding(self, count, width):
        return self.drawn(nn.Embedding(count, width))

    def conv(self, n_in, n_out, kernel, stride, groups):
        return self.drawn(nn.Conv2d(n_in, n_out, kernel, stride, kernel // 2, groups=groups, bias=False))

    def conv_transpose(self, n_in, n_out, kernel, stride, padding):
        return self.drawn(nn.ConvTranspose2d(n_in, n_out, kernel, stride, padding, bias=False))

    def layer_norm(self, width):
        return self.keep(nn.LayerNorm(width))

    def batch_norm(self, channels):
        return self.keep(nn.BatchNorm2d(channels))

    def dropout(self, p):
        return self.keep(nn.Dropout(p)) if p else lambda x: x

    def upsample(self, factor):
        return self.keep(nn.Upsample(scale_factor=factor))

    def split_heads(self, x, heads):
        return [part.view(*x.shape[:2], heads, -1).transpose(1, 2) for part in x.chunk(3, dim=-1)]

    def attention(self, q, k, v, dropout):
        return functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)

    def join_channels(self, *images):
        return torch.cat(images, dim=1)

    def mean_of_pixels(self, x):
        return x.mean(dim=(2, 3))

    def rows_of_pixels(self, x):
        return x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])


def training(mode, network, channels_last):
    torch.manual_seed(0)
    kit, layout = _Kit(), torch.channels_last if channels_last else torch.contiguous_format
    forward = network.build(kit)
    optimizer = with_torch.optimizer_of(kit.layers.to(memory_format=layout), network.optimizer)
    tensor = lambda x: torch.from_numpy(x).to(memory_format=layout if x.ndim == 4 else torch.preserve_format)
    return with_torch.stepper(mode, forward, optimizer, networks.batches(network, lambda x, y: (tensor(x), tensor(y))))


def cached_sampling(mode, network, count):
    forward, slots = network.build(_Kit()), torch.arange(network.context)
    shape = (1, network.heads, network.context, network.width // network.heads)
    cache = [[torch.zeros(shape) for _ in "kv"] for _ in range(network.depth)]

    @with_torch.MODES[mode]
    def step(token, position):
        seen = (slots <= position)[None]

        def attend(layer, q, k, v):
            keys, values = (old.index_copy_(2, position, new) for old, new in zip(cache[layer], (k, v), strict=True))
            return functional.scaled_dot_product_attention(q, keys, values, attn_mask=seen)

        return forward(token, position, attend)[0]

    @torch.inference_mode()
    def next_logits(tokens):
        return step(torch.tensor([tokens[-1:]]), torch.tensor([len(tokens) - 1])).numpy()

    return networks.sampler(next_logits, count)
