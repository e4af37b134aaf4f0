"""Tests read the rendered SVG, for that is what a user sees."""

from xml.etree import ElementTree

import pytest

SVG = "{http://www.w3.org/2000/svg}"


def texts(element):
    return [(text.text or "").replace("\xa0", " ") for text in element.iter(f"{SVG}text")]


class Seen:
    """`nodes` and `clusters` map a title to its words, and `arrows` lists (tail's name, head's name, label)."""

    def __init__(self, picture):
        root = ElementTree.fromstring(picture.pipe(format="svg"))
        groups = lambda kind: [g for g in root.iter(f"{SVG}g") if g.get("class") == kind]
        self.words = texts(root)
        self.text = " ".join(self.words)
        self.cards = [texts(g) for g in groups("node")]
        self.nodes = {words[0]: [word.strip() for word in words[1:]] for words in self.cards}
        self.shapes = {texts(g)[0]: g[1] for g in groups("node")}
        self.fills = {texts(g)[0]: [p.get("fill") for p in g.iter(f"{SVG}polygon")] for g in groups("node")}
        self.clusters = [" ".join("".join(texts(g)).split()) for g in groups("cluster")]
        names = {g[0].text: texts(g)[0] for g in groups("node")}
        ends = lambda g: [names[end] for end in g[0].text.split("->")]
        self.arrows = sorted((*ends(g), "".join(texts(g)).strip()) for g in groups("edge"))
        self.pens = {tuple(ends(g)): (g[1].get("stroke"), float(g[1].get("stroke-width", 1))) for g in groups("edge")}
        self.width, self.height = (float(root.get(side).removesuffix("pt")) for side in ("width", "height"))


@pytest.fixture(scope="session")
def see():
    return Seen


@pytest.fixture(scope="module")
def tab(chromium):
    page = chromium.new_page(viewport={"width": 1280, "height": 700}, has_touch=True)
    page.complaints = []
    page.on("console", lambda message: page.complaints.append(message.text))
    page.on("pageerror", lambda error: page.complaints.append(str(error)))
    page.on("request", lambda request: request.url.startswith("file:") or page.complaints.append(request.url))
    return page


@pytest.fixture
def visit(tab, tmp_path):
    def open_page(html, width=1280):
        tab.set_viewport_size({"width": width, "height": 700})
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        tab.goto((tmp_path / "page.html").as_uri())
        return tab

    tab.complaints.clear()
    yield open_page
    assert tab.complaints == []
