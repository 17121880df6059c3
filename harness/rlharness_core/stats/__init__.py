"""Statistics over seeds, as functions of arrays and histories. Nothing here does I/O."""
