"""Where studies are kept, and the lock that gives a study one driver at a time."""

import contextlib
import hashlib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import filelock
import sqlalchemy
from sqlalchemy.engine import URL

from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import note
from rlharness_core.sources.project import state_dir

CONNECT_TIMEOUT_SECONDS = 10
URL_FORMS = "sqlite:///studies.db or postgresql://user@host:5432/database"


def database_url(storage: str | None) -> URL:
    """Check the user's URL. None means the project's SQLite file."""
    if storage is None:
        return URL.create("sqlite", database=str(state_dir() / "studies.db"))
    try:
        url = sqlalchemy.make_url(storage)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        # The text is not repeated, because it may hold a password.
        raise UsageError(f"storage is not a database URL; write it as {URL_FORMS}") from None
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        path = Path(str(url.database)).expanduser().resolve()
        if not path.parent.is_dir():
            raise UsageError(f"storage: the folder {path.parent} does not exist; create it")
        return url.set(database=str(path))
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "postgresql":
        raise UsageError(f"storage must be an SQLite file or a PostgreSQL server: {URL_FORMS}")
    if find_spec(url.get_driver_name()) is None:
        raise UsageError(
            f"PostgreSQL storage needs {url.get_driver_name()}: "
            "pip install 'psycopg[binary]', and start the URL with postgresql://"
        )
    return url.set(query={"connect_timeout": str(CONNECT_TIMEOUT_SECONDS), **url.query})


def public_url(url: URL) -> str:
    """The URL without its password, to print and to store."""
    kept = {key: url.query[key] for key in url.query if "password" not in key}
    kept.pop("connect_timeout", None)
    return str(
        URL.create(url.drivername, url.username, None, url.host, url.port, url.database, kept)
    )


@contextlib.contextmanager
def exclusive(url: URL, subject: str, waiting: str | None = None) -> Iterator[None]:
    """Hold a lock on `subject`, and print `waiting` if another process has it.

    The system or the server frees the lock when its holder dies. So a trial that the holder finds
    running has been abandoned.
    """
    digest = hashlib.sha256(f"rlharness:{subject}".encode()).digest()[:8]
    if url.get_backend_name() == "sqlite":
        lock = filelock.FileLock(f"{url.database}.{digest.hex()}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            if waiting:
                note(waiting)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
        return
    key = int.from_bytes(digest, signed=True)
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        if not connection.scalar(sqlalchemy.select(sqlalchemy.func.pg_try_advisory_lock(key))):
            if waiting:
                note(waiting)
            connection.execute(sqlalchemy.select(sqlalchemy.func.pg_advisory_lock(key)))
        yield


@contextlib.contextmanager
def explained_errors(url: URL) -> Iterator[None]:
    """Turn a failure of the database, also one that Optuna has wrapped, into one line."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        cause = error if isinstance(error, sqlalchemy.exc.DBAPIError) else error.__cause__
        if not isinstance(cause, sqlalchemy.exc.DBAPIError):
            raise
        reason = str(cause.orig).strip().partition("\n")[0]
        raise UsageError(
            f"the study's storage {public_url(url)} failed: {reason}; "
            "once it works, the same command goes on"
        ) from None
