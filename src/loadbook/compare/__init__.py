"""Compare rows read with rows held, in DuckDB, which spills to disk. Knows no target."""
