import io
import re
from urllib.parse import unquote

import matplotlib
import pytest
from PIL import Image

from rlharness_core.records.errors import UsageError
from rlharness_reports import plots
from rlharness_reports.page import Details, Page, Table, Verdict
from rlharness_reports.writing import copy_stored, write_every_format, write_page


def line(name, slope):
    return plots.figure(name, f"slope [{slope}]", lambda axes: axes.plot([0, slope]))


@pytest.fixture(scope="module")
def page():
    blocks = [line("../Loss/é", 1), Details("more", [line("loss", -1)])]
    return Page("title", Verdict("WORD", "Why."), blocks, Table(["a"], [[1]]))


def linked_images(path):
    links = re.findall(r"^!\[.*\]\(([^ ()]+)\)$", path.read_text(), flags=re.MULTILINE)
    return [path.parent / unquote(link) for link in links]


def test_markdown_links_each_figure_to_its_own_file_beside_it(page, tmp_path):
    path = tmp_path / "new folder" / "my report (1).MD"
    written = write_page(page, path)
    images = linked_images(path)
    assert written == (path, *images)
    assert {image.parent for image in images} == {path.parent / "my report (1)_files"}
    assert [image.read_bytes() for image in images] == [
        page.blocks[0].png,
        page.blocks[1].blocks[0].png,
    ]


@pytest.mark.parametrize("suffix", [".html", ".md", ".csv"])
def test_a_stored_report_comes_back_as_if_written_under_its_new_name(page, tmp_path, suffix):
    stored = write_every_format(page, tmp_path / "stored")
    copied = copy_stored(stored, tmp_path / "copied" / f"pull request{suffix}")
    direct = write_page(page, tmp_path / "direct" / f"pull request{suffix}")
    assert [(f.name, f.read_bytes()) for f in copied] == [(f.name, f.read_bytes()) for f in direct]


def test_a_format_that_was_not_stored_names_those_that_were(page, tmp_path):
    (html,) = write_page(page, tmp_path / "report.html")
    with pytest.raises(UsageError, match=r"no \.md report .* use \.html"):
        copy_stored({"report.html": html}, tmp_path / "a.md")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.pdf", "end it in .html, .md or .csv"),
        (".", "is a folder"),
        ("file/a.md", "cannot write"),
    ],
)
def test_a_bad_path_is_refused_and_leaves_nothing(page, tmp_path, name, message):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(UsageError, match=message):
        write_page(page, tmp_path / name)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "kept")]


def test_the_users_matplotlib_settings_neither_matter_nor_change():
    expected = line("a", 1)
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "black", "font.size": 30}):
        assert line("a", 1) == expected
        assert matplotlib.rcParams["font.size"] == 30
    assert Image.open(io.BytesIO(expected.png)).convert("RGB").getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.filterwarnings("error")
def test_any_name_can_stand_in_a_legend():
    names = ["_hidden", r"$\frac{$", "实验", "x" * 500]

    def draw(axes):
        plots.legend(axes, [(axes.plot([0, 1])[0], name) for name in names])
        shown = [text.get_text().strip() for text in axes.figure.legends[0].get_texts()]
        assert shown == [*names[:3], f"{'x' * 20}…{'x' * 20}"]

    assert plots.figure("a", "b", draw).png.startswith(b"\x89PNG")


def test_a_name_that_the_font_cannot_draw_becomes_its_place():
    def draw(_axes):
        assert [plots.group_label(name, 1) for name in ("λ-été", "实验")] == ["λ-été", "group 2"]

    plots.figure("a", "b", draw)


@pytest.mark.parametrize(
    ("limits", "labels"),
    [
        ((1e7, 1e7 + 2), ["10,000,000", "10,000,001", "10,000,002"]),
        ((-3e-7, 3e-7), ["-2e-7", "0", "2e-7"]),
        ((0, 2e10), ["0", "1e10", "2e10"]),
    ],
)
def test_each_tick_gives_its_whole_value(limits, labels):
    def draw(axes):
        axes.set_ylim(limits)
        plots.value_ticks(axes.yaxis, most=3)
        ticks = [t for t in axes.get_yticklabels() if limits[0] <= t.get_position()[1] <= limits[1]]
        assert [tick.get_text() for tick in ticks] == labels

    plots.figure("a", "b", draw)
