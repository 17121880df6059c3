import functools

import pytest

from tests.reports.browser import chromium, open_sound_page


@pytest.fixture(scope="module")
def browser():
    """Not shared between modules: while Playwright runs, nothing else can start an event loop."""
    with chromium() as launched:
        yield launched


@pytest.fixture
def open_page(browser):
    """`open_page(path, width=PHONE)` checks a report and returns Playwright's page."""
    yield functools.partial(open_sound_page, browser)
    for context in browser.contexts:
        context.close()
