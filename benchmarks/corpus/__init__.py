"""Bugs and harmless refactors in real trainers, and what `rlharness check` says of each."""
