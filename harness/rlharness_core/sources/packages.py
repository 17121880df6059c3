"""The versions of the packages that an interpreter can import."""

import re
from collections.abc import Sequence
from pathlib import Path


def installed_packages(import_path: Sequence[str]) -> dict[str, str]:
    """Each distribution's version, read from the names of the metadata folders on the path.

    `importlib.metadata` gives the same, but parses every file, which takes 100 times as long.
    """
    packages = {}
    for folder in reversed(import_path):
        for metadata in Path(folder).glob("*-*.*-info"):
            name, version = metadata.stem.split("-")[:2]
            packages[re.sub(r"[_.]+", "-", name).lower()] = version
    return dict(sorted(packages.items()))
