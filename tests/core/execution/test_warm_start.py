import sys
from pathlib import Path

from rlharness_core.execution import fork_server, warm_start
from tests.toy_project import wait_until


def test_a_server_that_ended_idle_before_its_first_run_is_started_again(tmp_path, monkeypatch):
    source = Path(fork_server.__file__).read_text().replace("SECONDS = 120", "SECONDS = 0.01")
    impatient = tmp_path / "impatient.py"
    impatient.write_text(f"__file__ = {fork_server.__file__!r}\n{source}")
    monkeypatch.setattr(warm_start, "_servers", {})
    wanted = [sys.executable, "train.py"], None, "1"
    with monkeypatch.context() as patch:
        patch.setattr(fork_server, "__file__", str(impatient))
        first = warm_start._server_for(*wanted)
    wait_until(lambda: first.has_ended)
    with warm_start._server_for(*wanted) as second:
        assert "torch" in second.loaded()["packages"]
