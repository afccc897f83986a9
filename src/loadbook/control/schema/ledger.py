"""The tables of what happened, and of what is under way."""

from dataclasses import fields

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    Table,
    TextClause,
    UniqueConstraint,
    event,
    text,
)

from loadbook.control.column_types import Moment, Prose
from loadbook.control.schema.parts import (
    ID,
    NAME,
    SERIAL,
    attempt_column,
    flag,
    metadata,
    one_of,
    refers,
    scope,
)
from loadbook.model.counts import Counts

OPERATIONS = ("reset", "adopt", "repair", "backfill", "rollback", "verify", "maintain")
COUNT_COLUMNS = {item.name: f"rows_{item.name}" for item in fields(Counts)}
# To use the index of failures, a query must spell this out: a bound value would not match.
FAILED = text("status IN ('failed', 'unknown')")


def _partial(name: str, *columns: str, where: TextClause) -> Index:
    """The condition is given late, since naming a dialect imports it, and every run would pay."""

    def narrow(index: Index, db: Connection, **_: object) -> None:
        index.dialect_kwargs[f"{db.dialect.name}_where"] = where

    index = Index(name, *columns)
    event.listen(index, "before_create", narrow)
    return index


runs = Table(
    "runs",
    metadata,
    *scope(),
    Column("run", Integer, primary_key=True, autoincrement=False),
    Column("batch", NAME, nullable=False),
    Column("business_date", NAME, nullable=False),
    Column("status", NAME, nullable=False),
    Column("catalog_version", Integer, nullable=False),  # of the last call that had work to do
    Column("trigger", Prose, nullable=False),  # of the first call
    Column("started_at", Moment, nullable=False),
    Column("ended_at", Moment),
    Column("failed_calls", Integer, nullable=False),  # in a row, under this catalog version
    Column("stopped_because", Prose),  # set by `stop`, and cleared by the next call
    refers("catalog_version", "catalog_versions.version"),
    UniqueConstraint("project", "environment", "batch", "business_date", name="one_per_date"),
    one_of("status", "running", "stopping", "succeeded", "failed", "stopped"),
)

# One row for each process that is at work now. It goes when the call ends or is found dead.
calls = Table(
    "calls",
    metadata,
    Column("id", ID, primary_key=True),
    *scope(key=False),
    Column("run", Integer),  # null for an operation, such as a reset
    Column("batch", NAME),
    Column("host", Prose, nullable=False),
    Column("pid_space", Prose, nullable=False),
    Column("pid", BigInteger, nullable=False),
    Column("process_started", Double, nullable=False),
    Column("started_at", Moment, nullable=False),
    Column("expires_at", Moment, nullable=False),  # by the database's clock
    Column("stop_because", Prose),  # another process asks it to stop
    refers("run", "runs.run"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("serial", SERIAL, Identity(), primary_key=True),  # in order of starting
    Column("id", ID, nullable=False),  # as in the receipt
    *scope(key=False),
    Column("kind", NAME, nullable=False),
    Column("run", Integer),  # null for an operation, such as a reset
    Column("job", NAME, nullable=False),
    Column("attempt", Integer, nullable=False),  # from 1 for each run and job
    Column("status", NAME, nullable=False),
    flag("again"),  # the job had already succeeded in this run
    flag("abandoned"),  # its run has since been started afresh
    Column("catalog_version", Integer, nullable=False),
    Column("call", ID, nullable=False),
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
    flag("committed"),
    Column("error", Prose),
    Column("spec", Prose, nullable=False),  # JSON, with every default filled in
    Column("parameters", Prose),  # JSON: what a task was given, with secrets by name
    Column("output", Prose),  # what it printed
    refers("run", "runs.run"),
    refers("catalog_version", "catalog_versions.version"),
    UniqueConstraint("id", name="one_per_id"),
    one_of("kind", "load", "task", *OPERATIONS),
    one_of("status", "running", "succeeded", "failed", "cancelled", "unknown"),
    Index("attempts_by_run", "project", "environment", "run", "job", "attempt"),
    Index("attempts_by_job", "project", "environment", "job", "serial"),
    Index("attempts_by_time", "project", "environment", "started_at", "job"),
    _partial("attempts_unended", "call", where=text("ended_at IS NULL")),
    _partial("attempts_failed", "project", "environment", "serial", "job", where=FAILED),
)


notes = Table(
    "notes",
    metadata,
    attempt_column("attempt_serial", primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("noted_at", Moment, nullable=False),
    Column("kind", NAME, nullable=False),
    Column("message", Prose, nullable=False),
    one_of("kind", "info", "warning", "drift", "traceback"),
)

# What people did by hand, and why.
interventions = Table(
    "interventions",
    metadata,
    Column("serial", SERIAL, Identity(), primary_key=True),
    *scope(key=False),
    Column("kind", NAME, nullable=False),
    Column("job", NAME),  # that was paused or unpaused
    Column("run", Integer),  # that was stopped or abandoned
    Column("made_at", Moment, nullable=False),
    Column("made_by", Prose, nullable=False),
    Column("host", Prose, nullable=False),
    Column("reason", Prose),
    refers("run", "runs.run"),
    one_of("kind", "pause", "unpause", "stop", "abandon"),
)

# What is true of each job now, so that nothing has to search its attempts.
job_states = Table(
    "job_states",
    metadata,
    *scope(),
    Column("job", NAME, primary_key=True),
    attempt_column("last_attempt"),
    attempt_column("last_success"),
    attempt_column("last_failure"),
    attempt_column("position_from"),  # the attempt whose `watermark_to` stands
    Column("keys_scanned_at", Moment),
    Column("blocked_in_run", Integer),  # both are cleared by the next attempt
    Column("blocked_because", Prose),
    Column("pause", SERIAL, ForeignKey("interventions.serial", name="pause_exists")),
)

# Shared by all projects and environments: a table has one address, whoever loads it.
# A task's address is made of its project, environment and name.
leases = Table(
    "leases",
    metadata,
    Column("address", Prose, primary_key=True),
    Column("call", ID, ForeignKey("calls.id", name="call_exists")),  # null: free
    Column("attempt", ID),
    Column("unfenced", ID),  # an earlier holder that could still wake up and commit
    Column("uses", NAME),  # the connections of which the attempt takes a slot while it runs
    Column("also_uses", NAME),
)
