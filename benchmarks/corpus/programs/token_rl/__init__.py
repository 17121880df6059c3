"""A small policy-gradient trainer over tokens that runs on one process, DDP or FSDP2."""
