"""Find which edit of a change causes its first difference: prune, rank, confirm by undoing."""
