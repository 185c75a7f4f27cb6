"""Opens our HTML pages in Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

MARKUP = "<img src=x onerror=alert(1)></script><b>"


@contextmanager
def opened(path):
    """The page must load nothing else, raise no error, and make no element of MARKUP."""
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, requests, problems = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(path.as_uri())
        yield page
        assert page.locator("img, b").count() == 0
    assert (requests, problems) == ([path.as_uri()], [])
