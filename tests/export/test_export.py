"""onnxruntime gives our numbers, at other batch sizes too."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, nn
from tinygrad_nn.transforms.trees import flatten

RANDOM = np.random.default_rng(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def session(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def normal(*shape, dtype=np.float32):
    return RANDOM.normal(size=shape).astype(dtype)


def assert_agrees(model, make, path, sizes=(1, 2, 5), **options):
    """`make(n)` gives the arguments for a batch of n."""
    tn.export(model, make(2), path, **options)
    runtime = session(path)
    model = model.eval() if isinstance(model, nn.Module) else model
    for size in sizes:
        arguments = make(size)
        arrays = [leaf for leaf in flatten(arguments)[0] if isinstance(leaf, np.ndarray)]
        found = runtime.run(None, {each.name: x for each, x in zip(runtime.get_inputs(), arrays, strict=True)})
        values = [Value(x, requires_grad=False) if isinstance(x, np.ndarray) else x for x in arguments]
        with tn.no_grad(), np.errstate(all="ignore"):
            expected = list(map(np.asarray, flatten(model(*values))[0]))
        for ours, theirs in zip(expected, found, strict=True):
            np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-5, strict=True)


N = "batch"
LAYERS = {  # how to build it in a dtype, and the shape of its input
    "Layer": (lambda **d: nn.Layer(3, 4, "relu", **d), (N, 2, 3)),
    "Neuron": (lambda **d: nn.Neuron(3, "sigmoid", **d), (N, 3)),
    "MLP": (lambda **d: nn.MLP(3, [5, 4], "gelu", "softmax", **d), (N, 3)),
    "Sequential": (lambda **d: nn.Sequential(nn.Layer(3, 3, **d), "tanh", nn.Layer(3, 1, **d)), (N, 3)),
    "Dropout": (lambda **d: nn.Dropout(0.5), (N, 3)),
    "Flatten": (lambda **d: nn.Flatten(), (N, 2, 3)),
    "BatchNorm": (lambda **d: nn.BatchNorm(2, **d), (N, 2, 3, 3)),
    "BatchNorm of the batch": (lambda **d: nn.BatchNorm(2, track_running_stats=False, **d), (N, 2, 3)),
    "LayerNorm": (lambda **d: nn.LayerNorm((2, 3), **d), (N, 2, 3)),
    "RMSNorm": (lambda **d: nn.RMSNorm(3, **d), (N, 3)),
    "GroupNorm": (lambda **d: nn.GroupNorm(2, 4, **d), (N, 4, 3)),
    "Conv1d": (lambda **d: nn.Conv1d(2, 3, 4, padding="same", **d), (N, 2, 7)),
    "Conv2d": (lambda **d: nn.Conv2d(4, 6, (3, 2), stride=2, padding=1, dilation=2, groups=2, **d), (N, 4, 7, 6)),
    "ConvTranspose2d": (lambda **d: nn.ConvTranspose2d(4, 2, 3, 2, (2, 0), 1, groups=2, dilation=2, **d), (N, 4, 3, 4)),
    "MaxPool2d": (lambda **d: nn.MaxPool2d(3, 2, 1), (N, 2, 6, 5)),
    "AvgPool2d": (lambda **d: nn.AvgPool2d(3, 2, 1), (N, 2, 6, 5)),
    "AdaptiveAvgPool2d": (lambda **d: nn.AdaptiveAvgPool2d((3, 2)), (N, 2, 7, 4)),
    "Upsample": (lambda **d: nn.Upsample(scale_factor=2), (N, 2, 3, 4)),
    "Upsample bilinear": (lambda **d: nn.Upsample(scale_factor=2, mode="bilinear"), (N, 2, 3, 4)),
    "Upsample bicubic": (lambda **d: nn.Upsample((5, 7), mode="bicubic", align_corners=True), (N, 2, 3, 4)),
    "RNN": (lambda **d: nn.RNN(3, 4, 2, **d), (6, N, 3)),
    "GRU": (lambda **d: nn.GRU(3, 4, batch_first=True, bidirectional=True, **d), (N, 6, 3)),
    "LSTM": (lambda **d: nn.LSTM(3, 4, 2, dropout=0.5, bidirectional=True, **d), (6, N, 3)),
    "TransformerEncoderLayer": (lambda **d: nn.TransformerEncoderLayer(4, 2, 8, **d), (5, N, 4)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_our_numbers(name, dtype, path):
    tn.seed(0)
    build, shape = LAYERS[name]
    layer = build(dtype=dtype)
    make = lambda n: (normal(*[n if length == N else length for length in shape], dtype=dtype),)
    layer(*make(4))  # which moves running statistics
    for parameter in layer.parameters():
        parameter.data = parameter.data + 0.1 * normal(*parameter.shape)
    assert_agrees(layer, make, path)


def test_every_layer_is_tested():
    kinds = {name for name in nn.__all__ if isinstance(kind := getattr(nn, name), type) and issubclass(kind, nn.Module)}
    assert kinds - set(LAYERS) == {"Module", "Embedding", "MultiheadAttention"}


def test_attention_with_masks(path):
    def make(n):
        padding = np.arange(6) >= np.arange(n)[:, None]  # the first sample sees no key
        return normal(n, 3, 4), normal(n, 6, 4), normal(n, 6, 4), padding, True, normal(3, 6)

    assert_agrees(nn.MultiheadAttention(4, 2, add_bias_kv=True, batch_first=True), make, path)
    assert_agrees(nn.MultiheadAttention(4, 2, batch_first=True), make, path)


def test_a_recurrent_layer_with_a_state_and_lengths(path):
    make = lambda n: (normal(n, 6, 3), (normal(1, n, 4), normal(1, n, 4)), np.arange(n) + 2)
    assert_agrees(nn.LSTM(3, 4, batch_first=True), make, path, batch_axis=(0, 1, 0))
    assert [each.name for each in session(path).get_inputs()] == ["x", "hx_0", "hx_1", "lengths"]


class Transformer(nn.Module):
    def __init__(self):
        self.words, self.places = nn.Embedding(11, 4, padding_idx=0), nn.Embedding(140, 4)
        self.block = tn.jit(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, norm_first=True))

    def forward(self, tokens):
        self.hidden = self.block(self.words(tokens) + self.places(np.arange(tokens.shape[1])), is_causal=True)
        return {"logits": self.hidden @ self.words.weight.T, "last": self.hidden[:, -1]}


def test_a_model_has_named_inputs_and_outputs_and_is_left_as_it_was(path):
    model, state = Transformer(), nn.random.get_state()
    tn.export(model, np.zeros((1, 3), int), path)
    assert all(module.training for module in model.modules())
    assert not hasattr(model, "hidden") and nn.random.get_state() == state
    ends = [*session(path).get_inputs(), *session(path).get_outputs()]
    assert {end.name: end.shape for end in ends} == {"tokens": [N, 3], "logits": [N, 3, 11], "last": [N, 4]}
    assert_agrees(model, lambda n: (RANDOM.integers(11, size=(n, 140)),), path)


def assigned(x):
    y = np.zeros_like(x)
    y[:, ::-2] = x[:, :2]
    y[-1] += 1
    y[:, [1, 2]] = 7
    return y


UNARY = """
    exp expm1 exp2 log log1p log2 log10 sqrt cbrt sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh
    arctanh abs sign floor ceil trunc rint isnan isinf isfinite signbit logical_not square negative
"""
BINARY = """
    add subtract divide power maximum minimum hypot arctan2 logaddexp remainder fmod floor_divide copysign
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
"""
ACTIVATIONS = "elu gelu heaviside leaky_relu log_softmax logsumexp relu sigmoid silu softmax softplus"
FUNCTIONS = {
    "unary": lambda x: [getattr(np, name)(x) for name in UNARY.split()],
    "binary": lambda x: [getattr(np, name)(x, x[:, ::-1] + 0.25) for name in BINARY.split()],
    "activations": lambda x: [getattr(nn, name)(scale * x) for name in ACTIVATIONS.split() for scale in (1, 1000)],
    "small results": lambda x: (np.log1p(x * 1e-9) * 1e9, np.expm1(x * 1e-9) * 1e9, np.log(nn.sigmoid(x - 60))),
    "integers": lambda x: [(k := (9 * x).astype(np.int32)) // 4, k % -3, k & 5, ~k, k**3, k / 2, (k > 0) ^ (x > 1)],
    "reductions": lambda x: [f(x, axis=a) for f in (np.sum, np.mean, np.var, np.max, np.prod) for a in (0, 1, None)],
    "positions": lambda x: (x.argmax(1), x.argmin(), np.any(x > 0, 1), np.all(x > -1), np.sort(x), np.cumsum(x, 0)),
    "counts": lambda x: (x / len(x), x * (1 / len(x)), x + np.arange(len(x))[:, None], np.ones((len(x), 2))),
    "roots of counts": lambda x: (x / len(x) ** 0.5, np.std(x, axis=0)),
    "nan": lambda x: (np.sqrt(x).max(1), np.sqrt(x).min(1)),
    "picking": lambda x: (x[np.arange(len(x)), x.argmax(1)], x[::-1], x[-1], x[:, [3, 0]], np.roll(x, 1, 1)),
    "assignment": assigned,
    "products": lambda x: (x @ x.T, np.einsum("bi,bj->bij", x, x).diagonal(1, 1, 2), (x @ x.T).ravel()),
    "building": lambda x: (np.pad(x, 1), np.stack([x, x], 1), np.tile(x, 2), np.clip(x, -1, 1), np.round(x, 1)),
    "tables": lambda x: (np.interp(x, [-1, 0, 2], [3, 1, 2]), np.linalg.norm(x, axis=1)),
    "no ONNX form, but constant": lambda x: x @ np.linalg.inv(Value(np.eye(4) + 1)),
    "a loss": lambda x: nn.cross_entropy(x, x.argmax(1), "none"),
    "scan": lambda x: tn.scan(lambda c, row: (np.tanh(c + row), 2 * c), np.zeros(len(x), x.dtype), x.T, reverse=True),
    "scan of no sequence": lambda x: tn.scan(lambda c, _: ((c[0] * x / len(x), c[1] + 1), None), (x, 0), length=3)[0],
    "scan over the batch": lambda x: tn.scan(lambda c, row: (c + row, (c > 0, c.argmax())), x[0], x),
    "nested scans": lambda x: tn.scan(lambda c, a: tn.scan(lambda d, b: (d * a + b, d), c, x.T), x[:, 0], x.T),
    "forces": tn.grad(lambda x: (np.linalg.norm(x, axis=1) + abs(x).max(1) + np.conj(x).real.sum(1)).sum()),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, axis=1).sum(-1),
    "vmap": tn.vmap(lambda row: np.outer(row, row)),
    "grad": tn.grad(lambda x: (np.tanh(x[:, 1:]) ** 2).sum()),
    "the input itself": lambda x: (x, x),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_our_numbers(name, dtype, path):
    assert_agrees(FUNCTIONS[name], lambda n: (normal(n, 4, dtype=dtype),), path)


def test_images_of_bytes_and_float16_layers(path):
    model = nn.Sequential(lambda x: x / 255, nn.Conv2d(1, 2, 2), nn.Flatten(), nn.Layer(8, 2, dtype=np.float16))
    images = RANDOM.integers(256, size=(3, 1, 3, 3), dtype=np.uint8)
    tn.export(model, images[:1], path)
    np.testing.assert_allclose(session(path).run(None, {"x": images})[0], model(images).data, atol=3e-3, strict=True)
    assert "Conv" in {node.op_type for node in onnx.load(path).graph.node}


def test_a_table_and_keyword_inputs(path):
    table, model = pd.DataFrame(normal(4, 2), columns=["age", "size"]), nn.Layer(2, 1)
    tn.fit(model, table, np.ones(4), nn.mse, epochs=1, progress=False)
    tn.export(model, {"x": table}, path)
    np.testing.assert_allclose(session(path).run(None, {"x": table.to_numpy()})[0], model(table).data, atol=1e-6)
    assert json.loads(session(path).get_modelmeta().custom_metadata_map["columns"]) == {"0": ["age", "size"]}


def test_without_a_batch_axis_the_shapes_are_fixed(path):
    assert_agrees(
        lambda x: np.stack([row * i for i, row in enumerate(x)]), lambda n: (normal(n, 3),), path, [2], batch_axis=None
    )
    assert session(path).get_inputs()[0].shape == [2, 3]


@tn.Op.elementwise(lambda x: np.maximum(x, 1))
def relu(y, x):
    return y > 1


class Counting(nn.Module):
    def __init__(self):
        self.register_buffer("total", np.zeros(3))

    def forward(self, x):
        self.total += x.sum(0)
        return x


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"reads numbers.*test_export.py, line \d+:\n.*if x.sum\(\) > 0"),
        (lambda x: x[x > 0], r"reads numbers.*\n.*x\[x > 0\]"),
        (lambda x: x.data * 2, "reads numbers"),
        (lambda x: np.linalg.inv(x.T @ x), r"no form of the op 'inv'.*line \d+:\n.*np.linalg.inv"),
        (lambda x: tn.scan(lambda c, row: (relu(c + row), c), x[0], x), r"no form of the op 'relu'.*\n.*tn.scan"),
        (lambda x: np.linalg.eigh(x.T @ x)[0], "no form of the op 'eigh"),
        (lambda x: abs(np.fft.rfft(x)), r"complex numbers.*\n.*rfft"),
        (lambda x: relu(x), "no form of the op 'relu'"),
        (lambda x: x + nn.random.normal(x.shape), r"draws random numbers.*\n.*nn.random.normal"),
        (lambda x: x + RANDOM.normal(size=3), r"other numbers.*\n.*RANDOM.normal"),
        (lambda x: x * np.log(len(x)), "other numbers for another batch size"),
        (lambda x: -x if len(x) > 100 else x, "other ops for another batch size"),
        (lambda x: x + np.ones((2, 3)), "not a batch of.*\n.*batch_axis"),
        (lambda x: "text", "must return an array"),
        (Counting(), r"changes a parameter or buffer.*\n.*self.total \+="),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_has_no_onnx_form_raises_with_its_line_and_writes_nothing(model, message, path):
    with pytest.raises((TypeError, ValueError), match=message):
        tn.export(model, normal(2, 3), path)
    assert not list(path.parent.iterdir())


def test_export_stays_the_function_after_its_package_is_imported():
    script = "import tinygrad_nn.export.nodes, tinygrad_nn as tn; assert tn.export.__name__ == 'export'"
    subprocess.run([sys.executable, "-c", script], check=True)


BRANCHES = {
    "on one row": lambda x: np.tanh(x) if len(x) == 1 else x + 1,
    "that skips an op": lambda x: x - x.mean(axis=0) if len(x) > 1 else x,
    "on the example's size": lambda x: np.tanh(x) if len(x) == 32 else np.exp(x),
    "that picks a number": lambda x: x * (5.0 if len(x) == 1 else 2.0),
    "on a large batch": lambda x: np.tanh(x) if len(x) > 5000 else x + 1,
    "on one size": lambda x: np.tanh(x) if len(x) == 64 else x + 1,
    "on a variable": lambda x, sizes=(48, 96): x * (5.0 if len(x) in sizes else 2.0),
    "inside max": lambda x: x / max(len(x) - 1, 1),
}


@pytest.mark.parametrize("function", BRANCHES.values(), ids=BRANCHES)
def test_a_branch_on_the_batch_size_is_refused_with_its_line(function, path):
    with pytest.raises(TypeError, match=r"(?s)can't be exported.*len\(x\)"):
        tn.export(function, normal(32, 4), path)
    assert not path.exists()


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - x.mean(axis=0)) / len(x) ** 0.5 if x.shape[1] < 100_000 and x.shape[1] != 3 else x + 4,
        lambda x: x[:, :1].squeeze(),
        lambda x: x.std(axis=0, ddof=1),
        lambda x: x[1:] - x[:-1],
        lambda x: x @ x.T / len(x),
    ],
)
def test_what_numpy_itself_does_to_one_row_is_no_branch(function, rows, path):
    with np.errstate(all="ignore"):
        tn.export(function, normal(rows, 4), path)
    np.testing.assert_allclose(session(path).run(None, {"x": (x := normal(5, 4))})[0], function(x), atol=1e-5)
