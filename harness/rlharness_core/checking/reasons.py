"""Which changed lines give reason for more runs: with another seed, hash order or draws."""

import re
from pathlib import Path

from rlharness_core.checking.allowing import Allowed
from rlharness_core.checking.deciding.finding import Question
from rlharness_core.checking.setup import CheckSetup

_SEEDING = re.compile(r"(?i)seed|default_rng|RandomState|Generator\(|Random\(|argv|PCG64")
_DRAWING = re.compile(
    r"(?i)rand(?!om_?(state|seed))|rng|sample\w*\(|shuffle|permutation|choice|(normal|uniform)_?\("
    r"|multinomial|bernoulli|dropout|generator"
)
_SET = (
    r"\b(set|frozenset|hash)\(|\.(keys|items)\(\)\s*[&|^-]|[&|^-]\s*[\w.]+\.keys\(\)"
    r"""|(?<![\w"'{])\{\s*(["'*]|\w+\s*,|\w+\s+for\b)[^:{}]*\}|\.(union|intersection|difference)\("""
)
# Anchored and bounded, or a long line of data takes quadratic time.
_NAMED_SET = re.compile(rf"\b(\w+)(?::[^=\n]{{0,200}})?\s*=\s*(?:{_SET})")
_STRING_WITH_FIELDS = re.compile(r"""\b[fF][rR]?("[^"]*"|'[^']*')""")
_LARGEST_FILE_BYTES = 1 << 20


def question_for(setup: CheckSetup) -> Question:
    seed_files, set_lines = set(), set()
    moved = {change.path: change.base_path for change in setup.changes.code}
    for path in setup.changes.paths:
        if path not in moved and path.endswith(".py"):
            continue
        before = _lines(setup.base.tree / (moved.get(path) or path))
        after = _lines(setup.head.tree / path)
        added, removed = set(after) - set(before), set(before) - set(after)
        if any(map(_SEEDING.search, added | removed)):
            seed_files.add(path)
        if not path.endswith(".py"):
            continue
        sets = _NAMED_SET.findall("\n".join(after))
        walks_set = re.compile("|".join([_SET, *(rf"\b{found[0]}\b" for found in sets)]))
        unsorts = sum("sort" in line for line in removed) > sum("sort" in line for line in added)
        set_lines |= {
            (path, number)
            for number, line in enumerate(after, 1)
            if line in added and (unsorts or walks_set.search(line))
        }
    takes_seed = setup.commands(setup.head, 0) != setup.commands(setup.head, 1)
    several_seeds = len(setup.request.seeds or ()) > 1 and setup.request.require != "no-worse"
    return Question(
        Allowed.parse(setup.request.allow),
        takes_seed,
        any(map(_DRAWING.search, re.findall(r"(?m)^[-+](?![-+]{2} )[^#\n]*", setup.changes.diff))),
        frozenset(seed_files if takes_seed and not several_seeds else ()),
        frozenset(set_lines),
        resumes=bool(setup.base.then),
    )


def _lines(path: Path) -> list[str]:
    """Without comments, spacing and f-strings."""
    if not path.is_file() or path.stat().st_size > _LARGEST_FILE_BYTES:
        return []
    lines = path.read_text("utf-8", "replace").split("\n")
    return [" ".join(_STRING_WITH_FIELDS.sub("", n).partition("#")[0].split()) for n in lines]
