"""Loads that apply changes: from a database's own log, or from a change table."""
