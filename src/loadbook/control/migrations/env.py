"""Alembic runs this file. `upgrade.migrate` hands it a connection that is in a transaction."""

from alembic import context

from loadbook.control.schema import REVISION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=REVISION_TABLE)
context.run_migrations()
