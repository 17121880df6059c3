"""What is recorded, and the hooks into Python itself."""
