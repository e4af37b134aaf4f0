"""The numbers and names that the page shows, in Chromium."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from safetensors import safe_open

from tests.playground.pages import known, on_surface, wait_until
from tinygrad_nn.playground import Playground

COLUMNS = ["median household income of the district, in US dollars", 'rooms in each "dwelling"\n(census)']
HOUSES = pd.DataFrame(np.random.default_rng(0).normal([1e6, 5], [2e4, 1], (48, 2)).round(1), columns=COLUMNS)
YEARS = pd.Series(2001 + np.arange(48) % 24, name="year built")

# For each gap between two columns, how much of its middle line is violet.
VIOLET = """() => [...document.getElementById("figures").children].map(({ offsetLeft }) => {
  const { data } = edges.getContext("2d").getImageData(offsetLeft, 0, 1, edges.height);
  return data.reduce((sum, red, i) => sum + (i % 4 === 0 && data[i + 2] > data[i + 1] + 80) * (data[i + 3] ?? 0), 0);
})"""


def test_vanishing_gradients_stay_visible_with_a_figure_for_each_layer(open_page):
    page = open_page("layers=4,4,4,4,4,4&activation=sigmoid&optimizer=sgd&lr=0.1&batch_size=512&points=100&speed=100")
    page.click("#play")
    wait_until(page, "epoch", "> 400")
    page.click("#play")
    page.get_by_label("Gradients").check()
    expect(page.locator("#figures span").first).not_to_be_empty()
    sizes = [np.mean(layer) for layer in known(page, "frame.flows")]
    assert max(abs(np.array(known(page, "frame.gradients[0]"))).flat) < 1e-5
    assert sizes[1:] == sorted(sizes[1:]) and sizes[0] < sizes[-1] / 1000
    assert [float(text) for text in page.locator("#figures span").all_inner_texts()] == [
        float(f"{s:.0e}") for s in sizes
    ]
    violet = page.evaluate(VIOLET)
    assert min(violet) > 0 and violet[5] > 1.5 * violet[1]


def test_a_point_of_own_data_shows_how_it_was_scaled(open_page):
    with Playground(HOUSES, YEARS) as server:
        page = open_page("layers=", server.url)
        row = known(page, "scene.rows[3]")
        page.mouse.click(*on_surface(page, *known(page, "scene.places[3]")))
        given = [*HOUSES.iloc[row], YEARS[row]]
        expect(page.locator("#lesson-title")).to_contain_text("at ({:.15g}, {:.15g}), year built {},".format(*given))
        sums = re.findall(r"\((\S+) - (\S+)\) / (\S+) = (-?\d+\.?\d*)", page.inner_text("#scaling").replace("−", "-"))
        raw, centre, scale, scaled = np.array(sums, float).T
        assert raw.tolist() == given and (raw - centre) / scale == pytest.approx(scaled, abs=2e-3)
        lesson, drawn = page.frame_locator("#lesson iframe"), []
        for name in ["x", "target"]:
            lesson.locator("#search").fill(name)
            drawn += lesson.locator("#selection .value td").evaluate_all("cells => cells.map(cell => +cell.title)")
        assert drawn == pytest.approx(scaled, abs=1e-3)


def test_the_legend_is_exact_and_long_names_leave_the_ticks(open_page):
    with Playground(HOUSES, YEARS) as server:
        page = open_page("layers=", server.url)
        assert page.inner_text("#classes").split() == ["2001", "2024"]
        assert page.locator("#axes span").all_text_contents() == COLUMNS
        page.evaluate(
            "window.written = []; CanvasRenderingContext2D.prototype.fillText = (text) => written.push(text); 0"
        )
        page.get_by_label("Discrete").check()
        ticks = page.wait_for_function("() => written.length && written").json_value()
        assert len({tick for tick in ticks if tick > 9e5}) >= 3 and len({tick for tick in ticks if tick < 9}) >= 3


def test_both_exports_name_the_classes_and_columns(open_page):
    with Playground(HOUSES, ["flat", "o'house"] * 24) as server:
        page, files = open_page("layers=", server.url), []
        for button in ["#script", "#weights"]:
            with page.expect_download() as download:
                page.click(button)
            files.append(download.value.path())
    names = {}
    exec(files[0].read_text("utf-8"), names)
    with safe_open(files[1], "numpy") as file:
        saved = {name: json.loads(file.metadata()[name]) for name in ["columns", "classes", "centre"]}
    assert names["columns"] == saved["columns"] == COLUMNS
    assert names["classes"] == saved["classes"] == ["flat", "o'house"]
    assert saved["centre"] == pytest.approx(HOUSES.mean().tolist())
