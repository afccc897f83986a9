"""A tour on generated data."""
