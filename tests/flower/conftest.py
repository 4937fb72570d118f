import pytest
from playwright.sync_api import expect

from tests.flower.support import chromium, find_chromium

PATIENCE_MS = 45_000


@pytest.fixture(scope="module")
def browser():
    # Not for the session: Playwright keeps an event loop running, which would break other tests.
    if find_chromium() is None:
        pytest.skip("These tests need chromium on PATH.")
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if a script does, or if anything is asked of another site."""
    contexts, faults = [], []

    def visit(flower, path="/allot", **options):
        contexts.append(browser.new_context(reduced_motion="reduce", **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("request", lambda x: x.url.startswith(f"{flower.url}/") or faults.append(x.url))
        page.on("console", lambda x: "Content Security Policy" in x.text and faults.append(x.text))
        page.goto(flower.url + path)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def gate(tmp_path):
    """The path that the studio's tasks wait for. It exists once the test has ended."""
    yield str(tmp_path / "gate")
    (tmp_path / "gate").touch()
