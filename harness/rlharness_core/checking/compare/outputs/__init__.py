"""What a run logged and saved, read without running any of its code, and compared by content."""
