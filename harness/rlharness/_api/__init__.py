"""The functions behind the commands, exported by `rlharness`."""
