"""Fixtures for what lies outside the repository, and the Hypothesis profiles.

For a longer search with fresh random examples: `pytest --hypothesis-profile=long`.
"""

import os
import shutil
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parent.parent

CHROMIUM_NAMES = ["chromium", "chromium-browser", "google-chrome", "chrome"]
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1000, derandomize=False)


def pytest_configure(config):
    settings.load_profile(config.getoption("--hypothesis-profile") or "quick")


def unavailable(reason):
    """Skip on a developer's machine, but fail in CI, where a skip would hide the test for good."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data_dir():
    """The directory of real data sets."""
    path = ROOT / os.environ.get("TINYGRAD_NN_DATA", "../shared/data")
    if not path.is_dir():
        unavailable(f"no data sets at {path}: set TINYGRAD_NN_DATA to the directory that holds them")
    return path.resolve()


@pytest.fixture
def distilgpt2(monkeypatch):
    """The pretrained model is in Hugging Face's cache. Only CI downloads its 350 MB."""
    import huggingface_hub as hub

    if os.environ.get("CI"):
        return
    monkeypatch.setattr(hub, "hf_hub_download", partial(hub.hf_hub_download, local_files_only=True))
    for name in "model.safetensors", "tokenizer.json":
        if not isinstance(hub.try_to_load_from_cache("distilbert/distilgpt2", name), str):
            unavailable("distilgpt2 has not been downloaded: run examples/finetune.py once to fetch its 350 MB")


@pytest.fixture(scope="module")  # Playwright keeps an event loop running, which other modules must not inherit
def chromium():
    """A Playwright browser on the system's Chromium."""
    from playwright.sync_api import sync_playwright

    executable = next(filter(None, map(shutil.which, CHROMIUM_NAMES)), None)
    if executable is None:
        unavailable("no Chromium on PATH: install it to run the browser tests")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def firefox():
    """A Selenium driver on the system's Firefox, which Playwright can't drive."""
    from selenium import webdriver

    browser, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (browser and driver):
        unavailable("no Firefox or no geckodriver on PATH: install both to run the Firefox tests")
    options = webdriver.FirefoxOptions()
    options.binary_location = browser
    options.add_argument("--headless")
    options.set_preference("dom.w3c_touch_events.enabled", 1)
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as session:
        session.set_window_size(1280, 800)
        yield session


@pytest.fixture(scope="session")
def dot_directory():
    """Where Graphviz's `dot` program is."""
    program = shutil.which("dot")
    if program is None:
        unavailable("no dot on PATH: install Graphviz to test drawing without pygraphviz")
    return str(Path(program).parent)
