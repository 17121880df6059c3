"""The values that every layer shares, and how they are printed."""
