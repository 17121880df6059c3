"""Checks as tests: the `rlharness_check` fixture, and `pytest --rlharness` for the named checks.

pytest loads this in every session wherever rlharness is installed, so whatever a check needs is
imported only when one runs.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import rlharness

if TYPE_CHECKING:
    from rlharness_core.checking.audit.result import AuditResult
    from rlharness_core.checking.model.result import CheckResult

_PROPERTY = "rlharness"
_TOGETHER: pytest.StashKey[tuple[CheckResult, ...]] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("rlharness", "checks of what a change does to training")
    group.addoption(
        "--rlharness",
        action="store_true",
        help="also run each check under [tool.rlharness.checks] as a test",
    )
    group.addoption("--rlharness-base", metavar="REV", help="the revision to compare with (HEAD)")
    group.addoption("--rlharness-head", metavar="REV", help="the one to judge (the working tree)")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "rlharness: a named check, or a test with a check or an audit"
    )


@pytest.fixture
def rlharness_check(request: pytest.FixtureRequest) -> Callable[..., CheckResult]:
    """`rlharness.check` from pytest's root folder. It fails the test unless the check passes."""

    def check(experiment: str | Path | None = None, **options: Any) -> CheckResult:
        __tracebackhide__ = True
        return _run(request.node, experiment, options)

    return check


@pytest.fixture
def rlharness_audit(request: pytest.FixtureRequest) -> Callable[..., AuditResult]:
    """`rlharness.audit` from pytest's root folder. It fails the test unless that is `sound`."""

    def audit(experiment: str | Path | None = None, **options: Any) -> AuditResult:
        from rlharness_core.checking.audit.text import audit_text

        __tracebackhide__ = True
        try:
            given: dict[str, Any] = {"folder": request.config.rootpath, **options}
            result = rlharness.audit(experiment, **given)
        except rlharness.UsageError as error:
            raise pytest.fail.Exception(f"rlharness: {error}", pytrace=False) from None
        _conclude(request.node, audit_text(result), result.passed)
        return result

    return audit


def _run(item: pytest.Item, experiment: str | Path | None, options: dict[str, Any]) -> CheckResult:
    from rlharness_core.checking.explain.text import check_text

    revisions = {side: item.config.getoption(f"rlharness_{side}") for side in ("base", "head")}
    given: dict[str, Any] = {"folder": item.config.rootpath, **revisions, **options}
    try:
        result = rlharness.check(experiment, **given)
        if isinstance(item, _NamedCheck) and _lacks_only_coverage(result):
            result = _among_all(item, given)
    except rlharness.UsageError as error:
        raise pytest.fail.Exception(f"rlharness: {error}", pytrace=False) from None
    has_no_change = result.verdict == "error" and "no_change" in (w.code for w in result.warnings)
    if has_no_change and not os.environ.get("CI"):  # There, a forgotten base must not go unseen.
        pytest.skip("rlharness: nothing has changed since HEAD; name a base with --rlharness-base")
    _conclude(item, check_text(result), result.passed)
    return result


def _conclude(item: pytest.Item, text: str, has_passed: bool) -> None:
    # Unlike a list of our own, a property reaches the summary from xdist's workers too.
    item.user_properties.append((_PROPERTY, text))
    if not has_passed:
        pytest.fail(text, pytrace=False)


def _lacks_only_coverage(result: CheckResult) -> bool:
    is_vacuous = result.verdict == "inconclusive" and result.idle_change
    is_strict = result.verdict in ("identical", "rounding") and result.unexercised
    return not result.passed and bool(is_vacuous or is_strict)


def _among_all(item: pytest.Item, options: dict[str, Any]) -> CheckResult:
    """What another named check runs counts for this one too."""
    from rlharness_core.records.verdicts import gravity

    if _TOGETHER not in item.config.stash:
        item.config.stash[_TOGETHER] = rlharness.check_all(**options)
    own = (
        each for each in item.config.stash[_TOGETHER] if f"{each.name} ".startswith(f"{item.name} ")
    )
    return max(own, key=lambda each: gravity(each.verdict, each.passed))


class _NamedCheck(pytest.Item):
    def runtest(self) -> None:
        _run(self, self.name, {})

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"check {self.name}"


class _NamedChecks(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from rlharness_core.checking.model.options import named_checks

        try:
            names = list(named_checks(self.config.rootpath.resolve()))
        except rlharness.UsageError as error:
            raise self.CollectError(f"rlharness: {error}") from None
        if not names:
            raise self.CollectError(
                "--rlharness found no check; add [tool.rlharness.checks.NAME] to pyproject.toml"
            )
        for name in names:
            yield _NamedCheck.from_parent(self, name=name)


# Before `-k` and `-m` choose among the items.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if session.config.getoption("rlharness"):
        path = session.config.rootpath / "pyproject.toml"
        items.extend(session.genitems(_NamedChecks.from_parent(session, path=path)))
    for item in items:
        fixtures = {"rlharness_check", "rlharness_audit"} & {*getattr(item, "fixturenames", ())}
        if isinstance(item, _NamedCheck) or fixtures:
            item.add_marker("rlharness")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Show the checks that passed: their warnings and the lines that never ran still matter."""
    texts = [
        f"{report.nodeid}: {text}"
        for report in terminalreporter.stats.get("passed", [])
        for name, text in getattr(report, "user_properties", ())
        if name == _PROPERTY
    ]
    if texts:
        terminalreporter.section("rlharness")
        terminalreporter.write_line("\n".join(texts))
