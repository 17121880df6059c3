"""Running two sides in lockstep, to tell rounding from a change."""
