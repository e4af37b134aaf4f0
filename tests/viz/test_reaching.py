"""Every number of a graph can be reached in the page of `explore`."""

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.browsers import CUT_OFF, Firefox, touch
from tests.viz.graphs import scalar_network, transformer_loss
from tests.viz.pages import gradient, numbers
from tinygrad_nn import Value, nn

# The pairs of cards that overlap.
OVERLAPS = """() => {
  const cards = document.querySelectorAll(".node:not(.gone), #overlay > .tile");
  const boxes = [...cards].map((one) => one.getBoundingClientRect());
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return boxes.flatMap((a, i) => boxes.slice(0, i).filter((b) => meet(a, b))).length;
}"""


def is_legible(page, selector):
    box, stage = page.locator(selector).bounding_box(), page.locator("#stage").bounding_box()
    inside = lambda start, size: stage[start] <= box[start] and box[start] + box[size] <= stage[start] + stage[size]
    return box["width"] > 50 and inside("x", "width") and inside("y", "height")


def element_of(page, selector, index):
    page.fill(f"{selector} .heat input", index)
    return page.inner_text(f"{selector} output")


def test_a_weight_among_10_000_nodes_shows_its_value_gradient_and_contributions(visit):
    weights, loss = scalar_network([2, 16, 8, 1], samples=28)
    page = visit(tn.explore(loss))
    loss.backward()
    weight = weights["w1_5_11"]
    assert gradient(page, "w1_5_11") == [weight.grad] and numbers(page, "#selection .value") == [weight.data]
    assert is_legible(page, ".tile.selected") and page.evaluate(OVERLAPS) == 0
    page.click(".uses .more")
    upstream, local, sent = (
        np.array(numbers(page, f".uses .{term}")) for term in ["upstream", "local", "contribution"]
    )
    assert len(sent) == 28 and sum(sent) == pytest.approx(weight.grad) and (upstream * local == sent).all()
    page.locator(".use .link").first.click()
    assert "= w1_5_11 × " in page.inner_text(".tile.selected") and numbers(page, "#selection .grad") == [upstream[0]]


def test_every_node_lies_in_some_card(visit):
    for loss in [scalar_network([2, 4, 1], samples=30)[1], transformer_loss(2)[1]]:
        page = visit(tn.explore(loss, max_nodes=12))
        assert page.evaluate("parts.filter((part) => part.node === part && !part.card && !part.parent).length") == 0


def test_names_far_into_a_stack_are_found_and_its_pages_turn(visit):
    w = [Value(i / 1000) for i in range(1500)]
    page = visit(tn.explore(sum(weight**2 for weight in w)))
    assert gradient(page, "w[1499]") == [2.998]
    page.get_by_label("Earlier members").dispatch_event("click")
    assert "1,465 to 1,488 of 1,500" in page.inner_text(".pager")
    page.locator(".tile.input").first.click()
    assert page.inner_text("#selection h3") == "w[1464]"


def test_modules_open_and_close_in_place(visit):
    model, loss = transformer_loss(2)
    page = visit(tn.explore(loss, depth=2))
    picture = page.inner_html("#stage > svg > g")

    def press(label):
        page.click("#fit")
        page.get_by_label(label, exact=True).click()
        assert page.evaluate(OVERLAPS) == 0

    press("Open blocks.0.attention")
    press("Open blocks.0.attention.out")
    page.locator(".tile.parameter", has_text="out.bias").click()
    assert np.float32(numbers(page, "#selection .grad")) == pytest.approx(model.blocks[0].attention.out.bias.grad)
    cards = page.locator(".node:visible").count()
    press("Close Block blocks.1")
    assert page.locator(".node:visible").count() == cards - 6
    press("Open Block blocks.1")
    press("Close blocks.0.attention")
    page.mouse.click(5, 100)
    assert page.inner_html("#stage > svg > g") == picture


def test_a_selected_array_shows_all_its_numbers_or_a_heat_map(visit):
    rng = np.random.default_rng(0)
    row, big = Value(rng.normal(size=(1, 8))), Value(rng.normal(size=(3, 50, 8)), dtype=np.float32)
    page = visit(tn.explore((row * big).sum()))
    page.click("#last")
    assert gradient(page, "row") == pytest.approx(big.data.sum(axis=(0, 1), dtype=float))
    assert numbers(page, "#selection .value") == row.data[0].tolist()
    page.fill("#search", "big")
    assert np.float32(element_of(page, "#selection .value", "2, 31, -3")) == big.data[2, 31, -3]
    assert element_of(page, "#selection .value", "3, 0, 0") == "no such element"
    page.locator("#selection .value canvas").click(position={"x": 255, "y": 0})
    assert np.float32(page.inner_text("#selection .value output")) == big.data[0, 0, 7]


def test_past_its_limits_a_page_stays_small_and_says_what_it_left_out(visit, monkeypatch):
    big = Value(np.arange(4e6).reshape(2000, 2000))
    html = tn.explore((big * 2).sum())
    page = visit(html)
    page.fill("#search", "big")
    assert len(html) < 14e6 and "this is [::8, ::4]" in page.inner_text("#selection .value")
    assert element_of(page, "#selection .value", "8, 4") == "16004"
    monkeypatch.setattr("tinygrad_nn.viz.inventory.MOST_LISTED", 100)
    w = [Value(np.nan if i == 7 else i) for i in range(90)]
    page = visit(tn.explore(sum((3 * weight).relu() for weight in w)))
    page.click("#alarm button")
    assert "only stacks of inputs" in page.text_content("#stage") and gradient(page, "w[80]") == [3]


@pytest.mark.parametrize(("loss", "target"), [(nn.cross_entropy, [2, 0]), (nn.hinge, [[1, -1, -1], [-1, 1, 1]])])
@pytest.mark.parametrize("wrap", [lambda f: f, tn.jit], ids=["eager", "jit"])
def test_a_loss_shows_its_target(visit, loss, target, wrap):
    scores, run = Value(np.arange(6.0).reshape(2, 3)), wrap(lambda scores: loss(scores, target))
    for _ in range(3):  # a repeated loss is recorded in another way
        result = run(scores)
    page = visit(tn.explore(result))
    page.click("#next")
    assert page.inner_text("#step h3") == f"result = {loss.__name__}(scores, target)"
    assert numbers(page, "#step .term:nth-child(2)") == np.ravel(target).tolist()
    page.click("#last")
    assert numbers(page, "#step .given") == np.ravel(target).tolist()


@np.errstate(all="ignore")
def test_a_nan_is_announced_and_search_zooms_to_it(visit):
    y = Value(0.5)
    for i in range(80):
        y = np.log(-y) if i == 40 else y.tanh()
    html = tn.explore(y)
    page = visit(html)
    assert page.inner_text("#alarm span") == "NaN starts at v43 = log(v42)."
    page.click("#alarm button")
    assert is_legible(page, ".node.selected") and page.inner_text("#selection .value td") == "NaN"
    page = visit(html)
    page.click("#zoom-out")
    page.fill("#search", "NaN")
    assert page.inner_text("#found") == "1 of 82" and page.inner_text("#selection h3") == "v43 = log(v42)"
    assert is_legible(page, ".node.selected")


@np.errstate(all="ignore")
def test_a_nan_inside_a_closed_module_is_reached_and_a_dropped_one_is_mentioned(visit):
    model = nn.MLP(2, [3, 1])
    model.layers[1].bias.data = [np.nan]
    page = visit(tn.explore(model(np.ones((1, 2))).sum(), depth=0))
    page.click("#alarm button")
    assert is_legible(page, ".tile.selected") and page.inner_text("#selection h3") == "layers.1.bias"
    x = Value([-9.0, 4.0])
    assert "reaches neither" in visit(tn.explore(np.where(x > 0, np.sqrt(x), x).sum())).inner_text("#alarm")
    assert visit(tn.explore(x * x)).is_hidden("#alarm")


@np.errstate(all="ignore")
def test_on_a_phone_it_zooms_by_pinch_and_nothing_is_cut_off(visit):
    w = Value(np.linspace(-1, 1, 144).reshape(12, 12), label="a_very_long_name_" * 3)
    page = visit(tn.explore((w * np.inf).sum()), width=320)
    width = lambda: page.locator("#n0").bounding_box()["width"]
    before = width()
    touch(page, [(140, 300), (100, 300)], [(180, 300), (220, 300)])
    assert width() == pytest.approx(3 * before, rel=0.02) and page.inner_text("#selection") == ""
    page.tap("#fit")
    page.tap("#n0")
    assert len(numbers(page, "#selection .value")) == 144
    while page.is_enabled("#next"):
        page.tap("#next")
        assert page.evaluate(CUT_OFF) == []


def test_the_main_path_in_firefox_by_touch_from_a_file(firefox, tmp_path):
    weights, loss = scalar_network([2, 4, 1], samples=20)
    tn.explore(loss, tmp_path / "page.html")
    loss.backward()
    page = Firefox(firefox, (tmp_path / "page.html").as_uri())
    page.tap("#backward")
    page.until(lambda: "Start at loss" in page.text("#step"))
    page.tap("#last")
    page.until(lambda: "every gradient is complete" in page.text("#step"))
    page.find("#search").send_keys("w0_3_1")
    assert float(page.find("#selection .grad td").get_attribute("title")) == weights["w0_3_1"].grad
    page.tap(".tile.input")
    page.until(lambda: page.text("#selection h3") == "w0_0_0")
    page.tap(".tile.open .opener")
    page.until(lambda: not firefox.find_elements("css selector", ".tile"))
    assert page.faults() == []
