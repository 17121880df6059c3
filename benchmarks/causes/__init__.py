"""Plant one bug in the difference between two releases, and see whether a check names it."""
