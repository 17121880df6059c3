"""Make sure that a side ran its own revision's code, and not today's or an installed copy."""

import sys
from pathlib import Path

from rlharness_core.checking.lines.changes import Changes
from rlharness_core.checking.sides import Side
from rlharness_core.checking.trace import Trace


def exported(paths: set[str]) -> set[str]:
    return {path for path in paths if not path.startswith("/")}


def find_leak(
    trace: Trace, side: Side, repository: Path, changes: Changes, shared: list[Path]
) -> tuple[str, str] | None:
    """What leaked into a side, and the fix. `shared` are the paths that both sides are lent."""
    inside = f"{repository}/"
    for path in sorted(trace.ran | trace.read):
        name = path.removeprefix(inside)
        if name == path or f"{path}/".startswith(tuple(f"{lent}/" for lent in shared)):
            continue
        if path in trace.ran and ((side.tree / name).exists() or name in changes.paths):
            return (
                f"ran {name} from the working tree, not from {side.revision}",
                _root_advice(name, repository)
                + " A path to the repository that is written into the code must become relative.",
            )
        if name in changes.paths:
            return (
                f"read {name} from the working tree, not from {side.revision}",
                "Give that file by a path relative to the repository.",
            )
    not_run = sorted(changes.paths - trace.ran)
    modules = _outside_modules(trace, {name.rpartition("/")[2] for name in not_run})
    for name in not_run:
        if name.endswith(".py") and (module := _module_path(name, repository, side)) in modules:
            return (
                f"ran the installed {modules[module]} in place of {name}",
                _root_advice(name, side.tree),
            )
    return None


def _outside_modules(trace: Trace, file_names: set[str]) -> dict[str, str]:
    """The files of these names that ran from outside, by their path below their import root."""
    roots = sorted((f"{Path(entry).resolve()}/" for entry in trace.import_path), key=len)
    modules = {}
    for path in trace.ran - exported(trace.ran):
        if path.rpartition("/")[2] not in file_names:
            continue
        holders = [root for root in roots if path.startswith(root)]
        # Another checkout can be reached through an editable install, with no root on the path.
        name = path.removeprefix(holders[-1]) if holders else _below_root(Path(path))
        if Path(name).parts[0].removesuffix(".py") not in sys.stdlib_module_names:
            modules[name] = path
    return modules


def _below_root(path: Path) -> str:
    root = path.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    return path.relative_to(root).as_posix()


def _module_path(name: str, repository: Path, side: Side) -> str:
    """A file's path from the folder that holds its outermost package."""
    tree = side.tree if (side.tree / name).exists() else repository
    parents = [p for p in Path(name).parents if (tree / p / "__init__.py").exists() and p.parts]
    return Path(name).relative_to((parents[-1] if parents else Path(name)).parent).as_posix()


def _root_advice(name: str, tree: Path) -> str:
    root = name.removesuffix(_below_root(tree / name)).rstrip("/") or "."
    return f"Name the folder that it is imported from: `--source-root {root}`."
