"""The system's Chromium, driven by Playwright, and watched for errors and for requests to other hosts."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import PATIENCE_SECONDS

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def _executable():
    named = os.environ.get("MOORAGE_TEST_CHROMIUM")
    found = next(filter(None, map(shutil.which, [named] if named else ["chromium", "google-chrome"])), None)
    assert found, "Put chromium or google-chrome on PATH, or name one in MOORAGE_TEST_CHROMIUM."
    return found


@contextmanager
def chromium():
    """Playwright keeps an event loop running, under which Django refuses queries. Hold this for one test."""
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=_executable(), args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


class Visit:
    """One person's browser on one portal. `faults` gathers what no page should ever do."""

    def __init__(self, browser, portal, **options):
        self.host = urlsplit(portal).netloc
        self.faults = []
        self.context = browser.new_context(base_url=portal, **options)
        self.context.set_default_timeout(PATIENCE_SECONDS * 1000)
        self.context.on("request", self._check_host)
        self.context.on("weberror", lambda error: self.faults.append(str(error.error)))
        self.context.on("console", lambda line: line.type == "error" and self.faults.append(line.text))

    def _check_host(self, request):
        if urlsplit(request.url).netloc not in (self.host, ""):
            self.faults.append(f"A request went to {request.url}")

    def open(self, path):
        page = self.context.new_page()
        page.on("websocket", self._check_host)
        page.goto(path)
        return page

    def sign_in(self, email, password):
        page = self.open("/")
        page.get_by_label("Email").fill(email)
        page.get_by_label("Password").fill(password)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("heading", name="Dashboard")).to_be_visible()
        return page
