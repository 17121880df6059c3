"""The manual's GitHub Actions job: its shell steps, run as a runner would on a pull request."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support import CHECKOUT, commit, git

PAGE = (CHECKOUT / "docs" / "ci.md").read_text("utf-8")


def block(language):
    return PAGE.split(f"```{language}\n")[1].split("```")[0]


def test_a_crashing_pull_request_fails_the_job_and_is_summarised(tmp_path):
    steps = yaml.safe_load(block("yaml"))["jobs"]["check"]["steps"]
    scripts = {step["name"]: step["run"] for step in steps if "run" in step}
    origin, clone, summary = tmp_path / "origin", tmp_path / "clone", tmp_path / "summary"
    commit(origin, {"pyproject.toml": block("toml")})
    commit(origin, {"train.py": "raise SystemExit('out of cheese')"})
    git(origin, "switch", "-qc", "feature")
    commit(origin, {"README": "text"})
    git(origin, "switch", "-q", "main")
    target = commit(origin, {"LICENSE": "text"})
    git(origin, "merge", "-q", "--no-ff", "-m", "merge", "feature")
    git(tmp_path, "clone", "-q", origin.as_uri(), clone)
    (tmp_path / "rlharness").symlink_to(sys.prefix)  # It stands for the step that installs us.
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "INTENDED": "false",
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_STEP_SUMMARY": str(summary),
    }

    codes = [
        subprocess.run(["bash", "-e", "-c", scripts[name]], cwd=clone, env=env).returncode
        for name in ("Summarise", "Check", "Summarise")
    ]

    assert codes == [0, 2, 0]
    assert "out of cheese" in summary.read_text() and target[:7] in summary.read_text()
    assert list(clone.glob(steps[-1]["with"]["path"]))
