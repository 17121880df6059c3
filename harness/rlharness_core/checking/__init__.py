"""Comparing two revisions of a trainer."""
