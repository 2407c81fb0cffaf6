import io
import shutil
from importlib.util import find_spec

import pytest

import ageval
from ageval.reports import write_report
from tests.reports import graphs
from tests.support import require


@pytest.fixture(scope="session")
def helpdesk():
    change = ageval.diff(graphs.helpdesk(1), graphs.helpdesk(2), graphs.TICKETS)
    change.new.location = "my runs/new"
    return change


@pytest.fixture(scope="session")
def wide():
    return ageval.diff(*graphs.wide())


@pytest.fixture(scope="session")
def hostile():
    return ageval.diff(*graphs.hostile())


@pytest.fixture
def report(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")

    def text_of(subject, format, **options):
        out = io.StringIO()
        write_report(subject, format, out, **options)
        return out.getvalue()

    return text_of


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    require(chromium and find_spec("playwright"), "Chromium or Playwright is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, report, tmp_path):
    """Open a subject's HTML report. A console error or a request fails the test."""
    faults, file = [], tmp_path / "report.html"

    def open_page(subject, fragment="", **options):
        file.write_text(report(subject, "html"), encoding="utf-8")
        page = browser.new_page(offline=True, **options)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(file.as_uri()) or faults.append(r.url))
        page.goto(file.as_uri() + fragment)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not faults
