import pytest

from rlharness_core.execution.run import Run, Spec
from rlharness_core.probe.wire.options import ProbeOptions
from rlharness_core.sources.code import Code
from tests.support import PYTHON


@pytest.fixture
def execute(tmp_path):
    """Run a script to its own end in `tmp_path/project`, and give the open `Run`."""
    (project := tmp_path / "project").mkdir()
    runs = []

    def start(script, *, hidden=False, command=(PYTHON, "train.py"), may_fork=False, **code):
        if script is not None:
            (project / "train.py").write_text(script)
        checkout = {"tree": project, "origin": project, **code}
        code = Code(**checkout) if hidden else Code(project, in_place=True)
        runs.append(run := Run(Spec(code, hidden=hidden, words=command, may_fork=may_fork)))
        run.start(command, ProbeOptions(tracks=True))
        assert run.exit_code(300) is not None
        assert run.finished()
        return run

    yield start
    for run in runs:
        run.close()
