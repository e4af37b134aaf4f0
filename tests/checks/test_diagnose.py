"""diagnose and debug name the op that made a NaN, and diagnose tells a sick network from a healthy one."""

import inspect
import threading

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, optim
from tinygrad_nn.checks import nan_origin

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.random.default_rng(0).normal(size=(64, 8))
Y = (X[:, 0] * X[:, 1] > 0).astype(int)


@pytest.fixture(params=["eager", "jit"])
def run(request):
    tn.seed(0)
    return lambda f, *args: (tn.jit(f) if request.param == "jit" else f)(*args)


def kinds(loss):
    return [finding.kind for finding in tn.diagnose(loss)]


def loss_of(model):
    return nn.cross_entropy(model(X), Y)


def length(p):
    return np.sqrt(np.sum(p**2))


class TestOrigins:
    @pytest.mark.parametrize(
        "f, x, kind, op, element, words",
        [
            (length, [0, 0], "gradient", "sqrt", (), "np.linalg.norm"),
            (lambda x: np.sum(np.log(x) * 2), [1, -2], "value", "log", (1,), "log(-2) = NaN"),
            (lambda x: np.mean(np.exp(x) / np.exp(x).sum()), [1, 1000], "value", "exp", (1,), "became NaN in divide"),
            (lambda x: np.sum(x * np.log(x)), [1, 0], "value", "log", (1,), "multiply(0, -inf)"),
            (lambda x: (x / x.sum())[1], [0, 0], "value", "divide", (1,), "divisor is zero"),
            (lambda x: np.sum(x**0.5), [4, 0], "gradient", "power", (1,), "infinitely steep"),
            (lambda x: np.sum(1 / (1 + np.exp(x))), [0, 1000], "gradient", "exp", (1,), "result hides it"),
            (lambda x: np.log(x)[1:].sum(), [-1, 2, -3], "value", "log", (2,), "log(-3)"),
            (lambda x: np.where(x > 0, np.sqrt(x), np.log(x)).sum(), [4, -1], "value", "log", (1,), "log(-1)"),
            (lambda x: (np.log(x) @ np.eye(2))[1, 0], [[-1, 1], [1, -2]], "value", "log", (1, 1), "log(-2)"),
            (lambda x: np.sum(x * np.array([1, np.nan])), [1, 2], "value", None, (1,), "input or constant"),
            (lambda x: np.sqrt(x)[1:].sum(), [0, 1, 0], "gradient", "sqrt", (2,), "sqrt(0)"),
        ],
    )
    def test_the_op_the_element_and_the_remedy(self, run, f, x, kind, op, element, words):
        loss = run(f, Value(x))
        (finding,) = tn.diagnose(loss)
        assert (finding.kind, finding.op, finding.element) == (f"non-finite {kind}", op, element)
        assert words in finding.message and nan_origin(loss) is finding.node

    def test_a_nan_that_was_dropped_is_no_finding(self, run):
        loss = run(lambda x: np.where(x > 0, np.sqrt(x), x).sum(), Value([-9, 4]))
        assert not tn.diagnose(loss) and nan_origin(loss) is None

    def test_the_layer_is_named(self, run):
        assert "log in Layer 'layers.0'" in str(tn.diagnose(run(loss_of, nn.MLP(8, [4, 2], activation=np.log))))

    def test_the_row_of_the_data_is_named(self, run):
        spoilt = X.copy()
        spoilt[17, 3] = np.nan
        assert tn.diagnose(run(lambda: nn.cross_entropy(nn.MLP(8, [4, 2])(spoilt), Y)))[0].element == (17, 3)

    def test_a_long_chain(self):
        y = np.log(Value(-1.0))
        for _ in range(5000):
            y = y + 1
        assert tn.diagnose(y)[0].op == "log"


def scaled(model, factor):
    for layer in model.layers:
        layer.weight.data *= factor
    return model


class TestHealth:
    @pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid", "gelu"])
    @pytest.mark.parametrize("sizes", [[2], [4, 2], [32, 32, 32, 2]])
    def test_a_healthy_network_has_no_findings_before_or_after_training(self, activation, sizes):
        tn.seed(0)
        model = nn.MLP(8, sizes, activation=activation)
        opt = optim.Adam(model.parameters(), lr=0.01)
        for step in range(101):
            opt.zero_grad()
            loss = loss_of(model)
            if step % 50 == 0:
                assert tn.diagnose(loss) == []
            loss.backward()
            opt.step()

    def test_normalised_and_frozen_layers_are_healthy(self, run):
        model = nn.Sequential(nn.Layer(8, 8), nn.Layer(8, 8), nn.BatchNorm(8), nn.Layer(8, 2))
        model[0].weight.requires_grad = False
        assert str(tn.diagnose(run(loss_of, model))) == "No findings."

    def test_gradients_are_left_alone(self):
        x = Value([1.0, 2.0])
        square = x * x
        tn.diagnose(square.sum())
        assert not x.grad.any() and not square.grad.any()

    def test_an_unused_and_a_detached_layer(self, run):
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.spare, self.head = nn.Layer(8, 4), nn.Layer(4, 4), nn.Layer(4, 2)

            def forward(self, x):
                return self.head(self.body(x).detach())

        (finding,) = tn.diagnose(run(loss_of, Net()))
        assert "No gradient reaches body.weight, body.bias, spare.weight, spare.bias." in finding.message

    def test_a_model_that_the_loss_missed(self):
        assert "reaches weight, bias" in str(tn.diagnose(Value(1.0) * 2, nn.Layer(2, 2)))

    def test_a_loss_without_a_graph(self):
        assert kinds(Value(1.0).detach()) == ["no gradient"]
        with pytest.raises(TypeError, match="loss itself"):
            tn.diagnose(1.0)

    def test_weights_that_start_at_zero(self, run):
        assert "layers.1.weight is exactly zero" in str(tn.diagnose(run(loss_of, scaled(nn.MLP(8, [4, 2], "tanh"), 0))))

    @pytest.mark.parametrize("count, bias", [(16, -7), (6, -100)])
    def test_dead_units(self, run, count, bias):
        model = nn.MLP(8, [16, 2])
        model.layers[0].bias.data[:count] = bias
        finding = tn.diagnose(run(loss_of, model))[0]
        assert finding.kind == "dead units" and f"{count} of the 16 units" in finding.message
        assert "'layers.0'" in finding.message

    @pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
    def test_saturated_units(self, run, activation):
        assert "saturated units" in kinds(run(loss_of, scaled(nn.MLP(8, [16, 2], activation=activation), 50)))

    def test_vanishing_and_exploding_gradients(self, run):
        assert kinds(run(loss_of, nn.MLP(8, [16] * 9 + [2], activation="sigmoid"))) == ["vanishing gradients"]
        assert kinds(run(loss_of, scaled(nn.MLP(8, [16] * 7 + [2]), 10))) == ["exploding gradients"]


class TestDebug:
    def test_the_first_nan_raises_at_the_users_line(self, run):
        def f(x):
            y = np.log(x - 3)
            reached.append(y)

        reached = []
        with tn.debug(), pytest.raises(FloatingPointError, match=r"log\(-1\) = NaN") as caught:
            run(f, Value([4.0, 2.0]))
        assert not reached and f"line {f.__code__.co_firstlineno + 1}, in f\n    y = np.log(x - 3)" in str(caught.value)

    def test_inside_a_jitted_function(self):
        def f(x):
            y = x - 3
            with tn.debug():
                return np.log(y)

        assert tn.jit(f)(Value(4.0)).data == 0
        with pytest.raises(FloatingPointError, match="log"):
            tn.jit(f)(Value(2.0))

    def test_a_nan_gradient_names_the_forward_line_and_changes_no_gradient(self, run):
        p = Value([0.0, 0.0])
        with tn.debug(), pytest.raises(FloatingPointError, match="by sqrt") as caught:
            run(lambda: length(p).backward())
        assert inspect.getsource(length).splitlines()[1] in str(caught.value) and not p.grad.any()

    def test_a_nan_gradient_in_a_transform(self):
        with tn.debug(), pytest.raises(FloatingPointError, match="rule of sqrt"):
            tn.grad(length)(np.zeros(2))

    def test_an_infinity_is_allowed_until_it_becomes_nan(self):
        with tn.debug():
            big = np.exp(Value(1000.0, requires_grad=False))
            with pytest.raises(
                FloatingPointError, match=r"(?s)exp\(1000\) = inf.*big = np.exp.*became NaN in subtract"
            ):
                big - big

    def test_a_nan_that_a_rule_drops_is_allowed(self):
        with tn.debug():
            assert tn.grad(lambda x: np.log(x).max())(np.array([0.0, 4.0])).tolist() == [0, 0.25]

    def test_training_gives_the_same_weights(self, run):
        def trained():
            tn.seed(0)
            model = nn.Sequential(nn.Layer(8, 4, activation="relu"), nn.BatchNorm(4), nn.Dropout(0.2), nn.Layer(4, 2))
            opt = optim.SGD(model.parameters(), lr=0.1)
            for _ in range(3):
                run(lambda: (opt.zero_grad(), loss_of(model).backward(), opt.step()))
            return model.parameters()[0].data

        with tn.debug():
            inside = trained()
        np.testing.assert_allclose(inside, trained(), atol=1e-5)

    def test_it_ends_with_its_block_and_keeps_to_its_thread(self):
        results = []
        with pytest.raises(FloatingPointError), tn.debug():
            other = threading.Thread(target=lambda: results.append(np.log(Value(-1.0))))
            other.start()
            other.join()
            np.log(Value(-1.0))
        results.append(np.log(Value(-1.0)))
        assert [type(result.node) for result in results] == [tn.engine.Node] * 2


def test_the_op_inside_a_scan_is_named():
    def countdown(start):
        return tn.scan(lambda x, _: (x - 1, np.sqrt(x)), Value(start), length=3)[1].sum()

    with np.errstate(all="ignore"):
        findings = [*tn.diagnose(countdown(1.5)), *tn.diagnose(countdown(2.0))]
    assert [(finding.kind, finding.op) for finding in findings] == [
        ("non-finite value", "sqrt"),
        ("non-finite gradient", "sqrt"),
    ]
    with pytest.raises(FloatingPointError, match=r"(?s)sqrt\(-0.5\).*inside scan"), tn.debug():
        countdown(1.5)
