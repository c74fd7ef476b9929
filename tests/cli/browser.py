"""Headless Chromium, where scripts/setup extras has provided it."""

import importlib.util
import shutil
import unittest

from tests.support import use_extras

use_extras()
CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)

HAS_BROWSER = bool(CHROMIUM and importlib.util.find_spec("playwright"))
needs_browser = unittest.skipUnless(HAS_BROWSER, "run scripts/setup extras")


def launch(add_cleanup):
    from playwright.sync_api import sync_playwright

    playwright = sync_playwright().start()
    add_cleanup(playwright.stop)
    return playwright.chromium.launch(executable_path=CHROMIUM)
