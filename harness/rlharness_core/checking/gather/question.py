"""Work out from the edits and the options what a decision has to ask."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence

from rlharness_core.checking.gather.setup import CheckSetup
from rlharness_core.checking.model.allowing import Allowed
from rlharness_core.checking.model.evidence import Question
from rlharness_core.execution.command import is_python

_HASH_SEEDS = range(1, 9)
_SET_ORDERS = "import json, sys; print(json.dumps([[*{*words}] for words in json.load(sys.stdin)]))"


def question_for(setup: CheckSetup) -> Question:
    changes, base, head = setup.changes, setup.base, setup.head
    is_harmless = changes.undoing_gives_the_base([]) and setup.same_command
    is_harmless = is_harmless and base.python == head.python
    python = head.command[0] if head.command and is_python(head.command[0]) else head.python
    return Question(
        Allowed.parse(setup.request.allow),
        takes_seed=setup.commands(head, 0) != setup.commands(head, 1),
        hash_seed=None if is_harmless else _hash_seed(python, changes.small_sets()),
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
