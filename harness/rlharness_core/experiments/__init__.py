"""What to train: experiment files, presets, overrides and their validation."""
