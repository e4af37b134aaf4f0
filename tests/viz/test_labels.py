"""A label is text wherever it goes."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_nn as tn
from tinygrad_nn import Value

AWKWARD = ["a\\", "<a> <b>", "\\N", "&amp;", "x|{y}", "a:b", '"', "θ₁", "</script>", "<!--", "]]>", "$svg", "a\nb"]
AWKWARD += ['charset="latin1" é', "\\\\n", " ", "a  b", "->"]
PRINTABLE = st.characters(exclude_categories=["Cc", "Cs", "Zl", "Zp"], exclude_characters="\ufffe\uffff\xa0")
LABELS = st.lists(st.sampled_from(AWKWARD[:12]) | st.text(PRINTABLE, min_size=1, max_size=6), min_size=1, max_size=5)


def check_shown_as_typed(see, label):
    y = Value(1.0, label=label) * 2
    y.backward()
    lines = label.split("\n")
    assert any(card[: len(lines) + 1] == [*lines, "value "] for card in see(tn.draw(y)).cards)
    page = tn.explore(y)
    assert page.count("</script>") == 2 and "<!--" not in page.partition('id="lesson"')[2]
    lesson = json.loads(re.search(r'<script id="lesson"[^>]*>(.*?)</script>', page)[1])
    assert lesson["cards"]["n0"]["name"] == label


@pytest.mark.parametrize("label", AWKWARD)
def test_an_awkward_label_is_shown_as_typed(see, label):
    check_shown_as_typed(see, label)


@given(LABELS.map("".join))
def test_any_printable_label_is_shown_as_typed(see, label):
    check_shown_as_typed(see, label)


@given(st.text(st.characters(exclude_categories=[]) | st.sampled_from("\0\r\n\t\x7f\ud800\uffff")))
def test_any_text_at_all_leaves_the_picture_whole(see, label):
    assert {"value ", "12.5", "25"} <= set(see(tn.draw(Value(12.5, label=label) * 2)).words)


def test_control_characters_are_spelled_out(see):
    assert "a\\x00\\tb" in see(tn.draw(Value(1.0, label="a\0\tb"))).nodes


@pytest.mark.parametrize("label", ["w" * 20_000, "w\n" * 10_000], ids=["wide", "tall"])
def test_a_long_label_is_shortened(see, label):
    picture = tn.draw(Value(1.0, label=label) + 1)
    assert len(picture.source) < 5000 and "w…" in see(picture).text
