"""Ledgers in, and the next order or the verdict out. Start reading at `decision`."""
