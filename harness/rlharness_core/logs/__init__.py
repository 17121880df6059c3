"""Reading the log files that other tools write."""
