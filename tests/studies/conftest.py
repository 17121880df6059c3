import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support import skip_or_fail

PASSWORD = "s3cret%2Fword"  # As written in a URL: the password holds a slash.


def postgres_programs():
    """Debian keeps the server's programs off PATH."""
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else []
    found += sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    if not found:
        skip_or_fail("PostgreSQL's initdb is not installed")
    return found[0].parent


@pytest.fixture(scope="session")
def postgres_server():
    """A server of our own on loopback. Yields a function that makes a database and its URL."""
    programs = postgres_programs()
    try:
        import psycopg
    except ImportError:
        skip_or_fail("psycopg is not installed: pip install 'psycopg[binary]'")
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
    with tempfile.TemporaryDirectory(prefix="rlharness-postgres-", dir="/tmp") as folder:
        owner = {"cwd": folder}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            owner.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])
        Path(folder, "password").write_text("s3cret/word")
        Path(folder, "password").chmod(0o644)
        options = ["-U", "tester", "--pwfile=password", "-A", "scram-sha-256", "--no-sync"]
        create = [programs / "initdb", "-D", "data", "--no-locale", "-E", "UTF8", *options]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **owner)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        server = subprocess.Popen([*serve, "-F"], **owner)
        address, numbers = f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}", itertools.count()

        def new_database():
            name = f"studies_{next(numbers)}"
            with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"{address}/{name}"

        try:
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            while subprocess.run(ready).returncode:
                assert server.poll() is None, "PostgreSQL did not start"
                time.sleep(0.1)
            yield new_database
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()


@pytest.fixture(params=["sqlite", "postgresql"])
def storage(request, tmp_path):
    """The URL of an empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/studies.db"
    return request.getfixturevalue("postgres_server")()
