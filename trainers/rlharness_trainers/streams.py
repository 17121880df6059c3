"""One random stream for each seed and purpose, so that no purpose disturbs another."""

import json
import zlib

import numpy as np


def stream(seed: int, purpose: str) -> np.random.Generator:
    """A generator that is independent of those of every other seed and purpose."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()),))
    return np.random.default_rng(sequence)


def derived_seeds(seed: int, purpose: str, count: int) -> list[int]:
    """Seeds for other generators. Unlike with `seed + i`, neighbouring runs do not share them."""
    return [int(value) for value in stream(seed, purpose).integers(2**31, size=count)]


def stream_state(generator: np.random.Generator) -> str:
    """The generator's position, as text, because its 128-bit integers fit no tensor."""
    return json.dumps(generator.bit_generator.state, default=np.ndarray.tolist)


def restore_stream(generator: np.random.Generator, state: str) -> None:
    """Move the generator to a position from `stream_state`."""
    generator.bit_generator.state = json.loads(state)
