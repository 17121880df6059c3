"""What it takes to run a seed again: the experiment, the code, the packages and the platform."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rlharness_core.records.format_version import check_stamp, stamp
from rlharness_core.records.histories import Provenance
from rlharness_core.records.secrets import Secrets, marks_in, masked
from rlharness_core.records.snapshot import Snapshot
from rlharness_core.records.text import unquoted

MANIFEST_VERSION = 4
MANIFEST_FILE, DIFF_FILE = "run.json", "uncommitted.diff"
_TYPED_BY_THE_USER = ("command", "config", "settings", "plan", "code")


@dataclass(frozen=True)
class CodeState:
    """Empty outside git. A repository without commits has only a diff."""

    commit: str | None = None
    diff: bytes = field(default=b"", repr=False)
    """From the commit to the working tree, untracked code included."""
    left_out: tuple[str, ...] = ()
    """The files that are not in the diff: hidden ones, and untracked ones that are not code."""


@dataclass(frozen=True)
class Manifest:
    """Shared by the seeds that were submitted together, and stored with each."""

    group: str
    config: Mapping[str, Any] = field(default_factory=dict)
    """The resolved settings."""
    code: CodeState = field(default_factory=CodeState)
    packages: Mapping[str, str] = field(default_factory=dict)
    platform: Mapping[str, str] = field(default_factory=dict)
    trainer: str | None = None
    """`module:Class`, or `command`. It is None for imported logs, and what follows is empty."""
    command: Sequence[str] = ()
    """The words of a command, with its placeholders."""
    seeds: Sequence[int] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What the config is rebuilt from."""
    options: Mapping[str, Any] = field(default_factory=dict)
    plan: Mapping[str, Any] = field(default_factory=dict)
    stackable: bool = False
    reproducible: bool = True
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each module of the project and the trainer, its file and a digest of that."""
    folder: str = "."
    """Where the command was started, relative to the project."""
    import_folders: Sequence[str] = ()
    """Relative to the project where they lie inside it."""
    python: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    submission: str = ""
    """Tells these runs from those of an equal submission."""
    reuse_key: str = ""
    """A digest of all that goes into these runs, apart from the seed and the files they read."""
    secrets: Sequence[str] = ()
    """The names of the secrets that are masked in it, and that running it again needs."""

    @property
    def env(self) -> str | None:
        return None if self.config.get("env") is None else str(self.config["env"])

    @property
    def label(self) -> str:
        return f"{self.group} in {self.env}" if self.env else self.group

    @property
    def total_env_steps(self) -> int | None:
        """The length of each run. Of a command that is not known beforehand."""
        return None if self.command else int(self.config["total_env_steps"])

    def config_of(self, snapshot: Snapshot | None) -> dict[str, Any]:
        """A run's settings. A command's come as text, and include those that it parsed."""
        if not self.command:
            return dict(self.config)
        settings = {**self.config, **(snapshot.settings if snapshot else {})}
        return {key: value if key == "env" else unquoted(value) for key, value in settings.items()}

    def without(self, secrets: Secrets) -> "Manifest":
        """As it may be stored and shown."""
        typed = {name: getattr(self, name) for name in _TYPED_BY_THE_USER}
        return dataclasses.replace(self, **masked(typed, secrets), secrets=marks_in(typed, secrets))

    def completed_by(self, snapshot: Snapshot) -> "Manifest":
        """With the packages and the source files that a command turned out to use."""
        if not (self.command and (snapshot.packages or snapshot.sources)):
            return self
        return dataclasses.replace(
            self, packages=snapshot.packages, platform=snapshot.platform, sources=snapshot.sources
        )

    def files(self) -> dict[str, bytes]:
        """This manifest as a run's artifacts."""
        table = {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}
        table["code"] = {"commit": self.code.commit, "left_out": self.code.left_out}
        text = json.dumps({**stamp("run", MANIFEST_VERSION), **table}, indent=1, default=str)
        diff = {DIFF_FILE: self.code.diff} if self.code.diff else {}
        return {**diff, MANIFEST_FILE: text.encode()}

    def provenance(self, platform: Mapping[str, str] | None = None) -> Provenance:
        diff = self.code.diff.decode(errors="replace")
        return Provenance(self.code.commit, diff, self.packages, platform or self.platform)


def read_manifest(read: Callable[[str], bytes | None]) -> Manifest | None:
    """The inverse of `Manifest.files`, given a function that reads a file or gives None."""
    data = read(MANIFEST_FILE)
    if data is None:
        return None
    table = json.loads(data)
    check_stamp(table, "run", MANIFEST_VERSION)
    if table["version"] < 4 and table.get("command"):
        table["options"]["reads_calls"] = False
    del table["format"], table["version"]
    if "keep_outputs" in table["options"]:  # Its name in version 2.
        table["options"]["reads_all_logs"] = table["options"].pop("keep_outputs")
    code = table.pop("code")
    state = CodeState(code["commit"], read(DIFF_FILE) or b"", tuple(code["left_out"]))
    return Manifest(**table, code=state)
