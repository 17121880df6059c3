"""`rlharness.check_all`."""

from pathlib import Path
from typing import Any

from rlharness._api.check import check
from rlharness_core.checking.model.options import build_request, named_checks
from rlharness_core.checking.model.result import CheckResult
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import note
from rlharness_reports.writing import file_stem


def check_all(*, report: str | Path | None = None, **options: Any) -> tuple[CheckResult, ...]:
    """Run every check under `[tool.rlharness.checks]`, with `options` on top of each.

    With several, each report goes beside `report`, with the check's name added to its own.
    """
    names = list(named_checks(Path(options.get("folder") or "").resolve()))
    if not names:
        raise UsageError(
            "nothing to check; give an experiment, a command after `--`, "
            "or name checks under [tool.rlharness.checks] in pyproject.toml"
        )
    for name in names:
        try:
            build_request(name, options)
        except UsageError as error:
            raise UsageError(f"check {name!r}: {error}") from None
    results = []
    for name in names:
        note(f"check {name}")
        path = report
        if report is not None and len(names) > 1:
            path = Path(report).with_stem(f"{Path(report).stem}-{file_stem(name)}")
        results.append(check(name, report=path, **options))
    return tuple(results)
