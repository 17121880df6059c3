"""Put a page on disk, in the format that the file's suffix names."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote
from uuid import uuid4

from rlharness_core.records.errors import UsageError
from rlharness_reports.formats.csv import render_csv
from rlharness_reports.formats.html import render_html
from rlharness_reports.formats.markdown import render_markdown
from rlharness_reports.page import Figure, Page, figures

_FORMATS = {".html": "html", ".htm": "html", ".md": "md", ".markdown": "md", ".csv": "csv"}
_STORED_FORMATS = ("html", "md", "csv")
_STORED_STEM = "report"


def format_of(path: Path) -> str:
    """`html`, `md` or `csv`. Call it early, to refuse a bad path before any work is done."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder; name a file, such as {path / 'report.html'}")
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(
            f"cannot tell a report's format from {path}; end it in .html, .md or .csv, or write"
            " PDF, SVG and LaTeX files with --paper FOLDER"
        )
    return _FORMATS[path.suffix.lower()]


def write_page(page: Page, path: Path) -> tuple[Path, ...]:
    """Write the page, and return the files: `path` first, then the images of a Markdown page."""
    chosen = format_of(path)
    if chosen != "md":
        text = render_html(page) if chosen == "html" else render_csv(page.numbers)
        return _write({path: text.encode()})
    names = _image_names(page)
    folder = _image_folder(path)
    links = {figure: quote(f"{folder.name}/{name}") for figure, name in names.items()}
    images = {folder / name: figure.png for figure, name in names.items()}
    return _write({path: render_markdown(page, links).encode(), **images})


def write_every_format(page: Page, folder: Path) -> dict[str, Path]:
    """Write `report.html`, `report.md` with its images, and `report.csv`, to be stored by name."""
    paths = (folder / f"{_STORED_STEM}.{suffix}" for suffix in _STORED_FORMATS)
    written = (file for path in paths for file in write_page(page, path))
    return {file.relative_to(folder).as_posix(): file for file in written}


def write_paper(
    page: Page, folder: Path, labels: Mapping[str, str] | None = None
) -> tuple[Path, ...]:
    """Write the page's main figures as PDF and SVG, and its tables as LaTeX and CSV."""
    from rlharness_reports.formats.latex import render_latex  # A check never needs its import.

    contents = {}
    for table in page.paper_tables:
        contents[folder / f"{table.name}.tex"] = render_latex(table, labels).encode()
        contents[folder / f"{table.name}.csv"] = render_csv(table.numbers).encode()
    for figure, name in _image_names(page).items():
        for suffix in ("pdf", "svg"):
            if figure.vector:
                contents[(folder / name).with_suffix(f".{suffix}")] = figure.vector(suffix)
    return _write(contents)


def copy_stored(files: Mapping[str, Path | bytes], path: Path) -> tuple[Path, ...]:
    """Give back one format of what `write_every_format` wrote, under a new name."""
    chosen = format_of(path)
    stored = {name: f if isinstance(f, bytes) else f.read_bytes() for name, f in files.items()}
    content = stored.get(f"{_STORED_STEM}.{chosen}")
    if content is None:
        others = [f".{kind}" for kind in _STORED_FORMATS if f"{_STORED_STEM}.{kind}" in stored]
        fix = f"use {' or '.join(others)}" if others else "run its command again"
        raise UsageError(f"no .{chosen} report was stored with that record; {fix}")
    if chosen != "md":
        return _write({path: content})
    old, new = _image_folder(Path(_STORED_STEM)).name, _image_folder(path)
    text = re.sub(rf"(?<=\]\(){old}(?=/[\w-]+\.png\))", quote(new.name), content.decode())
    images = {new / Path(name).name: png for name, png in stored.items() if name.startswith(old)}
    return _write({path: text.encode(), **images})


def file_stem(name: str) -> str:
    """A name of any kind, reduced to what every file system and link accepts."""
    return "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:60].strip("-") or "unnamed"


def dated_name(name: str) -> str:
    """Of a new HTML report, among those that a project keeps."""
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{file_stem(name)}-{uuid4().hex[:4]}.html"


def _image_folder(path: Path) -> Path:
    return path.with_name(f"{path.stem}_files")


def _image_names(page: Page) -> dict[Figure, str]:
    names: dict[Figure, str] = {}
    for position, figure in enumerate(figures(page.blocks), start=1):
        name = f"{file_stem(figure.name)}.png"
        names.setdefault(figure, name if name not in names.values() else f"{position}_{name}")
    return names


def _write(contents: Mapping[Path, bytes]) -> tuple[Path, ...]:
    """Each file appears whole or not at all, and a page only after its images."""
    for path, content in reversed(list(contents.items())):
        draft = path.with_name(f".{uuid4().hex}.part")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(content)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            raise UsageError(f"cannot write {path}: {reason}; choose another place") from error
    return tuple(contents)
