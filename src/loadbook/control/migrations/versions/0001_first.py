"""The first control tables."""

from loadbook.control.migrations.first import catalog, ledger, services

revision = "0001"
down_revision = None


def upgrade() -> None:
    catalog.create_tables()
    ledger.create_tables()
    services.create_tables()
