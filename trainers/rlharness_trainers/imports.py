"""Find the user's own classes and functions from the text of a config."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any


@contextmanager
def importing(path: str, key: str) -> Iterator[None]:
    """Turn whatever the user's module raises into an error that names the config `key`."""
    try:
        yield
    except Exception as error:
        raise ValueError(
            f"{key}: cannot import {path!r} ({type(error).__name__}: {error})"
        ) from error


def import_callable(path: str, key: str) -> Any:
    """The class or function at `module:Name`. Errors name the config `key` that holds the path."""
    module_name, _, name = path.partition(":")
    if not module_name or not name or module_name.startswith("."):
        raise ValueError(f"{key} must be an import path such as my_module:Name, not {path!r}")
    with importing(path, key):
        found: Any = reduce(getattr, name.split("."), importlib.import_module(module_name))
    if not callable(found):
        raise ValueError(f"{key}: {path!r} is not a class or a function")
    return found
