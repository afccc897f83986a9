"""Work out in DuckDB what a series of changes does to a target."""
