"""Did my change alter what this trainer does? Each command is one of these functions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlharness_core.records.errors import UsageError as UsageError

if TYPE_CHECKING:
    from rlharness._api.audit import audit as audit
    from rlharness._api.bisect import bisect as bisect
    from rlharness._api.check import check as check
    from rlharness._api.check_all import check_all as check_all
    from rlharness._api.compare import compare as compare
    from rlharness._api.delete_runs import delete_runs as delete_runs
    from rlharness._api.demo import demo as demo
    from rlharness._api.evaluate import evaluate as evaluate
    from rlharness._api.import_runs import import_runs as import_runs
    from rlharness._api.list_runs import list_runs as list_runs
    from rlharness._api.load_policy import load_policy as load_policy
    from rlharness._api.load_runs import load_runs as load_runs
    from rlharness._api.report import report as report
    from rlharness._api.reproduce import reproduce as reproduce
    from rlharness._api.resume import resume as resume
    from rlharness._api.run import run as run
    from rlharness._api.study import study as study
    from rlharness._api.ui import ui as ui
    from rlharness._api.verify_trainer import verify_trainer as verify_trainer

__all__ = [
    "UsageError",
    "audit",
    "bisect",
    "check",
    "check_all",
    "compare",
    "delete_runs",
    "demo",
    "evaluate",
    "import_runs",
    "list_runs",
    "load_policy",
    "load_runs",
    "report",
    "reproduce",
    "resume",
    "run",
    "study",
    "ui",
    "verify_trainer",
]


def __getattr__(name: str) -> Any:
    """Load a function on first use, so that `import rlharness` costs no torch or MLflow."""
    if name not in __all__:
        raise AttributeError(f"module 'rlharness' has no attribute {name!r}")
    return getattr(import_module(f"rlharness._api.{name}"), name)


def __dir__() -> list[str]:
    return __all__
