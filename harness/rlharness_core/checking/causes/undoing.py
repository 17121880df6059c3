"""All the edits between two sides, and a head with some of them undone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rlharness_core.checking.causes.code_edits import CodeChange
from rlharness_core.checking.causes.edits import Edit, TextPatch
from rlharness_core.checking.causes.scopes import scopes_of
from rlharness_core.checking.causes.setting_edits import setting_edits
from rlharness_core.checking.causes.syntax import matcher
from rlharness_core.checking.result import Cause
from rlharness_core.checking.setup import CheckSetup
from rlharness_core.checking.sides import Side
from rlharness_core.checking.trace import Trace
from rlharness_core.sources.files import copy_tree

_LARGEST_TEXT_BYTES = 1 << 18
_PROSE = (".md", ".rst")


class Change:
    """Python files count if a run loaded them. Other files count line by line."""

    def __init__(self, setup: CheckSetup, base: Trace, head: Trace) -> None:
        self._head = setup.head
        trees = (setup.base.tree, setup.head.tree)
        files = setup.head.version.store.changed_files(setup.base.version, setup.head.version)
        sources: tuple[dict[str, bytes], dict[str, bytes]] = ({}, {})
        self.edits: list[Edit] = []
        self.is_complete = True
        """Whether no changed Python file was left out for not having run."""
        command = " ".join((*setup.head.command, *setup.head.then))
        for *paths, same_content in files:
            path = paths[1] or paths[0] or ""
            old, new = (_read(tree, name) for tree, name in zip(trees, paths, strict=True))
            was_read = paths[0] in base.read or path in head.read
            if any(side.version.is_private(path) for side in (setup.base, setup.head)):
                self.edits += [whole_file_edit(path, old, new, float(was_read or path in head.ran))]
            elif not path.endswith(".py"):
                is_used = was_read or path.endswith(".sh") or Path(path).name in command
                if not same_content and (is_used or not path.endswith(_PROSE)):
                    self.edits += text_edits(path, old, new, suspicion=float(is_used))
            elif not was_read and paths[0] not in base.ran and path not in head.ran:
                self.is_complete = False
            elif _is_python(old) and _is_python(new):
                for side, name, source in zip(sources, paths, (old, new), strict=True):
                    if name and source is not None:
                        side[name] = source
            else:  # Its interpreter is newer than ours.
                self.edits += text_edits(path, old, new, suspicion=1.0)
        moved = {old: new for old, new, _ in files if old and new}
        self._code = CodeChange(*sources, moved)
        self.edits += [*self._code.edits, *setting_edits(setup, base, head)]

    def parts_of(self, edit: Edit) -> list[Edit]:
        return sorted(self._code.parts_of(edit), key=lambda part: -part.suspicion)

    def head_without(self, edits: Sequence[Edit], folder: Path) -> Side:
        """The head with these edits undone, in a checkout of its own at `folder`."""
        copy_tree(self._head.tree, folder)
        contents: dict[str, bytes | None] = {}
        contents |= self._code.undone([patch for edit in edits for patch in edit.patches])
        contents |= undone_texts(folder, [patch for edit in edits for patch in edit.text_patches])
        for name, content in contents.items():
            path = folder / name
            if content is None or path.is_symlink():
                path.unlink(missing_ok=True)
            if content is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        side = replace(self._head, tree=folder)
        for edit in edits:
            side = edit.restore(side) if edit.restore else side
        return side


def _read(tree: Path, name: str | None) -> bytes | None:
    path = tree / (name or "")
    return path.read_bytes() if path.is_file() else None


def _is_python(source: bytes | None) -> bool:
    try:
        scopes_of("", source or b"")
    except (SyntaxError, ValueError):
        return False
    return True


def whole_file_edit(file: str, old: bytes | None, new: bytes | None, suspicion: float) -> Edit:
    """An edit that shows none of the file's content."""
    what = "added" if old is None else "removed" if new is None else "changed"
    cause = Cause(file, (), f"the file was {what}", kind="file")
    return Edit(cause, suspicion, text_patches=(TextPatch(file, None if old is None else (old,)),))


def text_edits(file: str, old: bytes | None, new: bytes | None, suspicion: float) -> Iterator[Edit]:
    """One edit for each changed line, or for each stretch whose lines do not pair up."""
    if old is None or new is None or b"\0" in old + new or len(old + new) > _LARGEST_TEXT_BYTES:
        yield whole_file_edit(file, old, new, suspicion)
        return
    olds, news = _lines(old), _lines(new)
    for tag, i, j, k, m in matcher(olds, news).get_opcodes():
        spans = [(i, j, k, m)]
        if j - i == m - k:
            spans = [(i + at, i + at + 1, k + at, k + at + 1) for at in range(j - i)]
        for a, b, c, d in spans if tag != "equal" else ():
            signed = [*(b"- " + line for line in olds[a:b]), *(b"+ " + line for line in news[c:d])]
            text = "\n".join(line.decode(errors="replace").rstrip() for line in signed)
            lines = tuple(range(c + 1, d + 1)) or (max(min(c + 1, len(news)), 1),)
            is_comment = all(line[2:].strip()[:1] in (b"", b"#") for line in signed)
            patch = TextPatch(file, tuple(olds[a:b]), (c, d))
            cause = Cause(file, lines, text, kind="file")
            yield Edit(cause, 0.0 if is_comment else suspicion, text_patches=(patch,))


def _lines(content: bytes) -> list[bytes]:
    return [line if line.endswith(b"\n") else line + b"\n" for line in content.splitlines(True)]


def undone_texts(tree: Path, patches: Sequence[TextPatch]) -> Mapping[str, bytes | None]:
    """By path, the new content of each patched file, or None if it is to go."""
    contents: dict[str, bytes | None] = {}
    for patch in sorted(patches, key=lambda patch: patch.span or (0, 0), reverse=True):
        if patch.span is None or patch.lines is None:
            contents[patch.file] = None if patch.lines is None else b"".join(patch.lines)
            continue
        current = contents[patch.file] if patch.file in contents else _read(tree, patch.file)
        lines = _lines(current or b"")
        lines[slice(*patch.span)] = patch.lines
        contents[patch.file] = b"".join(lines)
    return contents
