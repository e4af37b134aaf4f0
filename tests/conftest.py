"""Fixtures for what lies outside the repository, and the Hypothesis profiles.

For a longer search with fresh random examples: `pytest --hypothesis-profile=long`.
"""

import os
import shutil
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
