"""Did a run use the code that it stands for, and not today's, an edited or an installed copy?"""

import filecmp
import functools
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rlharness_core.execution.failures import Problem
from rlharness_core.execution.inputs import Inputs
from rlharness_core.sources.code import Code
from rlharness_core.sources.files import belongs_to, code_files
from rlharness_core.sources.git import repository_root


def wrong_code(code: Code, tree: Path, inputs: Inputs, sees_own_version: bool) -> Problem | None:
    """`tree` is where the run had its code."""
    problems = [edited_code(code, inputs), _withheld(code, tree, inputs)]
    if code.origin:
        problems.append(_ran_the_working_tree(code, code.origin, inputs))
        problems += [] if sees_own_version else [_read_the_working_tree(code, code.origin, inputs)]
        problems.append(_installed_copy(code, code.origin, tree, inputs))
    return next((problem for found in problems for problem in found), None)


def edited_code(code: Code, inputs: Inputs) -> Iterator[Problem]:
    """The files that were edited after the code was recorded, and before the run used them."""
    if code.recorded_ns is None:
        return
    now_ns, tracked = time.time_ns(), functools.cache(lambda top: set(code_files(top)))
    for name in sorted(inputs.ran | inputs.read):
        stamp, path = inputs.stamps.get(name), name
        if isinstance(stamp, list) and code.recorded_ns < stamp[1] <= now_ns:
            file, ran = Path(name), name in inputs.ran
            if is_own := belongs_to(code.tree, file):
                path = str(file.relative_to(code.tree))
            top = repository_root(file.parent)
            is_code = str(file.relative_to(top)) in tracked(top) if top else is_own and ran
            if is_code and (is_own or ran):
                what = f"used {path}, which was edited after the code was recorded"
                yield Problem(what, "Go on with `rlharness resume`.")


def _withheld(code: Code, tree: Path, inputs: Inputs) -> Iterator[Problem]:
    for name in sorted(code.withheld):
        path = f"{tree}/{name}"
        if inputs.stamps.get(path, "unused") is None and path not in inputs.written:
            what = f"looked for {name}, which is untracked and so was not sent"
            yield Problem(what, "Have git track it or ignore it.")


def _ran_the_working_tree(code: Code, project: Path, inputs: Inputs) -> Iterator[Problem]:
    for path in sorted(path for path in inputs.ran if path.startswith(f"{project}/")):
        name = path.removeprefix(f"{project}/")
        own = code.tree / name
        if name in code.differing or (own.exists() and str(own.resolve()) != path):
            advice = " A path to the repository that is written into the code must become relative."
            what = f"ran {name} from the working tree, not from {code.name}"
            yield Problem(what, _root_advice(name, project) + advice)


def _read_the_working_tree(code: Code, project: Path, inputs: Inputs) -> Iterator[Problem]:
    listed = inputs.listed
    for name in sorted(code.differing):
        own, path = code.tree / name, f"{project}/{name}"
        if os.path.lexists(own) != os.path.lexists(path):
            is_wrong = path in inputs.stamps or not listed.isdisjoint(
                map(str, Path(path).parents[:1])
            )
        else:
            is_wrong = path in inputs.read and own.is_file() and not filecmp.cmp(own, path, False)
        if is_wrong:
            what = f"read {name} from the working tree, not from {code.name}"
            yield Problem(what, "Give that file by a path relative to the repository.")


def _installed_copy(code: Code, project: Path, tree: Path, inputs: Inputs) -> Iterator[Problem]:
    not_run = [n for n in code.differing if n.endswith(".py") and f"{tree}/{n}" not in inputs.ran]
    modules = _outside_modules(inputs, tree, {name.rpartition("/")[2] for name in not_run})
    for name in sorted(not_run) if modules else ():
        holder = code.tree if (code.tree / name).exists() else project
        if (module := _module_path(name, holder)) in modules:
            what = f"ran the installed {modules[module]} in place of {name}"
            yield Problem(what, _root_advice(name, code.tree))


def _outside_modules(inputs: Inputs, tree: Path, file_names: set[str]) -> dict[str, str]:
    """The files of these names that ran from outside, by their path below their import root."""
    roots = sorted((f"{entry}/" for entry in inputs.import_path), key=len)
    modules = {}
    for path in inputs.ran:
        if path.rpartition("/")[2] not in file_names or path.startswith(f"{tree}/"):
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


def _module_path(name: str, tree: Path) -> str:
    """A file's path from the folder that holds its outermost package."""
    parents = [p for p in Path(name).parents if (tree / p / "__init__.py").exists() and p.parts]
    return Path(name).relative_to((parents[-1] if parents else Path(name)).parent).as_posix()


def _root_advice(name: str, tree: Path) -> str:
    root = name.removesuffix(_below_root(tree / name)).rstrip("/") or "."
    return (
        f"Name the folder that it is imported from: `--source-root {root}`, "
        "or `source-roots` under [tool.rlharness]."
    )
