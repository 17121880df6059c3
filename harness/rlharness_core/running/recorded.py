"""Get a stored run ready to run again, and say what has changed around it since."""

import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from rlharness_core.launching.command import find_interpreter
from rlharness_core.launching.watchdog import scratch_folder
from rlharness_core.records.errors import UsageError
from rlharness_core.records.manifest import Manifest, read_manifest
from rlharness_core.records.progress import note
from rlharness_core.records.results import RunResult
from rlharness_core.running.inspection import Inspection
from rlharness_core.sources.bundle import CodeBundle
from rlharness_core.sources.checkouts import check_out
from rlharness_core.sources.git import find_commit, repository_root
from rlharness_core.sources.provenance import link_all_but, link_unrecorded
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


def recorded_code(
    project: Path, manifest: Manifest, *, local: bool = True, outputs: Collection[str] | None = None
) -> CodeBundle | None:
    """The recorded commit with its diff. None where the working tree is that, or all there is.

    Args:
        outputs: The files that the run wrote into the project. If they are given, the code is
            always a copy, in which the run can write them again without touching the user's.
    """
    state, repository = manifest.code, repository_root(project)
    if not (state.commit or state.diff):
        return None if outputs is None else _copy_without_git(project, manifest, outputs)
    if repository is None or (state.commit and not find_commit(repository, state.commit)):
        if not manifest.command and not any(_roots_of_sources(manifest)):
            return None
        raise UsageError(
            f"the run was made at commit {state.commit}, which is not here; "
            "go to its repository, or fetch that commit"
        )
    with scratch_folder("code-") as scratch:
        versions, tree = VersionStore(repository, scratch / "objects"), scratch / "tree"
        recorded = versions.of_patch(state.commit, state.diff)
        now = versions.of_working_tree(lambda _, names: set(names).difference(state.left_out))
        moved_on = any(change.base_path for change in versions.changed_files(recorded, now))
        if not moved_on and outputs is None:
            return None
        for missing in check_out(recorded, tree):
            note(f"note: {missing.message}")
        what = f"commit {state.commit[:10]}" if state.commit else "the files"
        if moved_on:
            note(f"using the recorded code: {what}{' with its diff' if state.diff else ''}")
        link_unrecorded(repository, state, tree, outputs or ())
        roots = dict.fromkeys([*manifest.import_folders, *_roots_of_sources(manifest)])
        return CodeBundle.of(tree, list(roots), manifest.folder, for_other_machines=not local)


def _copy_without_git(project: Path, manifest: Manifest, outputs: Collection[str]) -> CodeBundle:
    """Outside of git: the project's code as it is now, and links to everything else."""
    with scratch_folder("code-") as tree:
        for name in manifest.sources:
            if (project / name).is_file():
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(project / name, tree / name)
        names = [entry.name for entry in project.iterdir()]
        link_all_but(project, names, tree, {*outputs, *manifest.sources})
        return CodeBundle.of(tree, manifest.import_folders, manifest.folder)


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
        *_changes(recorded.config, now.config),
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
