"""Messages that were written for the terminal, as sentences on a page."""

import re

from rlharness_reports.page import Mono, Span


def prose(message: str) -> tuple[Span, ...]:
    """A message written for the terminal, with its `quoted commands` set as code."""
    parts = re.split(r"`([^`\n]+)`", message)
    return tuple(Mono(part) if index % 2 else part for index, part in enumerate(parts) if part)


def sentence(message: str, *, capital: bool = True) -> str:
    """The message with a full stop, and with a capital unless it opens with an identifier."""
    message = message.strip()
    if capital and re.match(r"[a-z]+[ ,]", message):
        message = message[0].upper() + message[1:]
    return message if not message or message.endswith((".", "?", "!")) else f"{message}."
