"""Complex numbers, ops with several results, and loops, in a picture and in a page."""

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.viz.pages import gradient, numbers
from tinygrad_nn import Value, nn


def complex_numbers(page, selector):
    return list(map(complex, page.locator(f"{selector} td").evaluate_all("cells => cells.map((cell) => cell.title)")))


def test_complex_numbers_are_drawn_whole_and_many_by_their_absolute_values(see):
    z, signal = Value(3 + 4j), Value(np.ones(32))
    spectrum = np.fft.fft(signal)
    loss = abs(z * 2j) ** 2 + abs(spectrum[0])
    loss.backward()
    seen = see(tn.draw(loss, max_nodes=20))
    assert seen.nodes["z"] == ["value", "3+4j", "grad", "24+32j"] and ("z", "v1", "0+2j") in seen.arrows
    assert seen.nodes["spectrum"][2:7] == ["value", "|z|", "0", "to", "32"] and "complex grad" in seen.words


def test_a_complex_step_multiplies_by_the_conjugate(visit):
    x, z = Value(2.0), Value([1 + 2j, 3 - 1j], dtype=np.complex64)
    loss = (abs(np.exp(x * z) / z - 1j) ** 2).sum()
    page = visit(tn.explore(loss))
    page.click("#backward")
    conjugated = 0
    while page.is_enabled("#next"):
        page.keyboard.press("ArrowRight")
        upstream, local, sent = (complex_numbers(page, f".{term}") for term in ["upstream", "local", "contribution"])
        if local:
            text, product = page.inner_text("#step"), np.array(upstream) * np.conj(local)
            product = product.sum() if "broadcast" in text else product
            assert sent == pytest.approx(np.broadcast_to(product.real if "real part" in text else product, len(sent)))
            conjugated += "× conj" in text
    loss.backward()
    page.fill("#search", "z")
    assert conjugated >= 4 and complex_numbers(page, "#selection .grad") == pytest.approx(z.grad)


def test_each_result_of_an_op_is_a_node(see, visit):
    a = Value([[2.0, 1.0], [1.0, 3.0]])
    values, vectors = np.linalg.eigh(a)
    loss = values.prod() + (vectors[0] ** 4).sum()
    loss.backward()
    nodes = see(tn.draw(loss)).nodes
    assert (nodes["values"][0], nodes["vectors"][0]) == ("= eigh(a)[0]", "= eigh(a)[1]")
    page = visit(tn.explore(loss))
    page.click("#last")
    assert gradient(page, "a") == pytest.approx(a.grad.ravel())
    assert np.reshape(numbers(page, ".uses .contribution"), (2, 4)).sum(axis=0) == pytest.approx(a.grad.ravel())
    page.fill("#search", "vectors")
    page.click("#selection .toggle")
    assert "= eigh(a)" in page.inner_text(".tile.open .tile >> nth=0")


@pytest.mark.parametrize("wrap", [lambda f: f, tn.jit], ids=["eager", "jit"])
def test_a_scan_is_one_node_for_each_result(see, visit, wrap):
    w, start, xs = Value(0.5), Value(1.0), Value(np.arange(5.0))
    last, history = wrap(lambda: tn.scan(lambda h, x: (np.tanh(w * h + x), h), start, xs))()
    loss = last + history.sum()
    loss.backward()
    seen = see(tn.draw(loss))
    assert "= scan(start, xs, w, length=5)[1]" in seen.nodes["history"]
    page = visit(tn.explore(loss))
    page.click("#last")
    assert gradient(page, "w") == pytest.approx([w.grad])
    assert sum(numbers(page, ".uses .contribution")) == pytest.approx(w.grad)


@np.errstate(all="ignore")
def test_a_nan_that_an_op_with_several_results_made_is_marked(see, visit):
    assert "−∞ starts here" in see(tn.draw(np.linalg.slogdet(Value(np.zeros((2, 2))))[1] * 2)).text
    last, _ = tn.scan(lambda h, _: (np.log(h), None), Value(2.0), length=4)
    assert "starts here" in see(tn.draw(last * 2)).text
    page = visit(tn.explore(last * 2))
    page.click("#alarm button")
    assert "scan(" in page.inner_text("#selection h3")


def test_the_librarys_transformer_and_recurrent_layers_fit_a_page(see):
    x = np.ones((5, 2, 8))
    for model in [nn.Sequential(*[nn.TransformerEncoderLayer(8, 2, 16) for _ in range(2)]), nn.LSTM(8, 4, 2)]:
        output = model(x)
        seen = see(tn.draw((output[0] if isinstance(output, tuple) else output).sum()))
        assert seen.width < 1120 and seen.height < 1570 and len(seen.cards) > 10
