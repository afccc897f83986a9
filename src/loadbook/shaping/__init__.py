"""Types, names, column rules and drift: pure functions on record batches."""
