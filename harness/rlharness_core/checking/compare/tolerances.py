"""How far apart two values may be by rounding alone."""

import math
from collections.abc import Iterable, Mapping

from rlharness_core.checking.model.trace import Trace

FLOAT32_TOLERANCE = 1e-4
FLOAT64_TOLERANCE = 1e-10
GROSS_ERROR = 0.25
"""64 times the precision of bfloat16. The rounding of its gradients is some hundredths."""
NOISE_HEADROOM = 3
"""The tolerance is at least this many times a noisy base's largest error against itself."""
COARSE_DTYPES = ("float16", "bfloat16", "float8")
_SCHEDULE_FLOOR = 1e-2


def tolerance_of(traces: Iterable[Trace]) -> float:
    """The tolerance of the coarsest dtype that is trained."""
    dtypes = {tensor.dtype for trace in traces for tensor in trace.trained}
    return FLOAT64_TOLERANCE if dtypes <= {"float64", "complex128"} else FLOAT32_TOLERANCE


def coarse_arithmetic(trace: Trace) -> frozenset[str]:
    """The number formats of a run in which rounding is as large as a bug."""
    weights = {tensor.dtype for tensor in trace.tensors.values() if tensor.is_parameter}
    return frozenset(trace.coarse_arithmetic | {d for d in weights if d.startswith(COARSE_DTYPES)})


class HyperparameterError:
    """error = |a − b| / max(|a|, |b|, 0.01 · the largest value so far).

    The last term is for a schedule that runs down to zero. Only keys that both sides have count,
    and no switches: what those do shows in the update.
    """

    def __init__(self) -> None:
        self._largest: dict[str, float] = {}

    def __call__(self, base: Mapping[str, float], head: Mapping[str, float]) -> tuple[float, str]:
        """The largest error, and its description."""
        worst = (0.0, "")
        for key, old in base.items():
            new = head.get(key, old)
            largest = self._largest[key] = max(self._largest.get(key, 0.0), abs(old))
            if repr(old) == repr(new) or old == new or bool in (type(old), type(new)):
                continue
            error = abs(old - new) / max(abs(old), abs(new), _SCHEDULE_FLOOR * largest)
            detail = f"{key} is {new:.8g} in the head and {old:.8g} in the base"
            worst = max(worst, (math.inf if math.isnan(error) else error, detail))
        return worst
