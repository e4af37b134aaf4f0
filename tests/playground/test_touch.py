"""Small screens and fingers, in Chromium and in Firefox."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.browsers import CUT_OFF, Firefox, touch
from tests.playground.pages import SMALL, known, on_surface, wait_until
from tinygrad_nn.playground import Playground

PHONE = {"width": 390, "height": 664}


@pytest.mark.parametrize(("width", "layers"), [(390, [8, 8, 6, 6]), (320, [4] * 6), (1100, [4] * 6)])
def test_each_layers_buttons_are_its_own(open_page, width, layers):
    page = open_page(f"points=20&layers={','.join(map(str, layers))}", width=width)
    page.locator("#network").scroll_into_view_if_needed()
    boxes = [button.bounding_box() for button in page.locator(".column .stepper button").all()]
    for i, a in enumerate(boxes):
        assert all(abs(a["x"] - b["x"]) >= a["width"] or abs(a["y"] - b["y"]) >= a["height"] for b in boxes[:i])
    page.touchscreen.tap(boxes[1]["x"] + 10, boxes[1]["y"] + 10)
    expect(page.locator(".column .stepper span")).to_have_text([str(n) for n in [layers[0] + 1, *layers[1:]]])


def test_on_a_phone_play_shows_the_output_and_a_swipe_scrolls(open_page):
    page = open_page(SMALL, **PHONE)
    expect(page.locator("#surface")).to_be_in_viewport(ratio=1)
    x, y = on_surface(page, *known(page, "scene.places[3]"))
    touch(page, [(x, y), (x, y - 100)])
    page.wait_for_function("() => scrollY > 50")
    assert known(page, "lesson") is None
    page.locator("[name=seed]").scroll_into_view_if_needed()
    page.tap("#play")
    wait_until(page, "epoch", "> 2")
    expect(page.locator("#surface")).to_be_in_viewport(ratio=0.99)
    page.touchscreen.tap(*on_surface(page, *known(page, "scene.places[3]")))
    lesson = page.frame_locator("#lesson iframe")
    lesson.locator("#backward").tap()
    expect(lesson.locator("#step")).to_contain_text("Start at loss")
    page.get_by_role("button", name="Close").tap()
    page.get_by_label("Paint orange").tap()
    touch(page, [on_surface(page, 0.5, 0.2), on_surface(page, 0.5, 0.8)])
    assert len(known(page, "settings.painted")) >= 10


def test_nothing_is_cut_off_at_320_pixels(open_page):
    X = pd.DataFrame({"a" * 70: range(10), "b " * 40: range(10)})
    with Playground(X, [f"a_rather_long_name_for_class_{k}" for k in range(10)]) as server:
        page = open_page("layers=12,12,12,12,12,12&edges=gradients&speed=100&lr=" + "x" * 60, server.url, 320)
        assert page.evaluate(CUT_OFF) == []
        page.tap("#dismiss")
        page.tap("#unit-2-0")
        assert page.is_visible("#editor") and page.evaluate(CUT_OFF) == []
        page.keyboard.press("Escape")
        page.press("#surface", "Enter")
        page.frame_locator("#lesson iframe").locator("#last").tap()
        assert page.evaluate(CUT_OFF) == [] and page.frames[1].evaluate(CUT_OFF) == []


def test_the_main_path_in_firefox_by_touch(firefox, server):
    page = Firefox(firefox, f"{server.url}#data=painted&layers=3&lr=0.1&test=0")
    page.find(".unit")
    for colour, height in [("blue", 60), ("orange", -60)]:
        page.tap(f"[aria-label='Paint {colour}']")
        page.tap("#surface", (-80, height), (0, height), (80, height))
    page.tap("#play")
    page.until(lambda: int(page.text("#epoch").replace(",", "")) > 5 and page.text("#train-accuracy") == "100%")
    page.tap("#play")
    page.tap("#add-neuron-0")
    page.until(lambda: page.text("#epoch") == "0")
    page.tap("#undo")
    page.until(lambda: page.text("#epoch") != "0" and page.text("#train-accuracy") == "100%")
    page.tap("[value=explore]")
    page.tap("#surface", (0, 60))
    page.until(lambda: page.text("#lesson-title").startswith("Point"))
    assert page.faults() == []
    firefox.switch_to.frame(page.find("#lesson iframe"))
    page.until(lambda: page.text("#counter").startswith("step 0"))
    page.find("#last").click()
    assert "every gradient is complete" in page.text("#step")
