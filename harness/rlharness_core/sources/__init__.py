"""Versions of the user's code: recording them, checking them out and comparing them."""
