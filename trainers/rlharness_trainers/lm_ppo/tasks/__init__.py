"""The tasks of the presets: their prompts, rewards and models."""
