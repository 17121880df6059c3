"""Optuna studies over experiments and commands. Not public."""
