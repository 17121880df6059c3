"""Two runs in, and rows out: pairing, errors and file formats. It excuses nothing."""
