"""Get a stored run ready to run again, and say what has changed around it since."""

from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from rlharness_core.launching.watchdog import scratch_folder
from rlharness_core.records.errors import UsageError
from rlharness_core.records.manifest import Manifest, read_manifest
from rlharness_core.records.progress import note
from rlharness_core.running.inspection import Inspection
from rlharness_core.sources.bundle import CodeBundle
from rlharness_core.sources.checkouts import check_out
from rlharness_core.sources.git import find_commit, repository_root
from rlharness_core.sources.provenance import link_unrecorded
from rlharness_core.sources.versions import VersionStore
from rlharness_core.tracking import layout
from rlharness_core.tracking.store import Store, StoredRun


def manifest_of(store: Store, run: StoredRun) -> Manifest:
    """What a trained run was made from."""
    if run.kind != layout.TRAINED:
        what = f"a {run.kind}" if run.is_record else "another program's run"
        raise UsageError(f"{run.run_id} is {what}; give a run that rlharness trained")
    manifest = read_manifest(store.file_reader(run))
    if manifest is None:
        raise UsageError(f"the files of {run.run_id} are missing from the store; run it again")
    return manifest


def recorded_code(project: Path, manifest: Manifest) -> CodeBundle | None:
    """The recorded commit with its diff. None where the working tree is that, or all there is."""
    state, repository = manifest.code, repository_root(project)
    if not (state.commit or state.diff):
        return None
    if repository is None or (state.commit and not find_commit(repository, state.commit)):
        if not any(_roots_of_sources(manifest)):
            return None
        raise UsageError(
            f"the run was made at commit {state.commit}, which is not here; "
            "go to its repository, or fetch that commit"
        )
    with scratch_folder("code-") as scratch:
        versions, tree = VersionStore(repository, scratch / "objects"), scratch / "tree"
        recorded = versions.of_patch(state.commit, state.diff)
        now = versions.of_working_tree(lambda _, names: set(names).difference(state.left_out))
        if not any(change.base_path for change in versions.changed_files(recorded, now)):
            return None
        for missing in check_out(recorded, tree):
            note(f"note: {missing.message}")
        what = f"commit {state.commit[:10]}" if state.commit else "the files"
        note(f"using the recorded code: {what}{' with its diff' if state.diff else ''}")
        link_unrecorded(repository, state, tree)
        roots = dict.fromkeys([*manifest.import_folders, *_roots_of_sources(manifest)])
        return CodeBundle.of(tree, list(roots), manifest.folder)


def _roots_of_sources(manifest: Manifest) -> Iterator[str]:
    """The folders inside the project that the run's modules were in fact imported from."""
    for module, (name, _) in manifest.sources.items():
        file = PurePosixPath(name)
        depth = module.count(".") + (file.stem == "__init__")
        if not file.is_absolute() and depth < len(file.parents):
            yield file.parents[depth].as_posix()


def differences(manifest: Manifest, platform: Mapping[str, str], now: Inspection) -> list[str]:
    """What is not as it was recorded, among source files, settings, platform and packages."""
    files = [
        f"{now.sources[module].file} has changed"
        for module, (_, digest) in manifest.sources.items()
        if module in now.sources and now.sources[module].digest != digest
    ]
    # What torch says of the machine is known only where torch had been loaded.
    same_facts = {key: platform[key] for key in platform.keys() & now.platform.keys()}
    return [
        *files,
        *_changes(manifest.config, now.resolved.settings),
        *_changes(same_facts, {key: now.platform[key] for key in same_facts}),
        *_changes(manifest.packages, now.packages),
    ]


def _changes(before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[str]:
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) != after.get(key):
            yield f"{key} was {before.get(key, 'absent')}, is {after.get(key, 'absent')}"
