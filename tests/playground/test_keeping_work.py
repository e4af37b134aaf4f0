"""No slip of the hand loses a run or a painting, and the page does what it shows. In Chromium."""

from pathlib import Path

from playwright.sync_api import expect

from tests.playground.pages import SMALL, drag, known, on_surface, wait_until
from tinygrad_nn import datasets, playground
from tinygrad_nn.playground import Playground


def trained(page):
    for _ in range(3):
        page.keyboard.press("s")
    return known(page, "frame")


def test_shortcuts_work_while_a_menu_has_the_focus(open_page):
    page = open_page(SMALL)
    frame = trained(page)
    page.click("[name=activation]")
    page.keyboard.press("Escape")
    expect(page.locator("[name=activation]:focus:not(:open)")).to_be_visible()
    page.keyboard.press("g")
    assert known(page, "settings.edges") == "gradients" and known(page, "frame") == frame
    page.keyboard.press("Space")
    wait_until(page, "epoch", "> 4")
    page.keyboard.press("r")
    assert (known(page, "frame.epoch"), known(page, "settings.activation")) == (0, "tanh")


def test_the_whole_canvas_takes_paint_and_undo_takes_back_a_stroke_or_a_clear(open_page):
    page = open_page("data=painted&layers=")
    drag(page, (0.2, 0.2), (0.8, 0.2))
    stroke = known(page, "settings.painted")
    page.mouse.click(*on_surface(page, 0.93, 0.95))
    painting = known(page, "settings.painted")
    assert len(painting) == len(stroke) + 2 == 16
    page.click("#clear")
    assert known(page, "settings.painted") == []
    for expected in [painting, stroke, []]:
        page.click("#undo")
        assert known(page, "settings.painted") == expected


def test_choosing_a_brush_loses_nothing_of_a_run_on_own_data(open_page):
    with Playground(*datasets.moons(40)) as server:
        page = open_page("layers=3", server.url)
        frame = trained(page)
        for tool in ["Paint orange", "Erase"]:
            page.get_by_label(tool, exact=True).check()
        page.mouse.click(*on_surface(page, 0.5, 0.5))
        assert (known(page, "settings.data"), known(page, "frame")) == ("own", frame)
        page.get_by_label("Paint orange").check()
        drag(page, (0.2, 0.2), (0.8, 0.2))
        assert known(page, "settings.data") == "painted"
        page.click("#undo")
        assert (known(page, "settings.data"), known(page, "frame")) == ("own", frame)


def test_undo_brings_back_the_run_and_its_curve_after_every_kind_of_change(open_page):
    page = open_page(SMALL)
    expect(page.locator("#undo")).to_be_disabled()
    trained(page)
    work = lambda: [known(page, "settings"), known(page, "frame"), page.evaluate("curves.toDataURL()")]
    before = work()

    def slide():
        box = page.locator("[name=noise]").bounding_box()
        page.mouse.move(box["x"] + 30, box["y"] + 9)
        page.mouse.down()
        page.mouse.move(box["x"] + 90, box["y"] + 9, steps=4)
        page.mouse.up()

    for change in [
        lambda: page.click("#reset"),
        lambda: page.click("#add-neuron-0"),
        lambda: page.get_by_label("Moons").check(),
        lambda: page.select_option("[name=optimizer]", "sgd"),
        lambda: page.evaluate("location.hash = 'layers=2'"),
        slide,
    ]:
        change()
        wait_until(page, "epoch", "=== 0")
        after = work()
        page.keyboard.press("Control+z")
        assert work() == before
    page.click("#redo")
    assert work() == after


def test_no_click_is_lost_while_it_plays(open_page):
    page = open_page("layers=2,4&points=40")
    page.click("#play")
    box = page.locator("#add-neuron-0").bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + 10)
    page.mouse.down()
    for _ in range(9):  # the reply to each click comes while the button is held for the next
        page.evaluate("document.getElementById('unit-1-0').id = 'old'")
        page.mouse.up()
        page.mouse.down()
        page.wait_for_selector("#unit-1-0")
    page.mouse.up()
    page.keyboard.press("Space")
    assert known(page, "settings.layers") == [12, 4]


def test_the_editor_follows_the_training_and_escape_cancels(open_page):
    page = open_page(f"{SMALL}&lr=0.01")
    page.click("#play")
    page.click("#unit-1-0")
    field = page.locator("#editor input:focus")
    expect(field).not_to_have_value(field.input_value())
    page.keyboard.type("7")
    wait_until(page, "epoch", f"> {page.inner_text('#epoch').replace(',', '')} + 2")
    assert field.input_value() == "7"
    page.keyboard.press("Escape")
    expect(page.locator("#editor")).to_be_hidden()
    page.click("#play")
    with page.expect_download() as download:
        page.click("#script")
    assert ".weight.data[" not in download.value.path().read_text("utf-8")


def test_a_refusal_goes_once_the_value_is_corrected(open_page):
    page = open_page(SMALL)
    page.fill("[name=seed]", "-1")
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_contain_text("The seed must be")
    page.fill("[name=seed]", "0")
    expect(page.locator("#error")).to_be_hidden()
    page.click("#unit-1-0")
    page.keyboard.type("5000\n")
    expect(page.locator("#error")).to_contain_text("A weight must be")
    page.keyboard.type("5\n")
    assert known(page, "frame.weights[0][0][0]") == 5 and page.is_hidden("#error")


def test_a_page_without_its_server_stays_offline(open_page):
    with Playground() as server:
        page = open_page(SMALL, server.url)
    page.click("#dismiss")
    page.keyboard.press("Space")
    assert page.is_hidden("#error") and page.inner_text("#offline").startswith("Offline")
    assert page.is_disabled("#play") and page.get_attribute("#play", "aria-pressed") == "false"


def test_opened_as_a_file_it_says_how_to_start(chromium):
    page = chromium.new_page()
    page.goto((Path(playground.__file__).parent / "static" / "index.html").as_uri())
    expect(page.locator("#offline")).to_be_visible()
    assert "python -m tinygrad_nn.playground" in page.inner_text("#offline")
    page.close()
