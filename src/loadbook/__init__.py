"""Load tables into a lakehouse from rows of facts."""
