"""The page of `explore`, in a real browser."""

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.viz.pages import gradient, numbers
from tinygrad_nn import Value, nn


def step_to_the_end(page):
    for _ in range(int(page.get_attribute("#slider", "max"))):
        page.keyboard.press("ArrowRight")
    assert page.is_disabled("#next")


def test_each_backward_step_shows_its_arithmetic_and_contributions_add_up(visit):
    x = Value(3.0)
    h = 2 * x
    y = h**2 * np.sin(h)
    page = visit(tn.explore(y))
    page.click("#backward")
    to_h = []
    while page.is_enabled("#next"):
        page.click("#next")
        (upstream,), (local,), (part,) = (numbers(page, f".{term}") for term in ["upstream", "local", "contribution"])
        assert upstream * local == part
        if page.inner_text(".contribution").endswith("to h"):
            to_h.append(part)
            assert numbers(page, ".total") == [sum(to_h)]
            assert page.locator("svg .partial").count() == (len(to_h) == 1)
    y.backward()
    assert to_h == pytest.approx([36 * np.cos(6), 12 * np.sin(6)])
    assert gradient(page, "h") == [h.grad] and gradient(page, "x") == [x.grad]


@pytest.mark.parametrize("depth", [None, 3])
def test_stepping_to_the_end_gives_the_engines_gradients(visit, depth):
    tn.seed(0)
    model = nn.MLP(2, [3, 2], activation="tanh", dtype=np.float64)
    loss = nn.cross_entropy(model([[1.0, -2.0], [0.5, 0.3]]), [0, 1]) + (model.layers[0].weight ** 2).sum()
    page = visit(tn.explore(loss, depth=depth))
    assert gradient(page, "layers.0.weight") == []
    step_to_the_end(page)
    loss.backward()
    for name, parameter in model.named_parameters():
        assert gradient(page, name) == parameter.grad.ravel().tolist()
    assert page.locator("svg .unknown").count() == 0


@np.errstate(all="ignore")
def test_a_dropped_nan_contributes_zero(visit):
    x = Value([-9.0, 4.0])
    page = visit(tn.explore(np.where(x > 0, np.sqrt(x), x).sum()))
    page.keyboard.press("End")
    assert numbers(page, ".contribution") == [0, 0.25] and "dropped" in page.inner_text("#step")
    assert numbers(page, ".total") == [1, 0.25]


def test_stepping_back_forgets(visit):
    x = Value(3.0)
    page = visit(tn.explore(x * x))
    start = page.inner_html("main")
    page.click("#last")
    assert gradient(page, "x") == [6]
    page.keyboard.press("ArrowLeft")
    assert numbers(page, "#selection .grad") == []
    page.fill("#search", "")
    page.click("#first")
    assert page.inner_html("main") == start


def test_it_pans_zooms_and_searches(visit):
    y = needle = Value(0.5)
    for _ in range(60):
        y = y.tanh()
    page = visit(tn.explore(y + needle))
    box = lambda: page.locator("#n0").bounding_box()
    fitted = box()
    page.mouse.move(100, 300)
    page.mouse.down()
    page.mouse.move(160, 320)
    page.mouse.up()
    assert (box()["x"] - fitted["x"], box()["y"] - fitted["y"]) == pytest.approx((60, 20), abs=1)
    page.mouse.wheel(0, -400)
    page.wait_for_function(
        f"() => document.getElementById('n0').getBoundingClientRect().width > {1.5 * fitted['width']}"
    )
    page.keyboard.press("f")
    assert box() == pytest.approx(fitted, abs=1)
    page.keyboard.press("/")
    page.keyboard.type("needle")
    assert box()["width"] > 60 and 0 < box()["x"] < 800 and 0 < box()["y"] < 700
    page.fill("#search", "tanh")
    page.keyboard.press("Enter")
    assert page.inner_text("#found") == "2 of 60"
    page.click(".node.selected")
    assert page.inner_text("#selection h3") == "v2 = tanh(v1)"


def test_labels_stay_text_even_inside_a_notebook(visit):
    labels = ["</script><b>", "&amp; \\N", '"><img src=x>', "<a> <b>", "θ₁ $svg"]
    result = tn.explore(sum(Value(1.0, label=label) for label in labels))
    frame = visit(f'<meta charset="utf-8">{result._repr_html_()}').frame_locator("iframe")
    frame.locator("#last").click()
    assert set(labels) <= set(frame.locator("svg text").all_text_contents())
    assert f"to {labels[0]}" in frame.locator("#step").inner_text()
    assert frame.locator("b, img").count() == 0


def test_a_folded_graph_and_one_with_no_gradient_can_be_stepped_through(visit):
    w = Value(0.5)
    loss = sum((w * i).tanh() for i in range(300))
    page = visit(tn.explore(loss))
    step_to_the_end(page)
    loss.backward()
    assert gradient(page, "w") == [w.grad]
    assert "no backward pass" in visit(tn.explore(w.detach())).inner_text("#step")


def test_the_file_holds_the_page(tmp_path):
    page = tn.explore(Value(1.0, label="θ") * 2, tmp_path / "steps.html")
    assert (tmp_path / "steps.html").read_bytes().decode() == page


def test_a_page_is_not_written_under_a_pictures_name(tmp_path):
    with pytest.raises(ValueError, match=r"\.html, or use tn.draw"):
        tn.explore(Value(1.0) * 2, tmp_path / "steps.svg")
