"""`rlharness.check_all`."""

from pathlib import Path
from typing import Any

from rlharness._api.check import check_together
from rlharness_core.checking.model.options import build_request, named_checks
from rlharness_core.checking.model.result import CheckResult
from rlharness_core.records.errors import UsageError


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
    requests = {}
    for name in names:
        try:
            requests[name] = build_request(name, options)
        except UsageError as error:
            raise UsageError(f"check {name!r}: {error}") from None
    return check_together(requests, report)
