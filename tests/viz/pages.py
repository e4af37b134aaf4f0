"""Reading the page of `explore` in Chromium."""


def numbers(page, selector):
    return [float(title) for title in page.eval_on_selector_all(f"{selector} td", "cells => cells.map(c => c.title)")]


def gradient(page, name):
    page.fill("#search", name)
    page.keyboard.press("Escape")
    assert page.inner_text("#selection h3").split(" = ")[0] == name
    return numbers(page, "#selection .grad")
