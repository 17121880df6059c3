"""What a policy wrote at some point of its run, kept for people to read."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from rlharness_core.records.format_version import check_stamp, stamp

SAMPLES_VERSION = 1
SAMPLES_FILE = "samples.json"


@dataclass(frozen=True)
class TextSamples:
    env_steps: int
    rows: Sequence[Mapping[str, str | float]]
    """The trainer names the columns, such as `prompt`, `response` and `reward`."""


def pack_samples(samples: Sequence[TextSamples]) -> bytes:
    if not samples:
        return b""
    stored = {**stamp("samples", SAMPLES_VERSION), "samples": list(map(asdict, samples))}
    return json.dumps(stored, indent=2).encode()


def unpack_samples(data: bytes | None) -> tuple[TextSamples, ...]:
    if not data:
        return ()
    stored = json.loads(data)
    check_stamp(stored, "samples", SAMPLES_VERSION)
    return tuple(TextSamples(**entry) for entry in stored["samples"])
