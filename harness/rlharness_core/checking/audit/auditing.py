"""A whole audit: check out the trainer, test each property, and give the verdict."""

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from rlharness_core.checking.audit.credit import Credit
from rlharness_core.checking.audit.properties import PROPERTIES, optimizer
from rlharness_core.checking.audit.result import Answer, AuditResult, CannotTellError, Property
from rlharness_core.checking.audit.subject import Subject
from rlharness_core.checking.check import load_requested_experiment
from rlharness_core.checking.gather.setup import set_up
from rlharness_core.checking.model.evidence import NoStepError, SideError
from rlharness_core.checking.model.options import command_line
from rlharness_core.checking.model.request import CheckRequest
from rlharness_core.execution.bootstrap import own_command
from rlharness_core.execution.warm_start import warm_up
from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.experiments.values import suggestion
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import note
from rlharness_core.records.secrets import masked
from rlharness_core.running.command_loading import command_name
from rlharness_core.sources.files import walk
from rlharness_core.sources.git import git, repository_root

MOST_FILES, MOST_BYTES = 20_000, 1 << 30
"""Of a folder outside of git, where nothing says which files are the project's."""


def run_audit(request: CheckRequest, allowed: Collection[str]) -> AuditResult:
    for name in (name for name in allowed if name not in PROPERTIES):
        raise UsageError(f"an audit has no property {name!r}; {suggestion(name, PROPERTIES)}")
    experiment = load_requested_experiment(request)
    if len(request.seeds or ()) > 1 or (experiment and len(experiment.envs) > 1):
        raise UsageError("an audit takes one seed and one environment; name just one of each")
    seed = (request.seeds or (experiment.seeds if experiment else (0,)))[0]
    name = experiment.name if experiment else command_name(request.command)
    command = command_line(replace(request, allow=tuple(allowed)), "audit")
    with scratch_folder() as workspace:
        warm_up(request.command or own_command(None, ""), None)
        if (repository := repository_root(request.folder)) is None:
            request = _in_a_repository(request, repository := workspace / "project")
        setup = set_up(request, experiment, repository, workspace, only_head=True)
        result = _judge(Subject(setup, seed), allowed, AuditResult(name, "error", "", command))
    return masked(result, setup.secrets)


def _in_a_repository(request: CheckRequest, copy: Path) -> CheckRequest:
    """Runs start from a checkout, so a folder outside of git gets a repository in a copy."""
    files, size = [], 0
    for path in walk(request.folder, hidden=False):
        files.append(path)
        size += path.lstat().st_size
        if len(files) > MOST_FILES or size > MOST_BYTES:
            raise UsageError(
                f"{request.folder} has over {MOST_FILES:,} files or 1 GiB to copy; "
                "audit from the trainer's own folder, or from its git repository"
            )
    copy.mkdir()
    for path in files:
        (target := copy / path.relative_to(request.folder)).parent.mkdir(
            parents=True, exist_ok=True
        )
        if path.is_symlink():
            target.symlink_to(os.path.normpath(path.parent / path.readlink()))
        else:
            shutil.copy2(path, target)
    git(copy, "init", "--quiet", "--template=")

    def reachable(word: str) -> str:
        is_left_behind = os.path.lexists(request.folder / word) and not os.path.lexists(copy / word)
        return os.path.normpath(request.folder / word) if is_left_behind else word

    return replace(request, folder=copy, command=tuple(map(reachable, request.command)))


def _judge(subject: Subject, allowed: Collection[str], result: AuditResult) -> AuditResult:
    note("running the trainer as it is")
    fault = None
    try:
        if not subject.plain.trained:
            fault = optimizer.never_trained(subject.plain)
            raise SideError("no parameter had a gradient at any optimizer step")
    except SideError as error:
        result = replace(result, summary=_said(error), advice=error.advice, output=error.output)
        fault = optimizer.diverged(_said(error)) if error.has_diverged else fault
        if fault is None or "optimizer" in allowed:
            return result
        answers = dict.fromkeys(PROPERTIES, Answer("not-tested", "the trainer does not train"))
        return _with_verdict(result, {**answers, "optimizer": fault})
    credit, answers = Credit(subject), {}
    for name, each in PROPERTIES.items():
        answer = Answer("not-tested", f"`--allow {name}` was given")
        if name not in allowed:
            note(f"testing {name}")
            try:
                answer = each.test(subject, credit)
            except CannotTellError as error:
                answer = Answer("not-tested", str(error))
            except SideError as error:
                answer = Answer("not-tested", _under_an_intervention(error))
        answers[name] = answer
    if not {"time-limit", "termination", "boundary"}.issubset(allowed):
        with contextlib.suppress(CannotTellError, SideError):
            result = replace(result, reach=credit.reach())
    return _with_verdict(result, answers)


def _said(error: SideError) -> str:
    return str(error).replace("the head", "the trainer")


def _under_an_intervention(error: SideError) -> str:
    said = f"under an intervention, {_said(error)}"
    if isinstance(error, NoStepError):
        return f"{said}; if it stops at some return, raise that above the script's, which is near 0"
    raised = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", error.output, re.MULTILINE)
    return ": ".join([said, *raised[-1:]])


def _with_verdict(result: AuditResult, answers: Mapping[str, Answer]) -> AuditResult:
    found = (Property(name, PROPERTIES[name].HOLDS_IF, *answers[name]) for name in answers)
    result = replace(result, properties=tuple(found))
    statuses = [each.status for each in result.properties]
    of_all = f"of {len(statuses)} properties"
    if faults := statuses.count("violated"):
        summary = f"{faults} {of_all} {'is' if faults == 1 else 'are'} violated"
        return replace(result, verdict="faulty", summary=summary)
    if not (held := statuses.count("holds")):
        return replace(result, verdict="inconclusive", summary="no property could be tested")
    summary = f"{held} {of_all} {'holds' if held == 1 else 'hold'}"
    untested = len(statuses) - held
    return replace(
        result, verdict="sound", summary=summary + f", {untested} not tested" * bool(untested)
    )
