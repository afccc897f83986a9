"""Bring a control database to this release's schema. Alembic is imported only to migrate."""

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, select

from loadbook.control import schema
from loadbook.control.database import Database
from loadbook.control.triggers import create_triggers
from loadbook.control.views import VIEWS, create_views
from loadbook.errors import LoadbookError

MIGRATIONS = Path(__file__).with_name("migrations")

# Alembic's own version table.
revision_table = Table(
    schema.REVISION_TABLE,
    MetaData(),
    Column("version_num", String(32)),
    PrimaryKeyConstraint("version_num", name=f"{schema.REVISION_TABLE}_pkc"),
)


def ensure_current(database: Database) -> None:
    with database.read() as db:
        stored = _stored_revision(database, db)
        if stored == schema.REVISION:
            return
        if stored is None and database.is_sqlite:
            _refuse_foreign_file(database, db)
    with database.restructure() as db:
        stored = _stored_revision(database, db)  # another process may have got here first
        if stored == schema.REVISION:
            return
        if database.is_sqlite:
            _drop_derived(db)
        else:
            _enter_schema(db)
        if stored is None:
            schema.metadata.create_all(db, checkfirst=False)
            revision_table.create(db, checkfirst=True)
            db.execute(revision_table.insert().values(version_num=schema.REVISION))
        else:
            migrate(db)
        create_derived(db)


def create_derived(db: Connection) -> None:
    """Views and triggers follow from the tables, so no migration has to mention them."""
    create_views(db)
    if db.dialect.name == "sqlite":
        create_triggers(db)


def migrate(db: Connection) -> None:
    """Run the missing migrations, inside the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")


def _stored_revision(database: Database, db: Connection) -> str | None:
    name = schema.REVISION_TABLE
    exists = (
        f"SELECT 1 FROM sqlite_master WHERE name = '{name}'"
        if database.is_sqlite
        else "SELECT 1 FROM pg_catalog.pg_tables "
        f"WHERE schemaname = '{schema.POSTGRES_SCHEMA}' AND tablename = '{name}'"
    )
    if not db.exec_driver_sql(exists).first():
        return None
    stored: str | None = db.scalar(select(revision_table.c.version_num))
    if stored is not None and stored > schema.REVISION:
        raise LoadbookError(
            f"The control database ({database.where}) was upgraded by a newer loadbook: it is at "
            f"revision {stored}, and this release knows {schema.REVISION}. Upgrade loadbook."
        )
    return stored


def _refuse_foreign_file(database: Database, db: Connection) -> None:
    if db.exec_driver_sql("SELECT 1 FROM sqlite_master").first():
        raise LoadbookError(
            f"{database.where} holds other tables and is not a control database. "
            "Give `control:` in loadbook.yaml a file of its own."
        )


def _drop_derived(db: Connection) -> None:
    """SQLite cannot rebuild a table that a view or trigger names."""
    ours = "SELECT name FROM sqlite_master WHERE type = 'trigger' AND sql LIKE '%FOREIGN KEY%'"
    for trigger in db.exec_driver_sql(ours).scalars().all():
        db.exec_driver_sql(f"DROP TRIGGER {db.dialect.identifier_preparer.quote(trigger)}")
    for view in VIEWS:
        db.exec_driver_sql(f"DROP VIEW IF EXISTS {view}")


def _enter_schema(db: Connection) -> None:
    name = schema.POSTGRES_SCHEMA
    # IF NOT EXISTS would need the right to create schemas even where one was made for us.
    if not db.exec_driver_sql(f"SELECT 1 FROM pg_namespace WHERE nspname = '{name}'").first():
        db.exec_driver_sql(f"CREATE SCHEMA {name}")
    db.exec_driver_sql(f"SET LOCAL search_path = {name}")
    db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
