"""Experiments, running, tracking, the probe, checks and statistics. Not public."""
