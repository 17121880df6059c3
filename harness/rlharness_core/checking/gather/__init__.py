"""Carry out orders: check out the sides, run them, and replay them."""
