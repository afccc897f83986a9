"""A PostgreSQL database as a target."""

from loadbook.targets.postgres.table import PostgresTarget

__all__ = ["PostgresTarget"]
