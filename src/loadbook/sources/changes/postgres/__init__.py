"""PostgreSQL's change log, read through the built-in pgoutput plug-in."""
