"""Which processes count as having used torch behind the probe's back."""

import subprocess
import sys

from rlharness_core.execution import failures, fork_server

WITH_A_FORK = "import os, sys, torch; os.fork() or print(flush=True); sys.stdin.read()"


def unprobed(folder, *words, is_probed):
    command = [sys.executable, "-c", WITH_A_FORK, *words]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        if is_probed:
            (folder / f"process-{process.pid}-1.jsonl").touch()
        return failures.unprobed_processes(folder, process.pid)


def test_a_process_without_the_probe_is_found_with_its_fork(tmp_path):
    assert len(unprobed(tmp_path, is_probed=False)) == 2


def test_a_fork_of_a_probed_process_is_not_found_however_late_it_announces_itself(tmp_path):
    assert unprobed(tmp_path, is_probed=True) == []


def test_nor_is_a_child_of_the_fork_server_that_is_slow_to_start(tmp_path):
    assert unprobed(tmp_path, fork_server.__file__, is_probed=False) == []
