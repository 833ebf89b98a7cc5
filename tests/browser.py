"""A real Chromium with no network, which fails a test on any error or request."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright
from support import ROOT

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
AXE = ROOT / "node_modules/axe-core/axe.min.js"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@contextmanager
def chromium():
    """Gives a function that opens a file in a new page."""
    if CHROMIUM is None:
        pytest.skip("Chromium is not on the PATH, so the pages were not tested")
    problems = []

    def visit(path, link="", **options):
        page = browser.new_context(offline=True, **options).new_page()
        page.set_default_timeout(10_000)
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
        page.goto(path.as_uri() + link)
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield visit
        assert problems == []


def serious_findings(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => { each.open = true; })")
    page.evaluate(AXE.read_text())
    found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
    return [
        (each["id"], each["nodes"][0]["html"][:200])
        for each in found
        if each["impact"] in ("serious", "critical")
    ]


def chart(page, title, within="main"):
    return page.locator(f"{within} figure").filter(has=page.locator("figcaption", has_text=title))


def saved(part, kind):
    """The text of the file that a chart's or table's button saves."""
    with part.page.expect_download() as download:
        part.locator("button.save", has_text=kind).click()
    return download.value.path().read_text()


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth") - page.viewport_size["width"]
