"""The playground as a user meets it, in Chromium."""

import gc
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
from playwright.sync_api import expect

from tests.playground.pages import PATIENCE, SMALL, drag, known, on_surface, wait_until
from tinygrad_nn.playground import Playground
from tinygrad_nn.playground.tab import Tab

ROOT = Path(__file__).resolve().parents[2]


def test_the_spiral_is_learnt_and_the_exported_script_repeats_it(open_page, tmp_path):
    page = open_page("speed=10")
    assert page.inner_text("#data-name").startswith("Spiral") and float(page.inner_text("#test-loss")) > 0.5
    page.click("#play")
    wait_until(page, "epoch", "> 20")
    page.select_option("[name=lr]", "0.01")
    other = open_page("seed=5")
    other.click("#step")
    expect(other.locator("#epoch")).to_have_text("1")
    page.bring_to_front()
    wait_until(page, "test-loss", "< 0.05")
    with page.expect_download() as download:
        page.click("#script")
    download.value.save_as(tmp_path / "run.py")
    frame = known(page, "frame")
    assert frame["test"]["loss"] < 0.1 and other.inner_text("#epoch") == "1"
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    output = subprocess.check_output([sys.executable, "run.py"], cwd=tmp_path, env=environment, text=True)
    assert output.splitlines() == [f"{part} loss {frame[part]['loss']:.6g}" for part in ["train", "test"]]


def test_the_architecture_changes_mid_run(open_page):
    page = open_page(SMALL)
    page.click("#play")
    wait_until(page, "epoch", "> 2")
    page.click("#add-layer")
    page.click("#add-neuron-1")
    page.click("#remove-neuron-0")
    page.get_by_role("button", name="x₁x₂").click()
    expect(page).to_have_url(re.compile("features=x1,x2,x1x2&layers=2,4"))
    wait_until(page, "epoch", "> 2")
    page.click("#play")
    assert known(page, "frame.weights.map((w) => [w.length, w[0].length])") == [[2, 3], [4, 2], [1, 4]]


def test_painted_points_are_learnt_erased_and_restored_from_the_url(open_page):
    page = open_page("layers=&lr=0.3&test=0")
    for colour, height in [("blue", 0.2), ("orange", 0.8)]:
        page.get_by_label(f"Paint {colour}").check()
        drag(page, (0.2, height), (0.8, height))
    points = known(page, "settings.painted")
    assert len(points) == 28 and all(colour == (y > 0) for _, y, colour in points)
    page.get_by_label("Erase", exact=True).check()
    page.mouse.click(*on_surface(page, 0.2, 0.2))
    assert known(page, "settings.painted") == points[2:]
    page.click("#play")
    wait_until(page, "train-loss", "< 0.05")
    page.click("#reset")
    page.select_option("[name=activation]", "relu")
    page.get_by_label("Discrete").check()
    expect(page).to_have_url(re.compile("discrete=1"))
    restored = open_page(page.url.partition("#")[2])
    assert known(restored, "settings") == known(page, "settings") and known(restored, "frame") == known(page, "frame")
    assert restored.input_value("[name=activation]") == "relu" and restored.get_by_label("Discrete").is_checked()


def test_a_click_on_an_edge_edits_its_weight(open_page):
    page = open_page("layers=1&features=x1")
    start, end = (page.locator(f"#unit-{column}-0").bounding_box() for column in (1, 2))
    page.mouse.click((start["x"] + start["width"] + end["x"]) / 2, start["y"] + start["height"] / 2)
    page.keyboard.type("2.5\n")
    assert known(page, "frame.weights[1]") == [[2.5]]


def test_a_click_on_a_point_explores_it(open_page):
    page = open_page(SMALL)
    page.mouse.click(*on_surface(page, *known(page, "scene.places[3]")))
    expect(page.locator("#lesson-title")).to_contain_text(f"Point {known(page, 'scene.rows[3]')} at")
    lesson = page.frame_locator("#lesson iframe")
    lesson.locator("#backward").click()
    expect(lesson.locator("#step")).to_contain_text("loss")
    page.keyboard.press("Escape")
    expect(page.locator("#lesson")).to_be_hidden()


def test_it_works_by_keyboard(open_page):
    page = open_page(f"{SMALL}&activation=relu")
    press = lambda *keys: [(page.keyboard.press(key), known(page, "frame.epoch")) for key in keys]
    press("s", "s", "g")
    assert page.inner_text("#epoch") == "2" and page.get_by_label("Gradients").is_checked()
    press("Space")
    wait_until(page, "epoch", "> 4")
    press("r")
    assert page.inner_text("#epoch") == "0"
    page.focus("#unit-0-0")
    press("ArrowRight", "ArrowDown", "Enter", "Tab", "Tab")
    page.keyboard.type("-50\n")
    expect(page.locator("#unit-1-1")).to_have_class(re.compile("dead"))
    press("Escape", "ArrowLeft", "Enter")
    assert known(page, "settings.features") == ["x1"]
    page.focus("[name=tool]:checked")
    press("ArrowRight", "Tab", "ArrowUp", "Enter")
    assert len(known(page, "settings.painted")) == 2


def test_a_diverging_run_says_so_and_can_be_reset(open_page):
    page = open_page("data=plane&layers=&optimizer=sgd&lr=100&batch_size=10")
    page.click("#play")
    expect(page.get_by_role("alert")).to_contain_text("diverged")
    assert page.get_attribute("#play", "aria-pressed") == "false"
    page.click("#recover")
    expect(page.locator("#diverged")).to_be_hidden()
    assert page.inner_text("#epoch") == "0"


def test_a_closed_tab_leaves_no_run_behind(open_page):
    page = open_page(f"{SMALL}&seed=4242")
    count = lambda: sum(type(thing) is Tab and thing.settings["seed"] == 4242 for thing in gc.get_objects())
    page.click("#play")
    wait_until(page, "epoch", "> 2")
    assert count() == 1
    page.close()
    deadline = time.monotonic() + PATIENCE / 1000
    while count() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert count() == 0


def test_own_labels_and_bad_settings_stay_text(open_page):
    markup = "<img src=x>"
    with Playground(pd.DataFrame({"mass": [1, 2, 3], markup: [4, 6, 5]}), [markup, "b", "c"]) as server:
        page = open_page(f"lr={markup}", server.url)
        assert markup in page.inner_text("#classes") and markup in page.inner_text("#error")
        assert page.locator("img").count() == 1
    expect(page.locator("#error")).to_contain_text("server has stopped")


def test_the_largest_network_fits_a_small_laptop(open_page):
    page = open_page("layers=12,12,12,12,12,12")
    outside = """[...document.querySelectorAll("button, select, input, canvas")].filter((element) => {
      const { right, bottom } = element.getBoundingClientRect();
      return right > innerWidth || bottom > innerHeight;
    }).length"""
    assert page.evaluate(outside) == 0 and page.evaluate("document.documentElement.scrollHeight") == 650


def test_the_command_works_from_the_installed_wheel(open_page, tmp_path):
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile", "--quiet"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path, ROOT], check=True)
    command = [sys.executable, "-m", "tinygrad_nn.playground", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:  # cwd leads sys.path
        try:
            page = open_page(SMALL, re.search(r"http\S+", process.stdout.readline())[0])
            page.click("#step")
            expect(page.locator("#epoch")).to_have_text("1")
        finally:
            process.terminate()


def test_a_tab_too_many_is_told_so(open_page, monkeypatch):
    page = open_page(SMALL)
    monkeypatch.setattr("tinygrad_nn.playground.server.MOST_TABS", 1)
    extra = page.context.new_page()
    extra.goto(page.url)
    expect(extra.locator("#error")).to_contain_text("tabs at most")
