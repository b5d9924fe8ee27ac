"""Chromium, signed in to a lab, and what every page must meet in it."""

import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from kvet.embedded import EmbeddedLab
from tests.helpers import ROOT

AXE = ROOT / "tests/node_modules/axe-core/axe.min.js"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
MARKUP = "<img src=x id=injected>\"'><script>alert(1)</script>"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program or not AXE.exists():
        pytest.skip("needs chromium, and axe-core from `make test`")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def page(browser):
    """A test fails on any console error, such as a breach of the content security policy."""
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


@pytest.fixture
def http(settings, page):
    """A service on loopback with no worker, to which the page is signed in."""
    with EmbeddedLab(settings) as lab:
        url, secret = lab.serve()
        headers = {"Authorization": f"Bearer {secret}"}
        with httpx.Client(base_url=url, headers=headers, trust_env=False) as client:
            page.goto(f"{url}/login?token={secret}")
            yield client
            page.close()


def visit(page, http, path):
    return page.goto(str(http.base_url.join(path)))


def serious(page, *only):
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    options = {"resultTypes": ["violations"]} | ({"runOnly": only} if only else {})
    found = page.evaluate("options => axe.run(options)", options)["violations"]
    return [
        (page.url, each["id"], each["nodes"][0]["html"])
        for each in found
        if each["impact"] in ("serious", "critical")
    ]


def assert_sound(page):
    """Text stays text, and axe passes: light and wide, then dark and on a phone."""
    page.emulate_media(color_scheme="light")
    page.set_viewport_size({"width": 1280, "height": 800})
    assert page.locator("#injected, body script").count() == 0, page.url
    assert serious(page) == []
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 800})
    assert serious(page, "color-contrast", "scrollable-region-focusable") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url
