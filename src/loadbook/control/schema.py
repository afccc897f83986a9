"""The control tables. A change here needs a migration, and a new REVISION."""

from dataclasses import fields
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Identity,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Unicode,
    UniqueConstraint,
)

from loadbook.control.column_types import Moment, Prose
from loadbook.model.counts import Counts

REVISION = "0001"
REVISION_TABLE = "schema_revision"
POSTGRES_SCHEMA = "loadbook"

COUNT_COLUMNS = {item.name: f"rows_{item.name}" for item in fields(Counts)}

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_key",
        "fk": "%(table_name)s_%(constraint_name)s",
        "ck": "%(table_name)s_%(constraint_name)s",
        "uq": "%(table_name)s_%(constraint_name)s",
    }
)

_Name = Unicode()
_Id = String(32)
_Serial = BigInteger().with_variant(Integer(), "sqlite")  # only INTEGER numbers itself there


def _scope(*, key: bool = True) -> list[Column[Any]]:
    names = ("project", "environment")
    return [Column(name, _Name, primary_key=key, nullable=False) for name in names]


def _refers(column: str, to: str) -> ForeignKeyConstraint:
    """A foreign key within one project and environment."""
    table = to.split(".")[0]
    return ForeignKeyConstraint(
        ["project", "environment", column],
        [f"{table}.project", f"{table}.environment", to],
        name=f"{column}_exists",
    )


def _one_of(column: str, *values: str) -> CheckConstraint:
    listed = ", ".join(f"'{value}'" for value in values)
    return CheckConstraint(f"{column} IN ({listed})", name=f"{column}_is_known")


def _flag(name: str) -> Column[bool]:
    return Column(name, Boolean(create_constraint=True, name=f"{name}_is_boolean"), nullable=False)


def _catalog_table(name: str, *parts: Any) -> Table:
    """A table that holds the newest version's facts."""
    return Table(
        name,
        metadata,
        *_scope(),
        *parts,
        Column("version", Integer, nullable=False),
        _refers("version", "catalog_versions.version"),
    )


catalog_versions = Table(
    "catalog_versions",
    metadata,
    *_scope(),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("published_at", Moment, nullable=False),
    Column("published_by", Prose, nullable=False),
    Column("git_commit", Prose),
    _flag("restored"),  # published to undo an edit by hand
    Column("digest", String(64), nullable=False),  # of this version's specs
    Column("seal", String(64), nullable=False),  # of every catalog row, once this was published
    CheckConstraint("version >= 1", name="version_from_one"),
)

catalog_changes = Table(
    "catalog_changes",
    metadata,
    *_scope(),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("section", _Name, primary_key=True),
    Column("name", _Name, primary_key=True),  # empty for a section that is kept whole
    Column("spec", Prose),  # JSON; null where this version removed it
    _refers("version", "catalog_versions.version"),
)

catalog_connections = _catalog_table(
    "catalog_connections",
    Column("connection", _Name, primary_key=True),
    Column("type", _Name, nullable=False),
    _flag("enabled"),
    Column("max_parallel", BigInteger),
    Column("spec", Prose, nullable=False),
    CheckConstraint("max_parallel >= 1", name="max_parallel_from_one"),
)

catalog_stages = _catalog_table(
    "catalog_stages",
    Column("stage", _Name, primary_key=True),
    Column("position", Integer, nullable=False),
    _flag("enabled"),
    UniqueConstraint("project", "environment", "position", name="one_per_position"),
)

catalog_batches = _catalog_table(
    "catalog_batches",
    Column("batch", _Name, primary_key=True),
    _flag("enabled"),
    Column("schedule", Prose),
    Column("timezone", Prose),
    Column("on_failure", _Name, nullable=False),
    Column("spec", Prose, nullable=False),
    _one_of("on_failure", "stop", "dependents", "continue"),
)

catalog_batch_stages = _catalog_table(
    "catalog_batch_stages",
    Column("batch", _Name, primary_key=True),
    Column("stage", _Name, primary_key=True),
    _refers("batch", "catalog_batches.batch"),
    _refers("stage", "catalog_stages.stage"),
)

# A table rather than a check, because other packages may add patterns.
catalog_patterns = _catalog_table("catalog_patterns", Column("pattern", _Name, primary_key=True))

catalog_jobs = _catalog_table(
    "catalog_jobs",
    Column("job", _Name, primary_key=True),
    Column("stage", _Name, nullable=False),
    _flag("enabled"),
    Column("source", _Name, nullable=False),
    Column("source_schema", Prose),
    Column("source_table", Prose, nullable=False),
    Column("target", _Name, nullable=False),
    Column("target_table", _Name, nullable=False),
    Column("pattern", _Name, nullable=False),
    Column("key_columns", Prose),  # lists are comma-separated here, and exact in `spec`
    Column("watermark_columns", Prose),
    Column("deletes", _Name),
    Column("on_drift", _Name, nullable=False),
    Column("depends_on", Prose),
    Column("tags", Prose),
    Column("owner", Prose),
    Column("description", Prose),
    Column("retries", BigInteger, nullable=False),
    Column("timeout_seconds", BigInteger),
    Column("sla_seconds", BigInteger),
    Column("spec", Prose, nullable=False),
    _refers("stage", "catalog_stages.stage"),
    _refers("source", "catalog_connections.connection"),
    _refers("target", "catalog_connections.connection"),
    _refers("pattern", "catalog_patterns.pattern"),
    UniqueConstraint("project", "environment", "target", "target_table", name="one_per_table"),
    _one_of("deletes", "hard", "soft", "ignore"),
    _one_of("on_drift", "evolve", "fail", "ignore"),
    CheckConstraint("retries >= 0", name="retries_from_zero"),
    CheckConstraint(
        "pattern <> 'incremental_by_watermark' OR coalesce(watermark_columns, '') <> ''",
        name="pattern_has_watermark",
    ),
    CheckConstraint(
        "pattern NOT IN ('snapshot_merge', 'scd2_merge') OR coalesce(key_columns, '') <> ''",
        name="pattern_has_keys",
    ),
)

catalog_dependencies = _catalog_table(
    "catalog_dependencies",
    Column("job", _Name, primary_key=True),
    Column("depends_on", _Name, primary_key=True),
    _refers("job", "catalog_jobs.job"),
    _refers("depends_on", "catalog_jobs.job"),
    CheckConstraint("job <> depends_on", name="not_on_itself"),
)

# Parents first.
FACT_TABLES = (
    catalog_connections,
    catalog_stages,
    catalog_batches,
    catalog_batch_stages,
    catalog_patterns,
    catalog_jobs,
    catalog_dependencies,
)
CATALOG_TABLES = (catalog_versions, catalog_changes, *FACT_TABLES)

runs = Table(
    "runs",
    metadata,
    *_scope(),
    Column("run", Integer, primary_key=True, autoincrement=False),
    Column("batch", _Name, nullable=False),
    Column("business_date", _Name, nullable=False),
    Column("status", _Name, nullable=False),
    Column("catalog_version", Integer, nullable=False),  # of the last call that had work to do
    Column("trigger", Prose, nullable=False),  # of the first call
    Column("started_at", Moment, nullable=False),
    Column("ended_at", Moment),
    _refers("catalog_version", "catalog_versions.version"),
    UniqueConstraint("project", "environment", "batch", "business_date", name="one_per_date"),
    _one_of("status", "running", "stopping", "succeeded", "failed", "stopped"),
)

# One row for each process that is at work now. It goes when the call ends or is found dead.
calls = Table(
    "calls",
    metadata,
    Column("id", _Id, primary_key=True),
    *_scope(key=False),
    Column("run", Integer),  # null for a reset
    Column("batch", _Name),
    Column("host", Prose, nullable=False),
    Column("pid_space", Prose, nullable=False),
    Column("pid", BigInteger, nullable=False),
    Column("process_started", Double, nullable=False),
    Column("started_at", Moment, nullable=False),
    Column("expires_at", Moment, nullable=False),  # by the database's clock
    _refers("run", "runs.run"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("serial", _Serial, Identity(), primary_key=True),  # in order of starting
    Column("id", _Id, nullable=False),  # as in the receipt
    *_scope(key=False),
    Column("kind", _Name, nullable=False),
    Column("run", Integer),  # null for a reset
    Column("job", _Name, nullable=False),
    Column("attempt", Integer, nullable=False),  # from 1 for each run and job
    Column("status", _Name, nullable=False),
    _flag("again"),  # the job had already succeeded in this run
    Column("catalog_version", Integer, nullable=False),
    Column("call", _Id, nullable=False),
    Column("trigger", Prose, nullable=False),
    Column("started_by", Prose, nullable=False),
    Column("host", Prose, nullable=False),
    Column("started_at", Moment, nullable=False),
    Column("ended_at", Moment),
    Column("seconds", Double),
    Column("rows_written", BigInteger, nullable=False),
    *(Column(name, BigInteger, nullable=False) for name in COUNT_COLUMNS.values()),
    Column("requests", BigInteger),  # these five are null unless the source is an API
    Column("retries", BigInteger),
    Column("seconds_throttled", Double),
    Column("rows_pulled", BigInteger),
    Column("rows_distinct", BigInteger),
    Column("watermark_from", Prose),
    Column("watermark_to", Prose),
    _flag("committed"),
    Column("error", Prose),
    Column("spec", Prose, nullable=False),  # JSON, with every default filled in
    _refers("run", "runs.run"),
    _refers("catalog_version", "catalog_versions.version"),
    UniqueConstraint("id", name="one_per_id"),
    _one_of("kind", "load", "reset"),
    _one_of("status", "running", "succeeded", "failed", "cancelled", "unknown"),
    Index("attempts_by_run", "project", "environment", "run", "job", "attempt"),
    Index("attempts_by_job", "project", "environment", "job", "serial"),
    Index("attempts_by_call", "call"),
)


def _attempt(name: str, **options: Any) -> Column[int]:
    return Column(name, _Serial, ForeignKey("attempts.serial", name=f"{name}_exists"), **options)


notes = Table(
    "notes",
    metadata,
    _attempt("attempt_serial", primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("noted_at", Moment, nullable=False),
    Column("kind", _Name, nullable=False),
    Column("message", Prose, nullable=False),
    _one_of("kind", "info", "warning", "drift", "traceback"),
)

# What is true of each job now, so that nothing has to search its attempts.
job_states = Table(
    "job_states",
    metadata,
    *_scope(),
    Column("job", _Name, primary_key=True),
    _attempt("last_attempt"),
    _attempt("last_success"),
    _attempt("last_failure"),
    _attempt("position_from"),  # the load or reset whose `watermark_to` stands
    Column("keys_scanned_at", Moment),
    Column("blocked_in_run", Integer),  # both are cleared by the next attempt
    Column("blocked_because", Prose),
)

# Shared by all projects and environments: a table has one address, whoever loads it.
leases = Table(
    "leases",
    metadata,
    Column("address", Prose, primary_key=True),
    Column("call", _Id, ForeignKey("calls.id", name="call_exists")),  # null: free
    Column("attempt", _Id),
    Column("unfenced", _Id),  # an earlier holder that could still wake up and commit
)

# One row for each API request that waits, is under way or still counts, and each pause after a
# 429. Shared like the leases: an API has one limit, whoever asks.
api_turns = Table(
    "api_turns",
    metadata,
    Column("id", _Serial, Identity(), primary_key=True),  # in order of asking
    Column("budget", _Name, nullable=False),
    Column("state", _Name, nullable=False),
    Column("host", Prose, nullable=False),
    Column("pid_space", Prose, nullable=False),
    Column("pid", BigInteger, nullable=False),
    Column("process_started", Double, nullable=False),
    Column("held_until", Moment, nullable=False),  # both by the database's clock
    Column("counts_until", Moment, nullable=False),
    _one_of("state", "waiting", "open", "spent", "pause"),
    Index("api_turns_by_state", "budget", "state", "counts_until"),
    Index("api_turns_by_end", "budget", "counts_until"),
    sqlite_autoincrement=True,  # a stalled holder must not find its number given to another
)
