"""The tutorial's commands run as they are printed, and say what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import CHECKOUT

BLOCKS = re.findall(
    r"^```(\w+)\n(.*?)^```", (CHECKOUT / "docs" / "tutorial.md").read_text("utf-8"), re.S | re.M
)
EXIT_CODES = {"FAULTY": 1, "CHANGED": 1, "IDENTICAL": 0, "REGRESSED": 1, "WINNER": 0}


@pytest.mark.timeout(900)
def test_the_tutorial(tmp_path):
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "test"),
        **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "test@example.invalid"),
    }
    verdicts = []
    for language, text in BLOCKS:
        if file := re.match(r"# (\S+)\n", text):
            (tmp_path / file[1]).write_text(text, "utf-8")
        elif language == "sh":
            command = ["sh", "-e", "-c", text]
            done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        elif language == "text":
            for line in text.splitlines():
                assert line.removesuffix("...") in done.stdout, done.stdout + done.stderr
            verdicts.append(text.split()[0])
            assert done.returncode == EXIT_CODES[verdicts[-1]]
    assert verdicts == list(EXIT_CODES)
