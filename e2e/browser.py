"""A real, headless Chromium, and tabs that record what a page asks for and complains of."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from playwright.sync_api import Browser, ConsoleMessage, Page, Route, sync_playwright

NAMES = ("chromium", "google-chrome", "chromium-browser", "chromium-headless-shell")
DESKTOP, PHONE = 1200, 360
TIMEOUT_MS = 120_000


def find() -> str:
    """The browser that CHROMIUM names, or the first on PATH."""
    named = os.environ.get("CHROMIUM")
    for name in [named] if named else NAMES:
        if path := shutil.which(name):
            return path
    raise FileNotFoundError(
        f"found no {named or 'Chromium or Chrome'}; run `make test-e2e`, which fetches one, "
        "or name one with CHROMIUM=/path/to/chrome"
    )


@contextmanager
def launch() -> Iterator[Browser]:
    """Playwright's own flags turn off the browser's background traffic."""
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=find(), args=["--disable-gpu", "--disable-quic"], timeout=TIMEOUT_MS
        ) as browser,
    ):
        yield browser


class Tab:
    """A page that may load only addresses that begin with home. Others are noted and refused."""

    def __init__(self, page: Page, home: str) -> None:
        self.page = page
        self.outside_requests: list[str] = []
        self.errors: list[str] = []
        page.set_default_timeout(TIMEOUT_MS)
        self.confine(home)
        page.on("console", self._on_message)
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def confine(self, home: str) -> None:
        """Gives the tab another home, and drops the routes that a test added."""
        self.page.unroute_all()
        # A pattern, unlike a function, lets the other requests pass without a call to Python.
        self.page.route(re.compile(f"^(?!{re.escape(home)})"), self._refuse)

    def text(self, selector: str = "body") -> str:
        """What a reader sees in the first element that matches."""
        return self.page.locator(selector).first.inner_text()

    def resize(self, width: int) -> None:
        self.page.set_viewport_size({"width": width, "height": 800})

    def scrolls_sideways(self) -> bool:
        return bool(self.page.evaluate("document.documentElement.scrollWidth > innerWidth"))

    def _refuse(self, route: Route) -> None:
        self.outside_requests.append(route.request.url)
        route.abort()

    def _on_message(self, message: ConsoleMessage) -> None:
        # What a page's security policy refuses, and malformed SVG, are reported here too.
        if message.type in ("error", "warning"):
            self.errors.append(message.text)


@contextmanager
def visit(browser: Browser, url: str, scheme: Literal["light", "dark"] = "light") -> Iterator[Tab]:
    """Opens url, which is the tab's home, with a profile of its own."""
    with browser.new_context(color_scheme=scheme) as context:
        tab = Tab(context.new_page(), url)
        tab.resize(DESKTOP)
        tab.page.goto(url)
        yield tab
