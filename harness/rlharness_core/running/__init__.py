"""Turning experiments into jobs, and running those on local workers or a cluster."""
