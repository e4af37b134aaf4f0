"""A way to call each module and function of `nn`. The comparisons with PyTorch and with eager code both read it."""

import inspect
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tinygrad_nn import Value, nn

RECORD = Path(__file__).with_name("pytorch_results.json")
MODES = (True, True, False)  # whether a module is in training, call by call


def normal(*shape, seed=0):
    return np.random.RandomState(seed).normal(size=shape)  # unlike a Generator's, its numbers never change


@dataclass(frozen=True)
class Case:
    """Float arrays among the `inputs` get a gradient. A function has no `settings` and no `options`."""

    name: str
    settings: tuple | None = None
    options: dict = field(default_factory=dict)
    inputs: tuple = ()
    keywords: dict = field(default_factory=dict)

    def __call__(self, *inputs, **keywords):
        return replace(self, inputs=inputs, keywords=keywords)

    def __str__(self):
        built = "" if self.settings is None else _listed(self.settings, self.options)
        return self.name + built + _listed(self.inputs, self.keywords)

    def build(self, dtype=np.float64):
        found = getattr(nn, self.name, None) or getattr(nn.random, self.name)
        if self.settings is None:
            return found
        has_dtype = {"dtype", "options"} & set(inspect.signature(found).parameters)
        module = found(*self.settings, **self.options, **({"dtype": dtype} if has_dtype else {}))
        for path, parameter in module.named_parameters():
            parameter.data = weights_for(path, parameter.shape)
        return module


def _listed(args, keywords):
    def shown(x):
        if isinstance(x, tuple):
            return _listed(x, {})
        return f"{x.dtype.kind}{list(x.shape)}" if isinstance(x, np.ndarray) else getattr(x, "__name__", repr(x))

    return "(" + ", ".join([*map(shown, args), *[f"{name}={shown(x)}" for name, x in keywords.items()]]) + ")"


def module(name, *settings, **options):
    return Case(name, settings, options)


def weights_for(path, shape):
    return normal(*shape, seed=zlib.crc32(path.encode())) / 2


def flattened(results):
    if isinstance(results, tuple):
        return [part for result in results for part in flattened(result)]
    return [] if results is None else [results]


def outcome(case, compiled):
    """The results, the gradients of a random projection of them, and the buffers."""
    function, is_module = case.build(), case.settings is not None
    as_leaf = lambda x: tuple(map(as_leaf, x)) if isinstance(x, tuple) else Value(x) if x.dtype.kind == "f" else x
    inputs, found = as_leaf(case.inputs), {}

    @compiled
    def run():
        results = flattened(function(*inputs, **case.keywords))
        sum((y * normal(*y.shape, seed=1)).sum() for y in results).backward()
        return results

    for call, is_training in enumerate(MODES if is_module else [True]):
        if is_module:
            function.train(is_training)
        found |= {f"call {call}, result {i}": y.data for i, y in enumerate(run())}
    found |= {f"gradient of input {i}": x.grad for i, x in enumerate(flattened(inputs)) if isinstance(x, Value)}
    if is_module:
        found |= {f"gradient of {path}": parameter.grad for path, parameter in function.named_parameters()}
        found |= {path: buffer.data for path, buffer in function.named_buffers()}
    return found


def fingerprints(arrays):
    """Each array's shape and a random projection, which changes with any one element."""
    return {
        name: [list(np.shape(x)), float(f"{np.sum(x * normal(*np.shape(x), seed=2)):.11g}")]
        for name, x in arrays.items()
    }


ROWS, SIGNALS, IMAGES, STEPS = normal(6, 4), normal(2, 4, 9), normal(2, 4, 7, 6), normal(5, 2, 3)
CHANCES = np.random.RandomState(0).dirichlet(np.ones(4), (2, 6))
LABELS, PADDED_LABELS, CLASS_WEIGHTS = np.arange(6) % 4, np.array([2, -100, 0, 3, -100, 3]), np.array([1, 0, 2.5, 0.5])
QUERIES, KEYS, VALUES = normal(2, 3, 4, seed=3), normal(2, 5, 4, seed=4), normal(2, 5, 4, seed=5)
PADDING, HIDDEN = np.arange(5) >= np.array([[5], [2]]), np.eye(3, 5, 1, bool)
LONG = tuple(normal(2, 300, 4, seed=seed) for seed in range(3))
RAMP = np.linspace(-6, 6, 25).reshape(5, 5)
LATER = ~np.tri(5, dtype=bool)
attention, sdpa = module("MultiheadAttention", 4, 2, batch_first=True), Case("scaled_dot_product_attention")

LIKE_PYTORCH = [
    module("Layer", 4, 3)(ROWS),
    module("Layer", 4, 3, bias=False)(KEYS),
    module("LayerNorm", 4)(ROWS),
    module("LayerNorm", (3, 4), 1e-3, bias=False)(QUERIES),
    module("RMSNorm", 4)(QUERIES),
    module("RMSNorm", (3, 4), 1e-2, False)(QUERIES),
    module("GroupNorm", 2, 4)(IMAGES),
    module("GroupNorm", 4, 4, 1e-2, False)(SIGNALS),
    module("BatchNorm", 4)(ROWS),
    module("BatchNorm", 4, momentum=None, affine=False)(SIGNALS),
    module("BatchNorm", 4, 1e-3, 0.3)(IMAGES),
    module("BatchNorm", 4, track_running_stats=False)(ROWS),
    module("Embedding", 5, 3)(np.array([[1, 4, 1], [0, 2, 1]])),
    module("Embedding", 5, 3, -1)(np.array([1, 4, 1])),
    module("Flatten", 1, 2)(IMAGES),
    module("Conv1d", 4, 3, 3, 2, 1)(SIGNALS),
    module("Conv1d", 4, 8, 2, padding="same", dilation=3, groups=4, bias=False)(SIGNALS[0]),
    module("Conv2d", 4, 3, 3)(IMAGES),
    module("Conv2d", 4, 3, (3, 2), (2, 3), (1, 2), bias=False)(IMAGES),
    module("Conv2d", 4, 6, 3, padding="same", dilation=2, groups=2)(IMAGES[0]),
    module("Conv2d", 4, 4, 4, padding="same", groups=4)(IMAGES),
    module("ConvTranspose2d", 4, 3, 2, 2)(IMAGES),
    module("ConvTranspose2d", 4, 3, 3, 1, 1, bias=False)(IMAGES),
    module("ConvTranspose2d", 4, 3, (4, 3), 2, 1, (0, 1))(IMAGES),
    module("ConvTranspose2d", 4, 6, 2, (3, 2), (0, 1), (2, 1), 2, dilation=(1, 3))(IMAGES[0]),
    module("ConvTranspose2d", 4, 1, 3, 2, 1)(IMAGES, output_size=(14, 11)),
    module("MaxPool2d", 2)(IMAGES),
    module("MaxPool2d", 3, (2, 1), 1)(IMAGES),
    module("AvgPool2d", 2)(IMAGES),
    module("AvgPool2d", 3, 2, 1)(IMAGES),
    module("AdaptiveAvgPool2d", 1)(IMAGES),
    module("AdaptiveAvgPool2d", (3, 4))(IMAGES),
    module("AdaptiveAvgPool2d", (None, 12))(IMAGES[0]),
    module("Upsample", scale_factor=2)(IMAGES),
    module("Upsample", scale_factor=(2.1, 0.7))(IMAGES),
    module("Upsample", (10, 12), mode="nearest-exact")(IMAGES),
    module("Upsample", 4, mode="area")(SIGNALS),
    module("Upsample", scale_factor=3, mode="linear")(SIGNALS),
    module("Upsample", scale_factor=2, mode="bilinear")(IMAGES),
    module("Upsample", scale_factor=(1.7, 1.1), mode="bilinear")(IMAGES),
    module("Upsample", scale_factor=1.7, mode="bilinear", recompute_scale_factor=True)(IMAGES),
    module("Upsample", (14, 1), mode="bilinear", align_corners=True)(IMAGES),
    module("Upsample", (14, 5), mode="bicubic")(IMAGES),
    module("Upsample", scale_factor=2, mode="trilinear")(normal(1, 2, 1, 2, 3)),
    module("RNN", 3, 4)(STEPS),
    module("RNN", 3, 4, 2, "relu", bias=False)(STEPS[:, 0]),
    module("RNN", 3, 4, 2)(STEPS, normal(2, 2, 4), lengths=np.array([3, 4])),
    module("GRU", 3, 4)(STEPS, normal(1, 2, 4)),
    module("GRU", 3, 4, 2, batch_first=True, bidirectional=True)(STEPS),
    module("GRU", 4, 3, batch_first=True, bidirectional=True)(KEYS, lengths=np.array([5, 1])),
    module("LSTM", 3, 4)(STEPS, (normal(1, 2, 4), normal(1, 2, 4, seed=1))),
    module("LSTM", 3, 4, 2, batch_first=True, bidirectional=True)(STEPS),
    module("LSTM", 3, 4, bidirectional=True)(STEPS, lengths=np.array([2, 5])),
    attention(QUERIES, KEYS, VALUES, key_padding_mask=PADDING, attn_mask=HIDDEN),
    attention(QUERIES, KEYS, VALUES, attn_mask=normal(4, 3, 5), average_attn_weights=False),
    attention(KEYS, KEYS, VALUES, attn_mask=LATER, is_causal=True, need_weights=False),
    attention(QUERIES[0], KEYS[0], VALUES[0], key_padding_mask=PADDING[1]),
    module("MultiheadAttention", 4, 1, bias=False, kdim=3, vdim=3)(normal(3, 2, 4), STEPS, 1 - STEPS),
    module("MultiheadAttention", 4, 2, 0, True, True, True, batch_first=True)(QUERIES, KEYS, VALUES, attn_mask=HIDDEN),
    module("TransformerEncoderLayer", 4, 2, 6, 0.0)(KEYS),
    module("TransformerEncoderLayer", 4, 2, 6, 0.0, "gelu", 1e-3, True, True, False)(
        KEYS, src_mask=LATER, src_key_padding_mask=PADDING, is_causal=True
    ),
    sdpa(QUERIES, KEYS, VALUES[..., :2], scale=0.3),
    sdpa(QUERIES, KEYS, VALUES, is_causal=True),
    sdpa(QUERIES, KEYS[:1], VALUES[:1], attn_mask=np.tri(3, 5, -1, bool)),  # the first query sees nothing
    sdpa(QUERIES, KEYS, VALUES, attn_mask=np.where(np.tri(3, 5, -1), normal(3, 5), -np.inf)),
    sdpa(normal(1, 4, 3, 4), KEYS[None], VALUES[None], enable_gqa=True),
    sdpa(*LONG, is_causal=True),
    sdpa(LONG[0], KEYS, VALUES, attn_mask=normal(300, 5) > 0),
    Case("conv1d")(SIGNALS, normal(2, 2, 3), normal(2), stride=2, groups=2),
    Case("conv2d")(IMAGES, normal(3, 4, 2, 3), padding=(0, 2), dilation=2),
    Case("conv_transpose2d")(IMAGES, normal(4, 1, 3, 3), normal(2), stride=2, output_padding=1, groups=2),
    *[Case(name)(RAMP) for name in ["relu", "tanh", "sigmoid", "leaky_relu", "elu", "gelu", "silu", "softplus"]],
    *[Case(name)(RAMP) for name in ["softmax", "log_softmax", "logsumexp"]],
    Case("gelu")(3 * ROWS, approximate="tanh"),
    Case("kl_div")(ROWS, CHANCES[0], reduction="batchmean"),
    *[
        Case(name)(*inputs, reduction=reduction, **options)
        for name, inputs, options in [
            ("mse", (ROWS, CHANCES[0]), {}),
            ("mae", (ROWS, CHANCES[0]), {}),
            ("huber", (ROWS, CHANCES[0]), {"delta": 0.7}),
            ("cross_entropy", (ROWS, LABELS), {}),
            ("cross_entropy", (ROWS, PADDED_LABELS), {"label_smoothing": 0.1}),
            ("cross_entropy", (ROWS, LABELS), {"ignore_index": 1}),
            ("cross_entropy", (ROWS, PADDED_LABELS), {"weight": CLASS_WEIGHTS, "label_smoothing": 0.2}),
            ("cross_entropy", (ROWS, CHANCES[0]), {}),
            ("cross_entropy", (ROWS, CHANCES[0]), {"weight": CLASS_WEIGHTS, "label_smoothing": 0.2}),
            ("nll_loss", (ROWS, PADDED_LABELS), {}),
            ("nll_loss", (ROWS, LABELS), {"weight": CLASS_WEIGHTS}),
            ("kl_div", (ROWS, CHANCES[0]), {}),
            ("kl_div", (ROWS, np.log(CHANCES[0])), {"log_target": True}),
            ("binary_cross_entropy", tuple(CHANCES), {}),
            ("binary_cross_entropy_with_logits", (ROWS, CHANCES[0]), {}),
            ("binary_cross_entropy_with_logits", (ROWS, CHANCES[0]), {"pos_weight": CLASS_WEIGHTS}),
        ]
        for reduction in ["mean", "sum", "none"]
    ],
]

OURS_ALONE = [
    module("Dropout", 0.3)(ROWS),
    module("Neuron", 4, "tanh")(ROWS),
    module("MLP", 4, [3, 2], "gelu", "softmax")(ROWS),
    module("Sequential", nn.relu, nn.Dropout(), "tanh")(ROWS),
    module("GRU", 3, 2, 2, dropout=0.5)(STEPS),
    module("TransformerEncoderLayer", 4, 2, 6, 0.3, batch_first=True)(KEYS, is_causal=True),
    sdpa(*LONG, dropout_p=0.3, is_causal=True),
    *[Case(name)(ROWS) for name in ["identity", "heaviside", "l2_penalty", "categorical"]],
    *[Case(name)(*CHANCES, sample_weight=np.arange(6.0)) for name in ["rmse", "msle", "rmsle", "mspe", "r2"]],
    *[Case(name)(CHANCES[0], LABELS) for name in ["categorical_cross_entropy", "accuracy"]],
    Case("hinge")(ROWS, ROWS.T.reshape(6, 4) > 0),
    Case("normal")(mean=ROWS, std=2.0),
    Case("uniform")(high=CHANCES[0]),
]
