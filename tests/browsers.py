"""What the tests of both pages do in a browser."""

from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.wait import WebDriverWait

# Whatever sticks out at a side of the window or of its card, but for what the reader pans or scrolls to.
CUT_OFF = """() => {
  const all = document.querySelectorAll("body *:not(#stage > svg *, #overlay, #overlay *, table *)");
  const cut = [...all].filter((one) => {
    const box = one.getBoundingClientRect(), card = one.parentNode.closest(".card")?.getBoundingClientRect();
    const { left, right } = card ?? { left: 0, right: innerWidth };
    return box.width > 0 && (box.left < left - 0.5 || box.right > right + 0.5);
  });
  if (document.documentElement.scrollWidth > innerWidth) cut.push(document.body);
  return cut.map((one) => one.outerHTML.slice(0, 80));
}"""


def touch(page, *fingers):
    """In Chromium, move each finger from its first point to its second."""
    session = page.context.new_cdp_session(page)
    for step in range(9):
        points = [{"x": x + (to_x - x) * step / 8, "y": y + (to_y - y) * step / 8} for (x, y), (to_x, to_y) in fingers]
        session.send("Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    session.detach()


class Firefox:
    """A page that is worked with a finger."""

    def __init__(self, driver, url):
        self.driver = driver
        driver.get(url)
        driver.execute_script("window.faults = []; addEventListener('error', (event) => faults.push(event.message))")

    def until(self, condition):
        return WebDriverWait(self.driver, 60, 0.05).until(lambda _: condition())

    def find(self, selector):
        return self.until(lambda: self.driver.find_element("css selector", selector))

    def text(self, selector):
        return self.find(selector).get_attribute("textContent")

    def tap(self, selector, *offsets):
        """At the element's middle, or along these offsets from it."""
        actions = ActionBuilder(self.driver, mouse=PointerInput("touch", "finger"), duration=0)
        first, *others = offsets or [(0, 0)]
        actions.pointer_action.move_to(self.find(selector), *first).pointer_down()
        for offset in others:
            actions.pointer_action.move_to(self.find(selector), *offset)
        actions.pointer_action.pointer_up()
        actions.perform()

    def faults(self):
        return self.driver.execute_script("return faults")
