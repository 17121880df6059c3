"""Wording that messages and reports share."""


def count(amount: int, noun: str) -> str:
    """For example `1 seed` or `2,048 optimizer steps`."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
