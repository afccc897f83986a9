"""Compare rows read with rows held. Knows no source and no target.

The rows read wait in a `spool`. `in_arrow` decides what it can, and leaves the rest to
`in_duckdb`. `matching` holds what both are told and what they find."""
