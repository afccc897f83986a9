"""Change a table outside a run: adopt, reset, backfill, rollback, rejects and maintain."""
