"""Questions put to the control database. Nothing here writes to it."""
