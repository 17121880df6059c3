"""Each kind of report in Chromium. `open_page` holds it to silence, no network and its width."""

import pytest

from rlharness_core.checking.model.result import Divergence, FileLines, Observed, Replay, SideInfo
from rlharness_core.records.histories import RunGroup
from rlharness_core.stats.judging import compare_groups
from rlharness_reports.check_report import check_page
from rlharness_reports.comparison_report import comparison_page
from rlharness_reports.group_report import group_page
from rlharness_reports.writing import write_page
from tests.reports.browser import DESKTOP, PHONE
from tests.reports.samples import check_result, learning_group, provenance

MARKUP = "<img src=x onerror=alert(1)>\"'</title><script>alert(2)</script>{{7*7}}"
UNBROKEN = "a_name_with_no_place_to_break" * 4


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    base = learning_group(UNBROKEN, 480, config={MARKUP: UNBROKEN}, provenance=provenance())
    head = learning_group(MARKUP, 200, config={MARKUP: MARKUP}, provenance=provenance(diff=MARKUP))
    check = check_result(
        name=MARKUP,
        verdict="changed",
        passed=False,
        base=SideInfo(MARKUP, settings={MARKUP: UNBROKEN}),
        first_divergence=Divergence("gradient", 1, MARKUP, parameter=UNBROKEN),
        replay=Replay(1e-4, 0.5, {"gradient": ((1, 0.5),)}),
        unexercised=(FileLines(UNBROKEN, (1,)),),
        observed=Observed(1, 1),
        diff=f"+{MARKUP}\n-{UNBROKEN}",
        output=UNBROKEN,
    )
    pages = {
        "check": check_page(check),
        "comparison": comparison_page(compare_groups(base, [head]), command=UNBROKEN),
        "group": group_page(head),
    }
    folder = tmp_path_factory.mktemp("reports")
    return {kind: write_page(page, folder / f"{kind}.html")[0] for kind, page in pages.items()}


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
@pytest.mark.parametrize(
    ("kind", "opening", "images"),
    [("check", "CHANGED", 1), ("comparison", "REGRESSED", 5), ("group", MARKUP, 2)],
)
def test_the_verdict_comes_first_and_names_stay_text(
    reports, open_page, kind, opening, images, width
):
    page = open_page(reports[kind], width)
    assert page.inner_text("body").startswith(opening)
    assert MARKUP in page.inner_text("body")
    assert MARKUP in page.title()
    assert (page.locator("img").count(), page.locator("script").count()) == (images, 0)
    hidden = "tables => tables.filter(table => table.scrollWidth > table.clientWidth).length"
    assert page.eval_on_selector_all(".table", hidden) == 0


def test_the_numbers_download_from_the_page(reports, open_page):
    page = open_page(reports["comparison"], DESKTOP)
    with page.expect_download() as download:
        page.click("text=the numbers as CSV")
    lines = download.value.path().read_text().splitlines()
    assert lines[0].startswith("quantity,group,env,")
    assert lines[1].endswith(",regressed")


def test_the_browser_checks_can_fail(open_page, tmp_path):
    path = tmp_path / "bad.html"
    start = '<meta name="viewport" content="width=device-width"><p>text</p>'
    for fault in (
        "<script>console.error('x')</script>",
        '<link rel="stylesheet" href="other.css">',
        '<p style="width: 900px">wide</p>',
        '<p style="font-size: 8px">small</p>',
    ):
        path.write_text(start + fault)
        with pytest.raises(AssertionError):
            open_page(path)
    path.write_text(start)
    open_page(path)


def test_a_hundred_runs_of_ten_thousand_points_make_a_small_page(open_page, tmp_path):
    base, head = (learning_group(f"{top}", top, seeds=50, points=10_000) for top in (480, 470))
    everything = RunGroup("all", base.runs + head.runs)
    for page in (comparison_page(compare_groups(base, [head])), group_page(everything)):
        (path,) = write_page(page, tmp_path / "large.html")
        assert path.stat().st_size < 1_000_000
        assert open_page(path).locator("img").count() >= 2
