"""JSON records as a table: `values` parses, `flatten` finds the columns, `spool` keeps the rows."""
