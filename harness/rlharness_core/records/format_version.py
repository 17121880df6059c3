"""The stamp that every stored format carries."""

from collections.abc import Mapping
from typing import Any

from rlharness_core.records.errors import UsageError


def stamp(name: str, version: int) -> dict[str, Any]:
    """The entries that open a stored table."""
    return {"format": f"rlharness-{name}", "version": version}


def check_stamp(stored: Any, name: str, newest_version: int) -> None:
    """Refuse a table of another format, or of a version that this release does not know."""
    if not isinstance(stored, Mapping) or stored.get("format") != f"rlharness-{name}":
        raise UsageError(f"the stored {name} file is not one of rlharness; run the seed again")
    if stored["version"] > newest_version:
        raise UsageError(
            f"the stored {name} file has version {stored['version']}, and this release reads up "
            f"to {newest_version}; upgrade rlharness"
        )
