"""Storing runs, checks and studies in MLflow."""
