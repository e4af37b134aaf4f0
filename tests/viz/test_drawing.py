import gc
import weakref

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, optim


def mlp_loss(sizes=(3, 1), n_in=2):
    tn.seed(0)
    model = nn.MLP(n_in, sizes, activation="tanh")
    loss = nn.mse(model(np.ones((2, n_in))), np.zeros((2, sizes[-1])))
    loss.backward()
    return model, loss


def test_a_node_shows_its_name_formula_value_and_gradient(see):
    a, b = Value(2.0, label="first"), Value(-3.0)
    loss = (a * b + 5.5).tanh()
    loss.backward()
    nodes = see(tn.draw(loss)).nodes
    assert nodes["first"] == ["value", "2", "grad", "−2.359"]
    assert nodes["b"] == ["value", "−3", "grad", "1.573"]
    assert nodes["v1"] == ["= first × b", "value", "−6", "grad", "0.7864"]
    assert nodes["loss"] == ["= tanh(v2)", "value", "−0.4621", "grad", "1"]


def test_arrows_carry_the_local_derivative(see):
    a, b = Value(6.0), Value(2.0)
    ratio = a / b
    y = ratio**2 - 1
    assert see(tn.draw(y)).arrows == [
        ("1", "y", ""),
        ("a", "ratio", "0.5"),
        ("b", "ratio", "−1.5"),
        ("ratio", "v1", "6"),
        ("v1", "y", "1"),
    ]


def test_an_operand_used_twice_has_two_arrows(see):
    x = Value(3.0)
    y = x * x
    assert see(tn.draw(y)).arrows == [("x", "y", "3"), ("x", "y", "3")]


def test_an_array_has_a_slope_on_its_arrow_only_if_that_is_one_number(see):
    x = Value([1.0, 2.0, 3.0, 4.0])
    squares = x**2
    average = squares.mean()
    seen = see(tn.draw(average))
    assert seen.arrows == [("squares", "average", "0.25"), ("x", "squares", "")]
    assert seen.nodes["average"][0] == "= mean(squares)"


def test_a_small_array_shows_its_numbers_and_a_large_one_its_range(see):
    small, large = Value([[1.0, 2.0], [3.0, 4.0]]), Value(np.linspace(-7, 9, 600).reshape(20, 30))
    nodes = see(tn.draw(small.sum() + large.sum())).nodes
    assert nodes["small"] == ["shape (2, 2)", "value", "1", "2", "3", "4"]
    assert nodes["large"] == ["shape (20, 30)", "value", "−7", "to", "9"]


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (lambda x: x[1, ::-1], "x[1, ::-1]"),
        (lambda x: x[:1], "x[:1, :]"),
        (lambda x: x @ x.T, "x @ x.T"),
        (lambda x: -x, "−x"),
        (lambda x: x**-2, "x^−2"),
        (lambda x: 1 - x, "1 − x"),
        (lambda x: x * -2, "x × (−2)"),
        (lambda x: x * (1 - 2j), "x × (1−2j)"),
        (nn.softmax, "softmax(x)"),
        (lambda x: nn.cross_entropy(x, [0, 1]), "cross_entropy(x, target)"),
    ],
)
def test_ops_read_as_mathematics(see, function, formula):
    x = Value([[1.0, 2.0], [3.0, 4.0]])
    y = function(x)
    assert see(tn.draw(y)).nodes["y"][0] == f"= {formula}"


def test_names_come_from_containers_and_plain_arrays_and_never_clash(see):
    w, data, v1 = {"a": [Value(1.0)]}, np.array([1.0, 2.0]), Value(2.0)
    assert set(see(tn.draw(w["a"][0] * data + v1)).nodes) == {"w['a'][0]", "data", "v1", "v2", "v3"}


def test_a_parameter_takes_its_path_even_if_a_variable_holds_it(see):
    model, loss = mlp_loss()
    for p in model.parameters():  # noqa: B007
        layer = model.layers[0]  # noqa: F841
    assert {"layers.0.weight", "layers.1.bias"} <= set(see(tn.draw(loss)).nodes)


def test_the_four_kinds_of_node_look_different(see):
    x, w = Value(1.0), nn.Parameter(2.0)
    y = x * w + 7
    shapes = see(tn.draw(y)).shapes
    assert len({(shapes[name].tag, shapes[name].get("stroke")) for name in ["x", "w", "7", "y"]}) == 4


def test_colour_shows_the_sign_and_size_of_a_gradient(see):
    weak, strong, negative = Value(1.0), Value(1.0), Value(1.0)
    y = 0.1 * weak + 5 * strong - 5 * negative
    y.backward()
    colour = {name: bytes.fromhex(fills[-1][1:]) for name, fills in see(tn.draw(y)).fills.items() if fills}
    assert colour["strong"][0] > colour["strong"][2]
    assert colour["negative"][0] < colour["negative"][2]
    assert sum(colour["weak"]) > sum(colour["strong"])


@np.errstate(all="ignore")
def test_the_origin_of_a_nan_stands_out(see):
    x = Value(-1.0)
    culprit = np.log(x)
    (card,) = [card for card in see(tn.draw(culprit * 2 + x)).cards if "NaN starts here" in card]
    assert card[1] == "culprit"


@np.errstate(all="ignore")
def test_the_origin_of_a_nan_gradient_stands_out_but_a_dropped_nan_does_not(see):
    x = Value([0.0, 4.0])
    root = np.sqrt(x)
    y = (root * x).sum()
    y.backward()
    assert see(tn.draw(y)).nodes["NaN or ∞ gradient starts here"][0] == "root"
    z = Value([-9.0, 4.0])
    safe = np.where(z > 0, np.sqrt(z), z).sum()
    safe.backward()
    assert "starts here" not in see(tn.draw(safe)).text


def test_a_closed_module_answers_for_a_nan_in_its_parameters(see):
    model = nn.MLP(2, [3, 1])
    model.layers[1].bias.data = [np.nan]
    seen = see(tn.draw(model(np.ones((1, 2))).sum(), depth=1))
    assert "layers.1, 4 parameters" in seen.nodes["NaN starts here"]


def test_depth_opens_modules_one_level_at_a_time(see):
    model, loss = mlp_loss()
    whole, layers, ops, everything = (see(tn.draw(loss, depth=depth)) for depth in range(4))
    assert whole.clusters == [] and "model, 13 parameters" in whole.text
    assert layers.clusters == ["MLP model"] and "layers.0, 9 parameters" in layers.text
    assert sorted(ops.clusters) == ["Layer layers.0", "Layer layers.1", "MLP model"]
    assert [ops.nodes[f"v{i}"][0] for i in (2, 3, 4)] == ["= v1 @ weight.T", "= v2 + bias", "= tanh(v3)"]
    assert "mse" in everything.clusters


def test_a_layer_is_one_formula_by_default(see):
    assert "= tanh(v1 @ weight.T + bias)" in see(tn.draw(mlp_loss()[1])).text


def test_the_same_program_gives_the_same_dot():
    assert tn.draw(mlp_loss()[1]).source == tn.draw(mlp_loss()[1]).source


def test_a_jitted_result_is_drawn_as_the_eager_one(see):
    def drawn(wrap, **options):
        tn.seed(0)
        model, x, y = nn.MLP(2, [3, 2], activation="gelu", dtype=np.float64), np.eye(2), np.ones((2, 2))

        @wrap
        def run(x):
            loss = nn.mse(model(x), y)
            loss.backward()
            return loss

        for _ in range(3):
            model.zero_grad()
            loss = run(x)
        return see(tn.draw(loss, **options)).cards

    assert drawn(tn.jit) == drawn(lambda f: f)
    assert drawn(tn.jit, depth=2) == drawn(lambda f: f, depth=2)


@pytest.mark.parametrize("show", [tn.draw, tn.explore])
def test_a_graph_that_a_jitted_step_overwrote_is_refused(show):
    w = nn.Parameter([1.0, 2.0])
    opt = optim.SGD([w], lr=0.1)

    @tn.jit
    def step():
        loss = (w * w).sum()
        loss.backward()
        opt.step()
        return loss

    with pytest.raises(RuntimeError, match="stepped an optimizer"):
        show(step())


def test_a_graph_keeps_the_numbers_it_was_made_from(see):
    w = Value(2.0)
    before = w * 3
    w.data = 5.0
    nodes = see(tn.draw(before + w)).nodes
    assert (nodes["w #1"][1], nodes["w #2"][1]) == ("2", "5")


@pytest.mark.parametrize("show", [tn.draw, tn.explore])
def test_looking_changes_no_value_or_gradient(show):
    model, loss = mlp_loss()
    unreached = Value([1.0, 2.0])
    total = loss + unreached.sum()
    state = lambda: [np.array([v.data, v.grad]).tolist() for v in [*model.parameters(), loss, total]]
    before = state()
    show(total, depth=3)
    assert state() == before
    assert unreached.node.gradient() is None and unreached.label is None


def test_a_picture_does_not_keep_the_callers_values_alive():
    def make():
        x = Value(np.ones(3))
        return tn.draw(x * 2), weakref.ref(x)

    gc.disable()
    try:
        _, reference = make()
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Value(1.0),
        lambda: Value(1.0, requires_grad=False) + 1,
        lambda: Value([1.0, 2.0]) > 1,
        lambda: Value(np.zeros((0, 3))).sum(axis=0),
        lambda: Value(np.ones((2, 2, 2), np.float16))[[0, 0]],
        lambda: Value([np.inf, np.nan] * 20) + 1,
        lambda: np.stack([Value(1.0)] * 500),
    ],
)
def test_unusual_values_can_be_drawn_and_explored(see, make, capfd):
    assert see(tn.draw(make())).cards
    assert "<svg" in tn.explore(make())
    assert "label" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (np.ones(2), {}, "Only a Value"),
        (nn.Layer(1, 1), {}, "draw_network"),
        (Value(1.0), {"depth": -1}, "depth"),
        (Value(1.0), {"max_nodes": 10**6}, "10 to 1000"),
        (Value(1.0), {"direction": "up"}, "left to right"),
        (Value(1.0), {"path": "graph"}, r"\.svg, \.png"),
    ],
)
def test_bad_arguments_are_explained(value, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tn.draw(value, **options)


def test_a_loss_keeps_its_target_behind_layers_that_have_run_before(see):
    model, x, labels = nn.Sequential(nn.Layer(3, 7), nn.LayerNorm(7)), np.ones((5, 3)), np.arange(5)
    for _ in range(4):  # from some call on, a layer is recorded as one node
        model(x).sum().backward()
    seen = see(tn.draw(nn.cross_entropy(model(x), labels, label_smoothing=0.37), depth=1))
    assert ("labels", "v3", "") in seen.arrows and len(seen.cards) == 5
