"""Test whether a trainer keeps the promises of the protocol."""
