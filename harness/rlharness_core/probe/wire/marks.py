"""What the driver asks the probe to look out for in a file of Python."""

Mark = int | str
"""A line's number, or an event as `default_used` or `body_skipped` spells it."""


def default_used(first_line: int, parameter: str) -> Mark:
    """A call in which a parameter has its default. A function starts at its first decorator."""
    return f"default {first_line} {parameter}"


def body_skipped(line: int, body: range) -> Mark:
    """The condition of the `if` on this line is false."""
    return f"skipped {line} {body.start} {body.stop}"
