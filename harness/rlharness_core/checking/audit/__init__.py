"""Intervene in one trainer, and test what any correct one must satisfy."""
