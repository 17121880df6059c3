"""Check out the two revisions, and work out what each has to run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rlharness_core.checking.model.request import CheckRequest
from rlharness_core.execution.command import fill, find_interpreter, with_interpreter
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.records.errors import UsageError
from rlharness_core.sources.checkouts import Missing, check_out
from rlharness_core.sources.code import Code
from rlharness_core.sources.roots import source_roots
from rlharness_core.sources.versions import CodeVersion, VersionStore

WORKING_TREE = "working tree"


@dataclass(frozen=True)
class Side:
    """One revision, checked out and ready to run. It has an experiment or a command."""

    label: str
    """`base` or `head`."""
    revision: str
    version: CodeVersion
    tree: Path
    """The checkout. A plain copy of this folder is a checkout too."""
    source_roots: tuple[str, ...]
    """Folders to import from, relative to `tree`."""
    folder: str
    """Where the user stands, relative to `tree`: a command starts there."""
    python: str | None
    """The interpreter that the user asked for on this side."""
    experiment: Experiment | None = None
    """With this side's settings applied, at full length."""
    command: tuple[str, ...] = ()
    """With settings filled in. `{seed}` and `{out}` are left, and paths are relative."""
    then: tuple[str, ...] = ()
    """A second command that runs after it, with the same `{out}`."""
    lent: tuple[str, ...] = ()
    """The paths in the checkout that are links to files which git ignores."""
    missing: tuple[Missing, ...] = ()
    """The submodules and LFS files that the checkout lacks. Both sides lack the same ones."""
    differing: frozenset[str] = frozenset()
    """The files in which the two sides and the working tree are not all alike."""

    @property
    def code(self) -> Code:
        return Code(
            self.tree,
            self.source_roots,
            self.folder,
            origin=self.version.store.repository,
            name=self.revision,
            content_id=self.tree_id,
            differing=self.differing,
            lent=self.lent,
            private=self.version.untracked_data,
        )

    @property
    def commit(self) -> str | None:
        """None for the working tree."""
        return None if self.revision == WORKING_TREE else self.version.commit

    @property
    def tree_id(self) -> str:
        """A digest of all of its files, committed or not."""
        return self.version.tree_id


def prepare_sides(
    request: CheckRequest,
    experiment: Experiment | None,
    repository: Path,
    workspace: Path,
    only_head: bool = False,
) -> tuple[Side, Side]:
    """With `only_head`, one checkout is both sides."""
    here = request.folder
    lent = [_inside(repository, here / path, "--with-ignored") for path in request.with_ignored]
    asked_roots = [
        _inside(repository, here / root, "--source-root") for root in request.source_roots
    ]
    options = {
        "base": (request.base or "HEAD", request.base_python, request.base_settings),
        "head": (request.head, request.head_python, request.head_settings),
    }
    if only_head:
        del options["base"]
    versions = VersionStore(repository, workspace / "objects")
    sides = []
    for label, (revision, python, settings) in options.items():
        tree = workspace / label
        name = WORKING_TREE if revision is None else revision
        version = versions.of_working_tree() if revision is None else versions.of_commit(name)
        missing = check_out(version, tree)
        _lend(repository, tree, lent)
        folder = here.relative_to(repository).as_posix()
        roots = [*asked_roots, *_own_roots(tree, folder)]
        interpreter = find_interpreter(python) if python else None
        side = Side(
            label, name, version, tree, (), folder, interpreter, lent=tuple(lent), missing=missing
        )
        if experiment is not None:
            side = replace(side, experiment=experiment.with_settings(settings))
            # As in `run`, a trainer may lie beside the experiment's file or in the current folder.
            for place in filter(None, (here, experiment.folder)):
                inside = place.is_relative_to(repository)
                roots.append((place.relative_to(repository) if inside else place).as_posix())
        sides.append(replace(side, source_roots=tuple(dict.fromkeys(roots))))
    _report_missing(sides[0], sides[-1])
    base, head = sides[0].version, sides[-1].version
    working = head if request.head is None else versions.of_working_tree(lambda _: False)
    differing = versions.changed_paths(base, head) | versions.changed_paths(head, working)
    sides = [replace(side, differing=differing) for side in sides]
    for root in asked_roots:
        if not any((side.tree / root).is_dir() for side in sides):
            raise UsageError(f"--source-root {root} is a folder of neither revision")
    if experiment is None:
        head_commands = (request.command, request.then)
        base_commands = (request.base_command, ()) if request.base_command else head_commands
        _refuse_unused_settings(request, sum(base_commands, ()), sum(head_commands, ()))
        trees = [side.tree for side in sides]
        for at, side in enumerate(sides):
            ready = []
            for command in base_commands if side.label == "base" else head_commands:
                filled = fill(command, {**request.settings, **options[side.label][2]})
                words = [_relocated(word, repository, here, trees) for word in filled]
                ready.append(tuple(words and with_interpreter(words, side.python)))
            sides[at] = replace(side, command=ready[0], then=ready[1])
    return sides[0], sides[-1]


def _report_missing(base: Side, head: Side) -> None:
    """What is missing is an error if the change touches it, since it cannot be compared."""
    for side, other in ((base, head), (head, base)):
        shared = {(missing.path, missing.content_id) for missing in other.missing}
        for missing in side.missing:
            if (missing.path, missing.content_id) not in shared:
                raise UsageError(f"in the {side.label}, {missing.message}")


def _inside(repository: Path, path: Path, flag: str) -> str:
    absolute = Path(os.path.normpath(path))
    if not absolute.is_relative_to(repository):
        raise UsageError(f"{flag} {path} is outside of the repository; give a path inside it")
    return absolute.relative_to(repository).as_posix()


def _lend(repository: Path, tree: Path, paths: Sequence[str]) -> None:
    for path in paths:
        if not (repository / path).exists():
            raise UsageError(f"--with-ignored {path} does not exist")
        if (tree / path).exists():
            raise UsageError(f"git tracks {path}; give --with-ignored only the ignored parts of it")
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).symlink_to(repository / path)


def _own_roots(tree: Path, folder: str) -> list[str]:
    """The roots of every project from the current folder up: a repository may hold several."""
    projects = [place for place in (Path(folder), *Path(folder).parents) if place.parts]
    projects = [place for place in projects if (tree / place / "pyproject.toml").exists()]
    return [(p / root).as_posix() for p in (*projects, Path()) for root in source_roots(tree / p)]


def _refuse_unused_settings(
    request: CheckRequest, base: Sequence[str], head: Sequence[str]
) -> None:
    uses = (
        (request.settings, (*base, *head)),
        (request.base_settings, base),
        (request.head_settings, head),
    )
    for settings, words in uses:
        for key in settings:
            if not any(f"{{{key}}}" in word for word in words):
                raise UsageError(f"the command does not use {key}; write {{{key}}} where it goes")
    for key in request.base_settings.keys() ^ request.head_settings.keys():
        other = head if key in request.base_settings else base
        if key not in request.settings and any(f"{{{key}}}" in word for word in other):
            raise UsageError(f"{{{key}}} has a value on one side only; add --set {key}=VALUE")


def _relocated(word: str, repository: Path, here: Path, trees: Sequence[Path]) -> str:
    """Paths to checked-out files become relative, and paths that leave the checkout absolute."""
    prefix, equals, text = word.rpartition("=") if word.startswith("-") else ("", "", word)
    try:
        path = Path(os.path.normpath(here / text))
        if "/" not in text or not path.exists():
            return word
        path = path.parent.resolve() / path.name
    except (OSError, ValueError):  # Not a path, but the text of a program, say.
        return word
    if not path.is_relative_to(repository):
        return f"{prefix}{equals}{path}" if text.startswith("..") else word
    if any((tree / path.relative_to(repository)).exists() for tree in trees):
        relative = f"./{os.path.relpath(path, here)}"
        return f"{prefix}{equals}{relative}" if Path(text).is_absolute() else word
    # An ignored program, such as .venv/bin/python. Other ignored files must be lent.
    return str(path) if path.is_file() and os.access(path, os.X_OK) and not equals else word
