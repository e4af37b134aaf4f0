import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, optim
from tinygrad_nn.nn.activations import BY_NAME


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


LAYERS = {
    "neuron": (lambda **o: nn.Neuron(3, "sigmoid", **o), (4, 3)),
    "layer_on_one_row": (lambda **o: nn.Layer(3, 2, "elu", **o), (3,)),
    "layer_on_sequences": (lambda **o: nn.Layer(3, 2, np.sin, bias=False, **o), (2, 2, 3)),
    "mlp": (lambda **o: nn.MLP(3, [4, 2], "gelu", "softmax", **o), (4, 3)),
    "layer_norm": (lambda **o: nn.LayerNorm((2, 3), **o), (2, 2, 3)),
    "batch_norm": (lambda **o: nn.BatchNorm(2, **o), (3, 2, 2)),
    "batch_norm_eval": (lambda **o: nn.BatchNorm(2, **o).eval(), (3, 2)),
    "conv": (lambda **o: nn.Conv2d(2, 3, (3, 2), stride=2, padding=1, **o), (2, 2, 4, 3)),
    "grouped_conv": (lambda **o: nn.Conv2d(2, 4, 2, padding="same", dilation=2, groups=2, **o), (2, 3, 3)),
    "max_pool": (lambda **o: nn.Sequential(nn.Conv2d(1, 1, 1, **o), nn.MaxPool2d(3, 2, 1), nn.Flatten()), (2, 1, 4, 4)),
    "avg_pool": (lambda **o: nn.Sequential(nn.Conv2d(1, 1, 1, **o), nn.AvgPool2d(2, 1, 1)), (1, 1, 3, 3)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_pass_gradcheck(name):
    build, shape = LAYERS[name]
    model = build(dtype=np.float64)
    assert not tn.gradcheck(lambda x, *parameters: model(x), normal(*shape), *model.parameters()).kinks


@pytest.mark.parametrize("name", LAYERS)
def test_float32_by_default_and_the_same_when_compiled(name):
    build, shape = LAYERS[name]
    model, x = build(), Value(normal(*shape))

    def run(x):
        model.zero_grad()
        y = model(x)
        np.sin(y).sum().backward()
        return y

    eager = [run(x).data, *[p.grad for p in model.parameters()]]
    jitted = [tn.jit(run)(x).data, *[p.grad for p in model.parameters()]]
    assert eager[0].dtype == np.float32
    for ours, expected in zip(jitted, eager, strict=True):
        assert_allclose(ours, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", BY_NAME)
def test_an_activation_is_a_name_or_a_function(name):
    layer, x = nn.Layer(3, 2, name, dtype=np.float64), normal(4, 3)
    layer.bias.data = [0.5, -1]
    expected = getattr(nn, name)(x @ layer.weight.data.T + layer.bias.data).data
    assert_allclose(layer(x).data, expected)
    layer.activation = lambda z: getattr(nn, name)(z)
    assert_allclose(layer(x).data, expected)


def test_a_users_function_named_like_ours_is_still_called():
    def relu(x):
        return x * 0 + 7

    assert nn.Neuron(1, relu)([1.0]).data == 7


def test_an_mlp_has_relu_between_layers_and_nothing_after():
    model = nn.MLP(2, (5, 1))
    assert [layer.activation for layer in model.layers] == ["relu", None]
    assert model(np.ones((3, 2))).shape == (3, 1) and model.layers[0].weight.shape == (5, 2)


@pytest.mark.parametrize("held", [np.ndarray.tolist, pd.DataFrame, np.uint8, np.asfortranarray, Value])
def test_an_input_may_be_held_in_any_way(held, compiled):
    model, x = nn.MLP(2, [3, 1]), np.array([[255.0, 200], [3, 0]])
    assert_allclose(compiled(model)(held(x)).data, model(x).data, rtol=1e-5, strict=True)


def test_a_list_of_values_is_an_input():
    neuron, a = nn.Neuron(2), Value(1.0)
    neuron([a, 2.0]).backward()
    assert a.grad == neuron.weight.data[0]


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_signal_survives_twenty_layers(activation):
    assert 0.1 < nn.MLP(128, [128] * 20, activation)(normal(64, 128)).data.std() < 3


@pytest.mark.parametrize(
    "call, message",
    [
        (
            lambda: nn.MLP(256, [5])(normal(32, 16, 16)),
            r"'layers.0' takes 256.*\(5, 256\).*\(32, 16, 16\).*reshape\(32",
        ),
        (lambda: nn.Sequential(nn.Layer(2, 3), nn.Layer(4, 1))(normal(2)), "Layer '1' takes 4"),
        (lambda: nn.Neuron(1)(normal(5)), "each sample a row"),
        (lambda: nn.LayerNorm(3)(normal(3, 1)), r"ends in \(3,\)"),
        (lambda: nn.BatchNorm(3)(normal(3, 1)), r"\(batch, 3"),
        (lambda: nn.Conv2d(1, 2, 3)(normal(8, 5, 5)), r"x\[:, None\]"),
        (lambda: nn.Conv2d(1, 2, 3)(normal(1, 1, 2, 5)), "does not fit"),
        (lambda: nn.MaxPool2d(3)(normal(1, 1, 2, 5)), "does not fit"),
        (lambda: nn.Conv2d(1, 2, 3, stride=2, padding="same"), "stride 1"),
        (lambda: nn.Layer(2, 0), "n_out"),
        (lambda: nn.MLP(2, 3), "sizes"),
        (lambda: nn.MLP(2, [1], "rulu"), "'rulu'.*relu"),
        (lambda: nn.Dropout(1.5), "between 0 and 1"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_layer_norm_sees_a_small_spread_around_a_large_mean(compiled):
    y = compiled(nn.LayerNorm(4))(40000 + np.arange(4, dtype=np.float32))
    assert_allclose(y.data, [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-4)


def test_batch_norm_tracks_statistics_in_training_and_uses_them_in_eval(compiled):
    norm, x = nn.BatchNorm(2, momentum=None), normal(3, 50, 2) * 3 + 10
    run = compiled(lambda batch: norm(batch))
    for batch in x:
        assert_allclose(run(batch).data, (batch - batch.mean(0)) / batch.std(0), atol=1e-4)
    mean, variance = x.mean((0, 1)), x.var(1, ddof=1).mean(0)
    norm.eval()
    assert_allclose(run(x[0]).data, (x[0] - mean) / np.sqrt(variance), atol=1e-4)
    assert norm.num_batches_tracked.data == 3 and not norm.running_mean.requires_grad


def test_batch_norm_refuses_one_row_in_training_and_changes_nothing(compiled):
    norm = nn.BatchNorm(2)
    with pytest.raises(ValueError, match="more than one row"):
        compiled(norm)(normal(1, 2))
    assert norm.num_batches_tracked.data == 0 and norm.eval()(normal(1, 2)).shape == (1, 2)


def test_conv2d_is_a_strided_correlation_of_padded_uint8_images():
    conv = nn.Conv2d(2, 3, 3, stride=(2, 1), padding=(1, 2), dtype=np.float64)
    conv.bias.data = [1, 2, 3]
    image = np.random.default_rng(0).integers(0, 256, (2, 6, 5), np.uint8)
    padded = np.pad(image.astype(float), [(0, 0), (1, 1), (2, 2)])
    expected = [correlate(padded, kernel, "valid")[0, ::2] + i + 1 for i, kernel in enumerate(conv.weight.data)]
    assert_allclose(conv(image[None]).data[0], expected)


def test_max_pooling_ignores_padding_and_splits_ties():
    x = Value([[[-3.0, -2], [-2, -5]]])
    assert_array_equal(nn.MaxPool2d(2, padding=1)(x).data, x.data)
    nn.MaxPool2d(2)(x).backward()
    assert_array_equal(x.grad, [[[0, 0.5], [0.5, 0]]])
    assert nn.AvgPool2d(2)(np.full((1, 2, 2), 255, np.uint8)).item() == 255


def test_embedding_adds_up_repeats_and_skips_padding(compiled):
    table = nn.Embedding(3, 2, padding_idx=0)
    lookup = compiled(lambda indices: table(indices).sum().backward())
    lookup(np.array([[0, 2], [2, 1]]))
    assert_array_equal(table.weight.grad, [[0, 0], [1, 1], [2, 2]])
    assert_array_equal(table([2.0, 0.0]).data, [table.weight.data[2], [0, 0]])
    for bad in (-1, 3):
        with pytest.raises(IndexError, match="0 to 2"):
            lookup(np.array([[0, 2], [2, bad]]))


def test_an_mlp_learns_xor(compiled):
    x, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    model = nn.MLP(2, [8, 2], "tanh")
    opt = optim.Adam(model.parameters(), lr=0.05)

    @compiled
    def step(x, y):
        opt.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        return loss

    assert [step(x, y) for _ in range(100)][-1].data < 0.01
    assert nn.accuracy(model(x), y).data == 1
