"""A DuckDB file as a target."""

from loadbook.targets.duckdb.table import DuckdbTarget

__all__ = ["DuckdbTarget"]
