"""What the probe and the driver share. It is all that the driver imports of the probe."""
