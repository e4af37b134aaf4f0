"""Make the pictures of the gallery and the README: `python docs/gallery.py [directory]`."""

import shutil
import sys
from pathlib import Path

import numpy as np

import tinygrad_nn as tn
from tinygrad_nn import Value, nn
from tinygrad_nn.playground import Playground


def readme():
    a, b = Value(2.0, label="a"), Value(-3.0, label="b")
    loss = (a * b + 5.5).tanh()
    loss.backward()
    return tn.draw(loss)


def neuron():
    x1, x2 = Value(2.0), Value(0.5)
    w1, w2, b = nn.Parameter(-1.5), nn.Parameter(1.0), nn.Parameter(3.0)
    z = x1 * w1 + x2 * w2 + b
    y = z.tanh()
    y.backward()
    return tn.draw(y)


def neuron_opened():
    tn.seed(1)
    return tn.draw_network(nn.Neuron(3, activation="tanh"), [1.0, -2.0, 0.5])


def diamond(show=tn.draw):
    x = Value(3.0)
    h = 2 * x
    left, right = h**2, np.sin(h)
    y = left * right
    y.backward()
    return show(y)


@np.errstate(invalid="ignore")
def nan():
    a, limit = Value(3.0), Value(2.0)
    room = limit - a
    loss = a * a - np.log(room)
    loss.backward()
    return tn.draw(loss)


def small_model():
    tn.seed(1)
    return nn.MLP(2, [3, 1], activation="tanh")


def small_graph():
    model = small_model()
    x, y = np.array([[1.0, -2.0]]), np.array([[1.0]])
    loss = nn.mse(model(x), y)
    loss.backward()
    return tn.draw(loss)


def small_network():
    return tn.draw_network(small_model(), [1.0, -2.0])


def layer_opened():
    tn.seed(1)
    layer, x = nn.Layer(2, 3, activation="tanh"), np.array([[1.0, -2.0]])
    total = layer(x).sum()
    total.backward()
    return tn.draw(total, depth=1)


def large_model():
    tn.seed(0)
    rng = np.random.default_rng(0)
    return nn.MLP(784, [128, 10]), rng.random((32, 784)), rng.integers(10, size=32)


def large_graph():
    model, images, labels = large_model()
    logits = model(images)
    loss = nn.cross_entropy(logits, labels)
    loss.backward()
    return tn.draw(loss)


def large_network():
    model, images, _ = large_model()
    return tn.draw_network(model, images[0])


def transformer():
    tn.seed(0)
    blocks = [nn.TransformerEncoderLayer(32, 4, 64, batch_first=True) for _ in range(6)]
    model = nn.Sequential(nn.Embedding(27, 32), *blocks, nn.Layer(32, 27))
    letters, labels = np.random.default_rng(0).integers(27, size=(2, 8, 16))
    loss = nn.cross_entropy(model(letters), labels)
    loss.backward()
    return tn.draw(loss)


def folded(show=tn.draw):
    rng = np.random.default_rng(0)
    layers = [
        [([nn.Parameter(w) for w in rng.normal(0, n_in**-0.5, n_in)], nn.Parameter(0.0)) for _ in range(n_out)]
        for n_in, n_out in [(2, 16), (16, 16), (16, 1)]
    ]
    errors = []
    for *x, y in rng.normal(size=(100, 3)).tolist():
        for layer in layers:
            x = [sum((w * xi for w, xi in zip(weights, x, strict=True)), b).tanh() for weights, b in layer]
        errors.append((x[0] - y) ** 2)
    loss = sum(errors) / len(errors)
    loss.backward()
    return show(loss)


def screenshots(directory):
    """Two pages of `explore`, and the playground. They need Chromium."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, Playground() as server:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 900, "height": 540})
        page.set_content(diamond(tn.explore))
        page.keyboard.press("End")
        page.keyboard.press("ArrowLeft")  # where the second contribution reaches the shared node
        page.screenshot(path=directory / "explore.png")

        page = browser.new_page(viewport={"width": 1200, "height": 640})
        page.set_content(folded(tn.explore))
        page.click("#last")
        page.fill("#search", "layers[1][5][0][6]")
        page.click("#zoom-out")
        page.screenshot(path=directory / "explore_stack.png")

        page = browser.new_page(viewport={"width": 1366, "height": 768}, device_scale_factor=1.5)
        page.goto(f"{server.url}#speed=10")
        page.click("#play")
        page.wait_for_function("() => document.getElementById('epoch').textContent >= 290")
        page.click("#play")
        page.screenshot(path=directory / "playground.png")


PICTURES = [
    readme,
    neuron,
    neuron_opened,
    diamond,
    nan,
    small_graph,
    small_network,
    layer_opened,
    large_graph,
    large_network,
    transformer,
    folded,
]

if __name__ == "__main__":
    directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "images"
    for make in PICTURES:
        make().write(directory / f"{make.__name__}.svg")
    screenshots(directory)
