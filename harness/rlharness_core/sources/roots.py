"""Which folders of a source tree its packages are imported from."""

import tomllib
from pathlib import Path
from typing import Any

from rlharness_core.records.errors import UsageError


def read_pyproject(tree: Path) -> dict[str, Any]:
    """The `tool` table of a tree's pyproject.toml, empty if there is none."""
    path = tree / "pyproject.toml"
    try:
        tool: dict[str, Any] = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {})
    except FileNotFoundError:
        return {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"pyproject.toml is not valid UTF-8 TOML: {error}") from None
    except RecursionError:
        raise UsageError("pyproject.toml is nested too deeply to read; flatten it") from None
    return tool


def source_roots(tree: Path) -> list[str]:
    """Folders to import from, relative to `tree`: those it declares, then `src`, then itself."""
    tool = read_pyproject(tree)
    hatch_packages = _at(tool, "hatch", "build", "targets", "wheel", "packages") or []
    declared = [
        *(_at(tool, "rlharness", "source-roots") or []),
        *(_at(tool, "setuptools", "packages", "find", "where") or []),
        _at(tool, "setuptools", "package-dir", ""),
        *(Path(package).parent for package in hatch_packages),
        *(package.get("from") for package in _at(tool, "poetry", "packages") or []),
        _at(tool, "pdm", "build", "package-dir"),
        _at(tool, "maturin", "python-source"),
        _at(tool, "uv", "build-backend", "module-root"),
    ]
    if not (tree / "src" / "__init__.py").exists():
        declared.append("src")
    roots = [Path(root).as_posix() for root in (*declared, ".") if root and (tree / root).is_dir()]
    return list(dict.fromkeys(roots))


def _at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table
