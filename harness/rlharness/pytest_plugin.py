"""Run rlharness checks from pytest."""
