"""Alembic's scripts. A released one is frozen, and so never imports `schema`."""
