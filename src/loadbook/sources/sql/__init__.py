"""Databases: one shared way of reading, and a thin file for each dialect."""
