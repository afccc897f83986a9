"""Rules that span several fields, jobs or connections."""
