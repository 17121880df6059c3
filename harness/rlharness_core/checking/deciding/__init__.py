"""The verdict for one seed, as a pure function of the evidence. Start reading at `seed.py`."""
