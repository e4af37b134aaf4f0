"""Reading and working the playground's page in Chromium."""

from playwright.sync_api import expect

SMALL = "layers=3&points=40&test=20"
PATIENCE = 60_000  # milliseconds, for a busy machine
expect.set_options(timeout=PATIENCE)


def known(page, expression):
    """Something that the page has been told, once it has no request under way."""
    return page.evaluate(
        f"""async () => {{
          const {{ state, server }} = await import("./state.js");
          while (!server.isIdle) await new Promise((resolve) => setTimeout(resolve, 5));
          return state.{expression};
        }}"""
    )


def on_surface(page, x, y):
    box = page.locator("#surface").bounding_box()
    side = box["width"] - 16
    return box["x"] + 16 + x * side, box["y"] + (1 - y) * side


def drag(page, start, end):
    page.mouse.move(*on_surface(page, *start))
    page.mouse.down()
    page.mouse.move(*on_surface(page, *end), steps=6)
    page.mouse.up()


def wait_until(page, element, condition):
    page.wait_for_function(f"() => +document.getElementById('{element}').textContent.replace(',', '') {condition}")
