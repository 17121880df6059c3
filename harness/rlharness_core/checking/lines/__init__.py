"""Which lines a change touches, and which of them ran."""
