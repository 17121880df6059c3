"""The patches for each library that a trainer may import."""
