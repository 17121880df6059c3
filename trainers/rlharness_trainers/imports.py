"""Find the user's own classes and functions from the text of a config."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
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


def is_import_path(text: str) -> bool:
    """Whether a setting is `module:name`, and not the name of a file, a folder or a model."""
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", text)) and not Path(text).exists()


def call_users(path: str, key: str) -> Any:
    """What the function at `module:name` returns when it is called without arguments."""
    function = import_callable(path, key)
    try:
        return function()
    except Exception as error:
        raise ValueError(f"{key}: {path}() failed ({type(error).__name__}: {error})") from error
