"""Get a stored run ready to run again, and say what has changed around it since."""

import functools
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from rlharness_core.execution.command import find_interpreter
from rlharness_core.execution.watchdog import remove_folder, scratch_folder
from rlharness_core.records.errors import UsageError
from rlharness_core.records.manifest import Manifest, read_manifest
from rlharness_core.records.progress import note
from rlharness_core.records.results import RunResult
from rlharness_core.records.secrets import ask_for, revealed
from rlharness_core.running.inspection import Inspection
from rlharness_core.sources.checkouts import check_out
from rlharness_core.sources.code import Code
from rlharness_core.sources.git import find_commit, repository_root
from rlharness_core.sources.provenance import link_all_but, unrecorded_files
from rlharness_core.sources.versions import VersionStore
from rlharness_core.tracking import layout
from rlharness_core.tracking.rows import StoredRun
from rlharness_core.tracking.store import Store


def manifest_of(store: Store, run: StoredRun) -> Manifest:
    """What a trained run was made from."""
    if run.kind != layout.TRAINED:
        what = f"a {run.kind}" if run.is_record else "another program's run"
        raise UsageError(f"{run.run_id} is {what}; give a run that rlharness trained")
    manifest = read_manifest(store.file_reader(run))
    if manifest is None:
        raise UsageError(f"the files of {run.run_id} are missing from the store; run it again")
    return manifest


def choose_interpreter(manifest: Manifest, python: str | Path | None, *, local: bool) -> Manifest:
    """With the interpreter that the user asks for, or else the recorded one while it exists."""
    if python:
        return replace(manifest, python=find_interpreter(python) if local else str(python))
    if local and manifest.python and not Path(manifest.python).exists():
        note(f"note: {manifest.python} is gone, so another Python is used; choose it with --python")
        return replace(manifest, python=None)
    return manifest


def with_secrets(manifest: Manifest) -> Manifest:
    """With the credentials that were not stored. The user is asked for them."""
    return revealed(manifest, {name: _asked_once(name) for name in manifest.secrets})


_asked_once = functools.cache(ask_for)


def recorded_code(
    project: Path, manifest: Manifest, tree: Path, *, outputs: Collection[str] | None = None
) -> Code | None:
    """The recorded commit with its diff, in the folder `tree`, with links to the project's data.

    None where the working tree is that, or all there is. A `tree` that exists is used as it is.

    Args:
        outputs: What the run wrote into the project. If this is given, the code is always a
            checkout, and one that lacks these, so that the run can start from nothing again.
    """
    state, repository = manifest.code, repository_root(project)
    roots = tuple(dict.fromkeys([*manifest.import_folders, *_roots_of_sources(manifest)]))
    code = Code(tree, roots, manifest.folder, origin=project, name="the recorded code")
    if not (state.commit or state.diff):
        return None if outputs is None else _copy_without_git(code, project, manifest, outputs)
    if repository is None or (state.commit and not find_commit(repository, state.commit)):
        if not manifest.command and not any(_roots_of_sources(manifest)):
            return None if outputs is None else _copy_without_git(code, project, manifest, outputs)
        raise UsageError(
            f"the run was made at commit {state.commit}, which is not here; "
            "go to its repository, or fetch that commit"
        )
    with scratch_folder("code-") as scratch:
        versions = VersionStore(repository, scratch)
        recorded = versions.of_patch(state.commit, state.diff)
        files = versions.entries(recorded)
        now = versions.of_working_tree(files.__contains__)
        differing = versions.changed_paths(recorded, now).difference(state.left_out)
        moved_on = not differing.isdisjoint(files)
        if not moved_on and outputs is None:
            return None
        if moved_on:
            what = f"commit {state.commit[:10]}" if state.commit else "the files"
            note(f"using the recorded code: {what}{' with its diff' if state.diff else ''}")
        if not tree.exists():
            remove_folder(draft := tree.with_name(f"{tree.name}.draft"))
            for missing in check_out(recorded, draft):
                note(f"note: {missing.message}")
            for name in files.keys() & state.left_out:  # A hidden file is used as it is now.
                (draft / name).unlink()
            draft.rename(tree)
    names = [*unrecorded_files(repository, ignored_only=outputs is not None), *state.left_out]
    lent = link_all_but(repository, names, tree, {*(outputs or ()), *differing})
    private = frozenset(state.left_out)
    return replace(
        code, content_id=recorded.tree_id, differing=differing, lent=lent, private=private
    )


def _copy_without_git(
    code: Code, project: Path, manifest: Manifest, outputs: Collection[str]
) -> Code:
    """Outside of git: the project's code as it is now, and links to everything else."""
    code.tree.mkdir()
    for name, _ in manifest.sources.values():
        if not Path(name).is_absolute() and (project / name).is_file():
            (code.tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(project / name, code.tree / name)
    names = [entry.name for entry in project.iterdir() if entry.name != ".git"]
    return replace(code, lent=link_all_but(project, names, code.tree, outputs))


def _roots_of_sources(manifest: Manifest) -> Iterator[str]:
    """The folders inside the project that the run's modules were in fact imported from."""
    for module, (name, _) in () if manifest.command else manifest.sources.items():
        file = PurePosixPath(name)
        depth = module.count(".") + (file.stem == "__init__")
        if not file.is_absolute() and depth < len(file.parents):
            yield file.parents[depth].as_posix()


def differences(recorded: Manifest, now: Manifest) -> list[str]:
    """What is not as it was recorded, among source files, settings, platform and packages."""
    files = [
        f"{now.sources[module][0]} has changed"
        for module, (_, digest) in recorded.sources.items()
        if module in now.sources and now.sources[module][1] != digest
    ]
    # What torch says of the machine is known only where torch had been loaded.
    known = recorded.platform.keys() & now.platform.keys()
    return [
        *files,
        # A setting that the trainer has gained since is at its default.
        *_changes(recorded.config, {k: v for k, v in now.config.items() if k in recorded.config}),
        *_changes(*({key: each.platform[key] for key in known} for each in (recorded, now))),
        *(_changes(recorded.packages, now.packages) if recorded.packages and now.packages else ()),
    ]


def as_run_again(manifest: Manifest, inspection: Inspection, result: RunResult) -> Manifest:
    """The manifest with what a run that was made from it again has in fact used."""
    provenance = result.history.provenance
    return replace(
        manifest,
        config=inspection.resolved.settings,
        sources=inspection.sources or result.source_digests,
        platform=provenance.platform,
        packages=inspection.packages or provenance.packages,
    )


def _changes(before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[str]:
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) != after.get(key):
            yield f"{key} was {before.get(key, 'absent')}, is {after.get(key, 'absent')}"
