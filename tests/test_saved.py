"""What was pickled with release 0.2.0 opens, and goes on as it did then.

`release_0_2_0.pickle.xz` was written by running this file with that release installed (commit 07e4a02).
"""

import functools
import io
import lzma
import pickle
import pickletools
import warnings
from pathlib import Path

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, nn, optim
from tinygrad_nn.estimators import MLPClassifier, MLPRegressor

FILE = Path(__file__).with_name("release_0_2_0.pickle.xz")
RANDOM = np.random.RandomState(0)
ROWS, IMAGES, TOKENS = RANDOM.normal(size=(12, 3)), RANDOM.normal(size=(2, 1, 6, 6)), RANDOM.randint(5, size=(4, 2))
LABELS = (ROWS[:, 0] > 0).astype(int)
F8 = {"dtype": np.float64}
SCHEDULES = {
    "StepLR": (2,),
    "MultiStepLR": ([1, 4],),
    "ExponentialLR": (0.9,),
    "CosineAnnealingLR": (10,),
    "LinearLR": (),
}


def dense():
    layers = [nn.MLP(3, [4, 4], "gelu", "sigmoid", **F8), nn.BatchNorm(4, **F8), nn.relu, nn.Dropout(0.25)]
    return nn.Sequential(*layers, nn.LayerNorm(4, **F8), nn.Layer(4, 2, **F8))


def step(model, opt):
    def loss():
        opt.zero_grad()
        result = nn.cross_entropy(model(ROWS), LABELS)
        result.backward()
        return result

    return opt.step(loss)


def training(optimizer, schedule):
    model = dense()
    opt = getattr(optim, optimizer)(model.parameters(), lr=0.01)
    schedule = getattr(optim.lr_scheduler, schedule)(opt, *SCHEDULES[schedule])
    for _ in range(3):
        step(model, opt), schedule.step()
    return model, opt, schedule


def train_on(saved):
    model, opt, schedule = saved
    return [(step(model, opt).item(), schedule.step() or opt.lr) for _ in range(3)]


def differentiate(saved):
    result, leaf = saved
    result.sum().backward()
    return leaf.grad


def graph():
    w = Value(ROWS)
    return np.nanmean(np.linalg.solve(w[:3], np.sort(w.T)).cumsum(1) ** 2) + nn.accuracy(w, LABELS), w


def replayed_graph():
    model = nn.MLP(3, [2], **F8)
    predict = tn.jit(lambda x: model(x), trace_once=True)
    return [predict(ROWS) for _ in range(2)][-1], model.layers[0].weight


def graph_of(make, calls=1):
    def build():
        w = Value(ROWS)
        return [make(w) for _ in range(calls)][-1], w

    return build


class Scaled(nn.Module):
    def __init__(self):
        self.layer = nn.Layer(3, 2, **F8)

    @functools.partial(tn.jit, trace_once=True)
    def forward(self, x):
        return self.layer(x) * 2


def called(module):
    module(ROWS)
    return module


def first_output(x):
    return lambda module: (result[0] if type(result := module(x)) is tuple else result).data


def pooled():
    return nn.Sequential(nn.Conv2d(1, 2, 3, padding="same", **F8), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.Flatten())


def history():
    model = dense()
    opt = optim.Adam(model.parameters())
    return tn.fit(model, ROWS, LABELS, loss=nn.cross_entropy, optimizer=opt, epochs=2, batch_size=6, progress=False)


def estimator(kind, **settings):
    return kind(hidden_layer_sizes=(4,), max_iter=3, random_state=0, **settings).fit(ROWS, LABELS)


def jitted_loss():
    model = dense()
    return tn.jit(step)(model, optim.SGD(model.parameters()))


CASES = {  # name: (how it was made, what is then done with it)
    **{
        f"{optimizer} with {schedule}": (lambda pair=(optimizer, schedule): training(*pair), train_on)
        for optimizer, schedule in zip(["SGD", "Adam", "AdamW", "RMSprop", "LBFGS"], SCHEDULES, strict=True)
    },
    **{
        name: (
            lambda name=name: nn.Sequential(nn.Embedding(5, 3, **F8), getattr(nn, name)(3, 2, 2, **F8)),
            first_output(TOKENS),
        )
        for name in ["RNN", "GRU", "LSTM"]
    },
    "convolution": (pooled, first_output(IMAGES)),
    "neuron": (lambda: nn.Neuron(3, "tanh", **F8), first_output(ROWS)),
    "graph": (graph, differentiate),
    "replayed graph": (replayed_graph, differentiate),
    "jitted graph": (graph_of(tn.jit(lambda w: nn.gelu(w).mean(0))), differentiate),
    "copied graph": (graph_of(lambda w: Value(w * w)), differentiate),
    "warm graph": (graph_of(lambda w: nn.mse(w, ROWS * 2), calls=30), differentiate),
    "recurrent graph": (graph_of(lambda w: nn.LSTM(3, 2, **F8)(w[:, None])[0]), differentiate),
    "decomposed graph": (
        graph_of(lambda w: np.linalg.svd(w, False)[0] ** 3 + np.linalg.eigh(w.T @ w)[1][0] ** 2),
        differentiate,
    ),
    "traced method": (lambda: called(Scaled()), first_output(ROWS)),
    "jitted loss": (jitted_loss, Value.item),
    "jitted model": (lambda: tn.jit(dense().eval()), first_output(ROWS)),
    "traced model": (lambda: tn.jit(dense().eval(), trace_once=True), first_output(ROWS)),
    "history": (history, lambda saved: saved["loss"]),
    "classifier": (lambda: estimator(MLPClassifier), lambda saved: saved.partial_fit(ROWS, LABELS).predict_proba(ROWS)),
    "regressor": (lambda: estimator(MLPRegressor, solver="lbfgs"), lambda saved: saved.predict(ROWS)),
}


class Unpickler(pickle.Unpickler):
    def find_class(self, module, name):
        return super().find_class(__name__ if module == "__main__" else module, name)


def outcome(name, pickled):
    tn.seed(0)
    with warnings.catch_warnings(action="ignore"):  # scikit-learn's, about its own version
        return CASES[name][1](Unpickler(io.BytesIO(pickled)).load())


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_of_the_release_goes_on_as_it_did(name):
    pickled, expected = pickle.loads(lzma.decompress(FILE.read_bytes()))[name]
    np.testing.assert_allclose(outcome(name, pickled), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.filterwarnings("ignore:.*converged")
@pytest.mark.parametrize("name", CASES)
def test_a_new_pickle_names_nothing_inside_the_compiler(name):
    pickled = pickle.dumps(CASES[name][0]())
    texts = [text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)]
    assert [text for text in texts if "tinygrad_nn.compiler" in text] == []
    assert np.isfinite(outcome(name, pickled)).all()


if __name__ == "__main__":
    tn.seed(0)
    pickles = {name: pickle.dumps(make(), 4) for name, (make, _) in CASES.items()}
    saved = {name: (pickled, np.asarray(outcome(name, pickled)).tolist()) for name, pickled in pickles.items()}
    FILE.write_bytes(lzma.compress(pickle.dumps(saved, 4)))
