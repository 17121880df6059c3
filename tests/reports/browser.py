"""Open a report in a real browser, and hold it to what every report promises."""

import contextlib
import shutil

from tests.support import skip_or_fail

PHONE, DESKTOP = 360, 1280
SMALLEST_READABLE_PIXELS = 12

_SMALLEST_FONT = """() => Math.min(...[...document.body.querySelectorAll('*')]
    .filter(e => [...e.childNodes].some(n => n.nodeType == Node.TEXT_NODE && n.data.trim()))
    .map(e => parseFloat(getComputedStyle(e).fontSize)))"""
_IMAGES = """() => Promise.all([...document.images].map(async image => {
    await image.decode();
    return {alt: image.alt, shown: image.clientWidth, drawn: +image.getAttribute('width')};
}))"""


@contextlib.contextmanager
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        skip_or_fail("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def open_sound_page(browser, path, width=PHONE):
    """The page, unfolded, once it has proved silent, offline and readable at that width."""
    context = browser.new_context(
        viewport={"width": width, "height": 740}, is_mobile=width < DESKTOP, offline=True
    )
    page = context.new_page()
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")

    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(_SMALLEST_FONT) >= SMALLEST_READABLE_PIXELS
    for image in page.evaluate(_IMAGES):
        assert image["alt"]
        assert image["shown"] >= 0.7 * image["drawn"], "its labels are too small to read"
    return page
