"""Environments for the trainers: making them, stepping many at once, and restoring them."""
