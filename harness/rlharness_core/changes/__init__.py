"""Two versions of the code in, and one list of edits out. Start reading at `finding`."""
