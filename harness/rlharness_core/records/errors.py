"""The error that bad input raises."""


class UsageError(ValueError):
    """Bad input. The message is one line that names the cause and the fix; commands exit with 2."""
