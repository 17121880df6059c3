"""Work out from the edits and the options what a decision has to ask."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence

from rlharness_core.changes.files import is_beside_the_trainer
from rlharness_core.checking.gather.setup import CheckSetup
from rlharness_core.checking.model.allowing import Allowed
from rlharness_core.checking.model.evidence import Question
from rlharness_core.checking.model.variations import LARGE_NUMBER
from rlharness_core.execution.command import is_python, script_position

_HASH_SEEDS = range(1, 9)
_SET_ORDERS = "import json, sys; print(json.dumps([[*{*words}] for words in json.load(sys.stdin)]))"


def question_for(setup: CheckSetup) -> Question:
    request, changes, base, head = setup.request, setup.changes, setup.base, setup.head
    at = script_position(head.command)
    scripts = [] if at is None else [os.path.normpath(f"{head.folder}/{head.command[at]}")]
    in_doubt = changes.files_in_doubt(scripts)
    python = head.command[0] if head.command and is_python(head.command[0]) else head.python
    return Question(
        Allowed.parse(request.allow),
        takes_seed=setup.takes_seed,
        same_command=setup.same_command,
        same_python=base.python == head.python,
        resumes_one_side=bool(base.then) != bool(head.then),
        files_in_doubt=in_doubt,
        files_beside=frozenset(filter(is_beside_the_trainer, in_doubt)),
        files_with_numbers=changes.files_with_numbers(LARGE_NUMBER),
        variations=request.variations,
        hash_seed=_hash_seed(python, changes.small_sets() if in_doubt else []),
        max_seconds=None if request.optimizer_steps else request.max_seconds,
        edits_numbers=bool(changes.number_edits),
    )


def _hash_seed(python: str | None, sets: Sequence[Sequence[str]]) -> int:
    """A set of two keeps its order under half of all hash seeds. Take one that reorders most."""

    def orders(hash_seed: int) -> list[list[str]]:
        with contextlib.suppress(OSError, ValueError):  # The run will say what is wrong.
            argv, env = (
                [python or sys.executable, "-S", "-c", _SET_ORDERS],
                {"PYTHONHASHSEED": f"{hash_seed}"},
            )
            done = subprocess.run(
                argv,
                input=json.dumps(sets),
                capture_output=True,
                text=True,
                env=os.environ | env,
                cwd="/",
            )
            return list(json.loads(done.stdout))
        return []

    usual, reordered = orders(0) if sets else [], {}
    for seed in _HASH_SEEDS:
        own = orders(seed) if usual else []
        reordered[seed] = sum(a != b for a, b in zip(usual, own, strict=False))
        if reordered[seed] == len(usual):
            break
    return max(reordered, key=reordered.__getitem__)
