"""The manual's commands and programs run as they are printed, at reduced budgets."""

import os
import re
import runpy
import subprocess
import sys
import tomllib
import zipfile
from importlib import resources
from pathlib import Path

import pytest

from rlharness_core.checking.model.options import build_request, named_checks
from tests.support import CHECKOUT, commit

PAGES = [
    CHECKOUT / "README.md",
    CHECKOUT / "CHANGELOG.md",
    *sorted((CHECKOUT / "docs").glob("*.md")),
    CHECKOUT / "reports" / "examples" / "README.md",
]
# Setting up and testing are what runs this test. `bash` blocks hold benchmarks.
NOT_RUN = re.compile(r"^(scripts/|pip |git clone|cd |\. \.venv).*$", re.M)

SHELL = """\
set -e
rlharness() {
    verb=$1; shift
    case $verb in
    run) set -- "$@" --set total_env_steps=2048 --set eval_episodes=1 --jobs 1 ;;
    study) set -- "$@" --set total_env_steps=512 --set eval_episodes=1 \\
        --seeds 0-1 --held-out-seeds 100-102 --jobs 1 ;;
    check) set -- --optimizer-steps 10 "$@" ;;
    esac
    # So short a run may be too little evidence to compare, but is no error.
    command rlharness "$verb" "$@" || { code=$?; [ "$verb$code" = compare3 ] || exit $code; }
}
"""
PYTHON = """\
import functools, rlharness
small = {"total_env_steps": 1024, "eval_episodes": 1}
rlharness.study = functools.partial(
    rlharness.study, settings=small, seeds="0-1", held_out_seeds="100-102", jobs=1
)
rlharness.check = functools.partial(rlharness.check, optimizer_steps=10)
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def scripts(page):
    """A page's shell commands and its programs. Its files and tests have tests of their own."""
    shell = "".join(NOT_RUN.sub("", block) for block in blocks(page, "sh")).strip()
    programs = [b for b in blocks(page, "python") if not b.startswith(("# ", "def test_"))]
    found = [["sh", "-c", SHELL + shell]] if shell else []
    return found + [[sys.executable, "-c", PYTHON + program] for program in programs]


def page_name(page):
    return page.relative_to(CHECKOUT).as_posix()


# The tutorial runs at full size, in a test of its own.
WITH_COMMANDS = [page for page in PAGES if scripts(page) and page.stem != "tutorial"]


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=page_name)
def test_a_pages_commands_run(page, tmp_path):
    files = re.findall(r"```\w+\n(# (\S+\.\w+)\n.*?)```", page.read_text("utf-8"), re.S)
    trainer = (resources.files("rlharness._demo") / "train.py").read_text("utf-8")
    commit(tmp_path, {"train.py": trainer, **{name: text for text, name in files}})
    for name in ("train.py", *(name for _, name in files if name.endswith(".py"))):
        (tmp_path / name).write_text(
            (tmp_path / name).read_text("utf-8") + "# To check.\n", "utf-8"
        )
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in scripts(page):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_reference_is_what_the_code_gives():
    script = runpy.run_path(str(CHECKOUT / "scripts" / "write_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["reference"](), "run that script"


def test_nothing_advises_installing_the_project_by_name():
    """It is not on PyPI, where a stranger could take the name."""
    named = r"(pipx?|uv|tool) (install|add) +(-[-a-zA-Z]+ +)*['\"]?rlharness"
    found = subprocess.run(["git", "grep", "-E", named], cwd=CHECKOUT, capture_output=True)
    assert (found.returncode, found.stdout) == (1, b"")


def test_the_named_checks_of_the_manual_are_valid(tmp_path):
    (text,) = blocks(CHECKOUT / "docs" / "checking.md", "toml")
    (tmp_path / "pyproject.toml").write_text(text)
    requests = [build_request(name, {"folder": tmp_path}) for name in named_checks(tmp_path)]
    assert [(r.max_episode_steps, r.settings) for r in requests] == [
        (10, {}),
        (None, {"actor_epochs": 2}),
    ]


def test_the_wheel_holds_every_file_of_the_packages(tmp_path):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))
    packages = [
        CHECKOUT / p for p in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    ]
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        tmp_path,
    ]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    expected = {
        path.relative_to(package.parent).as_posix()
        for package in packages
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert expected == {
        name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name
    }
