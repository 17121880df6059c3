"""Causes, coverage, warnings and text. All of it reads the verdict, and cannot change it."""
