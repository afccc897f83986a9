"""Runs, attempts, leases and what hangs on them."""

import sqlalchemy as sa
from alembic import op

from loadbook.control.migrations.first.parts import (
    ID,
    MOMENT,
    SCOPE,
    SERIAL,
    flag,
    key,
    names,
    of_attempt,
    one_of,
    refers,
    text,
)


def _partial(name: str, columns: list[str], condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, "attempts", columns, sqlite_where=where, postgresql_where=where)


def create_tables() -> None:
    op.create_table(
        "runs",
        *names(*SCOPE),
        sa.Column("run", sa.Integer(), autoincrement=False, nullable=False),
        *names("batch", "business_date", "status"),
        sa.Column("catalog_version", sa.Integer(), nullable=False),
        text("trigger"),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("ended_at", MOMENT),
        sa.Column("failed_calls", sa.Integer(), nullable=False),
        sa.Column("stopped_because", sa.UnicodeText()),
        one_of("runs", "status", "running stopping succeeded failed stopped"),
        refers("runs", "catalog_version", "catalog_versions", "version"),
        key("runs", "run"),
        sa.UniqueConstraint(*SCOPE, "batch", "business_date", name="runs_one_per_date"),
    )
    op.create_table(
        "attempts",
        sa.Column("serial", SERIAL, sa.Identity(), nullable=False),
        sa.Column("id", ID, nullable=False),
        *names(*SCOPE, "kind"),
        sa.Column("run", sa.Integer()),
        *names("job"),
        sa.Column("attempt", sa.Integer(), nullable=False),
        *names("status"),
        flag("attempts", "again"),
        flag("attempts", "abandoned"),
        sa.Column("catalog_version", sa.Integer(), nullable=False),
        sa.Column("call", ID, nullable=False),
        text("trigger"),
        text("started_by"),
        text("host"),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("ended_at", MOMENT),
        sa.Column("seconds", sa.Double()),
        sa.Column("rows_written", sa.BigInteger(), nullable=False),
        sa.Column("rows_read", sa.BigInteger(), nullable=False),
        sa.Column("rows_inserted", sa.BigInteger(), nullable=False),
        sa.Column("rows_updated", sa.BigInteger(), nullable=False),
        sa.Column("rows_unchanged", sa.BigInteger(), nullable=False),
        sa.Column("rows_duplicate", sa.BigInteger(), nullable=False),
        sa.Column("rows_rejected", sa.BigInteger(), nullable=False),
        sa.Column("rows_filtered", sa.BigInteger(), nullable=False),
        sa.Column("rows_flagged", sa.BigInteger(), nullable=False),
        sa.Column("rows_deleted", sa.BigInteger(), nullable=False),
        sa.Column("requests", sa.BigInteger()),
        sa.Column("retries", sa.BigInteger()),
        sa.Column("seconds_throttled", sa.Double()),
        sa.Column("rows_pulled", sa.BigInteger()),
        sa.Column("rows_distinct", sa.BigInteger()),
        sa.Column("watermark_from", sa.UnicodeText()),
        sa.Column("watermark_to", sa.UnicodeText()),
        flag("attempts", "committed"),
        sa.Column("error", sa.UnicodeText()),
        text("spec"),
        sa.Column("parameters", sa.UnicodeText()),
        sa.Column("output", sa.UnicodeText()),
        one_of(
            "attempts", "kind", "load task reset adopt repair backfill rollback verify maintain"
        ),
        one_of("attempts", "status", "running succeeded failed cancelled unknown"),
        refers("attempts", "catalog_version", "catalog_versions", "version"),
        refers("attempts", "run", "runs", "run"),
        sa.PrimaryKeyConstraint("serial", name="attempts_key"),
        sa.UniqueConstraint("id", name="attempts_one_per_id"),
    )
    op.create_index("attempts_by_job", "attempts", [*SCOPE, "job", "serial"])
    op.create_index("attempts_by_run", "attempts", [*SCOPE, "run", "job", "attempt"])
    op.create_index("attempts_by_time", "attempts", [*SCOPE, "started_at", "job"])
    _partial("attempts_unended", ["call"], "ended_at IS NULL")
    _partial("attempts_failed", [*SCOPE, "serial", "job"], "status IN ('failed', 'unknown')")
    op.create_table(
        "calls",
        sa.Column("id", ID, nullable=False),
        *names(*SCOPE),
        sa.Column("run", sa.Integer()),
        sa.Column("batch", sa.Unicode()),
        text("host"),
        text("pid_space"),
        sa.Column("pid", sa.BigInteger(), nullable=False),
        sa.Column("process_started", sa.Double(), nullable=False),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("expires_at", MOMENT, nullable=False),
        sa.Column("stop_because", sa.UnicodeText()),
        refers("calls", "run", "runs", "run"),
        sa.PrimaryKeyConstraint("id", name="calls_key"),
    )
    op.create_table(
        "interventions",
        sa.Column("serial", SERIAL, sa.Identity(), nullable=False),
        *names(*SCOPE, "kind"),
        sa.Column("job", sa.Unicode()),
        sa.Column("run", sa.Integer()),
        sa.Column("made_at", MOMENT, nullable=False),
        text("made_by"),
        text("host"),
        sa.Column("reason", sa.UnicodeText()),
        one_of("interventions", "kind", "pause unpause stop abandon"),
        refers("interventions", "run", "runs", "run"),
        sa.PrimaryKeyConstraint("serial", name="interventions_key"),
    )
    op.create_table(
        "job_states",
        *names(*SCOPE, "job"),
        sa.Column("last_attempt", SERIAL),
        sa.Column("last_success", SERIAL),
        sa.Column("last_failure", SERIAL),
        sa.Column("position_from", SERIAL),
        sa.Column("keys_scanned_at", MOMENT),
        sa.Column("blocked_in_run", sa.Integer()),
        sa.Column("blocked_because", sa.UnicodeText()),
        sa.Column("pause", SERIAL),
        of_attempt("job_states", "last_attempt"),
        of_attempt("job_states", "last_failure"),
        of_attempt("job_states", "last_success"),
        of_attempt("job_states", "position_from"),
        sa.ForeignKeyConstraint(
            ["pause"], ["interventions.serial"], name="job_states_pause_exists"
        ),
        key("job_states", "job"),
    )
    op.create_table(
        "leases",
        text("address"),
        sa.Column("call", ID),
        sa.Column("attempt", ID),
        sa.Column("unfenced", ID),
        sa.Column("uses", sa.Unicode()),
        sa.Column("also_uses", sa.Unicode()),
        sa.ForeignKeyConstraint(["call"], ["calls.id"], name="leases_call_exists"),
        sa.PrimaryKeyConstraint("address", name="leases_key"),
    )
    op.create_table(
        "borrowed_slots",
        sa.Column("loan", ID, nullable=False),
        *names("connection"),
        sa.Column("call", ID, nullable=False),
        sa.Column("slots", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["call"], ["calls.id"], name="borrowed_slots_call_exists", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("loan", "connection", name="borrowed_slots_key"),
    )
    op.create_table(
        "notes",
        sa.Column("attempt_serial", SERIAL, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("noted_at", MOMENT, nullable=False),
        *names("kind"),
        text("message"),
        one_of("notes", "kind", "info warning drift traceback"),
        of_attempt("notes", "attempt_serial"),
        sa.PrimaryKeyConstraint("attempt_serial", "position", name="notes_key"),
    )
    op.create_table(
        "remote_runs",
        sa.Column("attempt_serial", SERIAL, nullable=False),
        *names("token"),
        text("place"),
        sa.Column("asked_at", MOMENT, nullable=False),
        sa.Column("remote_id", sa.UnicodeText()),
        sa.Column("link", sa.UnicodeText()),
        flag("remote_runs", "is_open"),
        of_attempt("remote_runs", "attempt_serial"),
        sa.PrimaryKeyConstraint("attempt_serial", "token", name="remote_runs_key"),
    )
    op.create_index("remote_runs_by_open", "remote_runs", ["is_open"])
    op.create_index("remote_runs_by_place", "remote_runs", ["place", "asked_at"])
    op.create_table(
        "activity_errors",
        sa.Column("attempt_serial", SERIAL, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        *(text(name) for name in ("name", "type", "code", "message", "id")),
        of_attempt("activity_errors", "attempt_serial"),
        sa.PrimaryKeyConstraint("attempt_serial", "position", name="activity_errors_key"),
    )
