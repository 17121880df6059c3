"""The options, orders, ledger and result of a check, as values."""
