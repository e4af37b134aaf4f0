"""Measures the playground's frame rate: `python tests/playground/frame_rate.py`. It is timed, so it is not a test."""

import shutil

from playwright.sync_api import sync_playwright

from tinygrad_nn.playground import Playground

# Counts the screen refreshes that show a new state of the network.
COUNT = """async (seconds) => {
  const { state } = await import("./state.js");
  let [count, shown] = [0, state.frame];
  for (const end = performance.now() + 1000 * seconds; performance.now() < end; shown = state.frame) {
    await new Promise(requestAnimationFrame);
    count += state.frame !== shown;
  }
  return count / seconds;
}"""

if __name__ == "__main__":
    with Playground() as server, sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for edges in ["weights", "gradients"]:
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.goto(f"{server.url}#edges={edges}")
            page.wait_for_selector(".unit")
            page.keyboard.press("Space")
            page.wait_for_function("() => document.getElementById('epoch').textContent > 5")  # it has compiled by then
            print(f"{edges}: {page.evaluate(COUNT, 5)} frames a second")
            page.close()
