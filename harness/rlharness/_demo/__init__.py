"""The small trainer that `rlharness demo` checks, and the changes that it makes to it."""
