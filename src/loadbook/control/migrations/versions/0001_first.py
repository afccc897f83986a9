"""The first control tables. A released migration is frozen: it never imports `schema`."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _scope() -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Unicode(), nullable=False) for name in ("project", "environment")]


def _flag(table: str, name: str) -> sa.Column[bool]:
    checked = sa.Boolean(create_constraint=True, name=f"{table}_{name}_is_boolean")
    return sa.Column(name, checked, nullable=False)


def _refers(table: str, column: str, parent: str, key: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        ["project", "environment", column],
        [f"{parent}.{name}" for name in ("project", "environment", key)],
        name=f"{table}_{column}_exists",
    )


def _of_attempt(table: str, column: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], ["attempts.serial"], name=f"{table}_{column}_exists")


def _text(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.UnicodeText(), nullable=False)


def _key(table: str, *columns: str) -> sa.PrimaryKeyConstraint:
    return sa.PrimaryKeyConstraint("project", "environment", *columns, name=f"{table}_key")


def _one_of(table: str, column: str, words: str) -> sa.CheckConstraint:
    listed = ", ".join(f"'{word}'" for word in words.split())
    return sa.CheckConstraint(f"{column} IN ({listed})", name=f"{table}_{column}_is_known")


def upgrade() -> None:
    op.create_table(
        "catalog_versions",
        *_scope(),
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("published_at", sa.DateTime(timezone=True), nullable=False),
        _text("published_by"),
        sa.Column("git_commit", sa.UnicodeText()),
        _flag("catalog_versions", "restored"),
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column("seal", sa.String(length=64), nullable=False),
        sa.CheckConstraint("version >= 1", name="catalog_versions_version_from_one"),
        _key("catalog_versions", "version"),
    )
    op.create_table(
        "catalog_batches",
        *_scope(),
        sa.Column("batch", sa.Unicode(), nullable=False),
        _flag("catalog_batches", "enabled"),
        sa.Column("schedule", sa.UnicodeText()),
        sa.Column("timezone", sa.UnicodeText()),
        sa.Column("on_failure", sa.Unicode(), nullable=False),
        _text("spec"),
        sa.Column("version", sa.Integer(), nullable=False),
        _one_of("catalog_batches", "on_failure", "stop dependents continue"),
        _refers("catalog_batches", "version", "catalog_versions", "version"),
        _key("catalog_batches", "batch"),
    )
    op.create_table(
        "catalog_changes",
        *_scope(),
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("section", sa.Unicode(), nullable=False),
        sa.Column("name", sa.Unicode(), nullable=False),
        sa.Column("spec", sa.UnicodeText()),
        _refers("catalog_changes", "version", "catalog_versions", "version"),
        _key("catalog_changes", "version", "section", "name"),
    )
    op.create_table(
        "catalog_connections",
        *_scope(),
        sa.Column("connection", sa.Unicode(), nullable=False),
        sa.Column("type", sa.Unicode(), nullable=False),
        _flag("catalog_connections", "enabled"),
        sa.Column("max_parallel", sa.BigInteger()),
        _text("spec"),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.CheckConstraint("max_parallel >= 1", name="catalog_connections_max_parallel_from_one"),
        _refers("catalog_connections", "version", "catalog_versions", "version"),
        _key("catalog_connections", "connection"),
    )
    op.create_table(
        "catalog_patterns",
        *_scope(),
        sa.Column("pattern", sa.Unicode(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        _refers("catalog_patterns", "version", "catalog_versions", "version"),
        _key("catalog_patterns", "pattern"),
    )
    op.create_table(
        "catalog_stages",
        *_scope(),
        sa.Column("stage", sa.Unicode(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        _flag("catalog_stages", "enabled"),
        sa.Column("version", sa.Integer(), nullable=False),
        _refers("catalog_stages", "version", "catalog_versions", "version"),
        _key("catalog_stages", "stage"),
        sa.UniqueConstraint(
            "project", "environment", "position", name="catalog_stages_one_per_position"
        ),
    )
    op.create_table(
        "runs",
        *_scope(),
        sa.Column("run", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("batch", sa.Unicode(), nullable=False),
        sa.Column("business_date", sa.Unicode(), nullable=False),
        sa.Column("status", sa.Unicode(), nullable=False),
        sa.Column("catalog_version", sa.Integer(), nullable=False),
        _text("trigger"),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sa.Column("failed_calls", sa.Integer(), nullable=False),
        sa.Column("stopped_because", sa.UnicodeText()),
        _one_of("runs", "status", "running stopping succeeded failed stopped"),
        _refers("runs", "catalog_version", "catalog_versions", "version"),
        _key("runs", "run"),
        sa.UniqueConstraint(
            "project", "environment", "batch", "business_date", name="runs_one_per_date"
        ),
    )
    op.create_table(
        "attempts",
        sa.Column("serial", SERIAL, sa.Identity(), nullable=False),
        sa.Column("id", sa.String(length=32), nullable=False),
        *_scope(),
        sa.Column("kind", sa.Unicode(), nullable=False),
        sa.Column("run", sa.Integer()),
        sa.Column("job", sa.Unicode(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("status", sa.Unicode(), nullable=False),
        _flag("attempts", "again"),
        _flag("attempts", "abandoned"),
        sa.Column("catalog_version", sa.Integer(), nullable=False),
        sa.Column("call", sa.String(length=32), nullable=False),
        _text("trigger"),
        _text("started_by"),
        _text("host"),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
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
        _flag("attempts", "committed"),
        sa.Column("error", sa.UnicodeText()),
        _text("spec"),
        sa.Column("parameters", sa.UnicodeText()),
        sa.Column("output", sa.UnicodeText()),
        _one_of(
            "attempts", "kind", "load task reset adopt repair backfill rollback verify maintain"
        ),
        _one_of("attempts", "status", "running succeeded failed cancelled unknown"),
        _refers("attempts", "catalog_version", "catalog_versions", "version"),
        _refers("attempts", "run", "runs", "run"),
        sa.PrimaryKeyConstraint("serial", name="attempts_key"),
        sa.UniqueConstraint("id", name="attempts_one_per_id"),
    )
    op.create_index("attempts_by_call", "attempts", ["call"])
    op.create_index("attempts_by_job", "attempts", ["project", "environment", "job", "serial"])
    op.create_index(
        "attempts_by_run", "attempts", ["project", "environment", "run", "job", "attempt"]
    )
    op.create_table(
        "calls",
        sa.Column("id", sa.String(length=32), nullable=False),
        *_scope(),
        sa.Column("run", sa.Integer()),
        sa.Column("batch", sa.Unicode()),
        _text("host"),
        _text("pid_space"),
        sa.Column("pid", sa.BigInteger(), nullable=False),
        sa.Column("process_started", sa.Double(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("stop_because", sa.UnicodeText()),
        _refers("calls", "run", "runs", "run"),
        sa.PrimaryKeyConstraint("id", name="calls_key"),
    )
    op.create_table(
        "catalog_batch_stages",
        *_scope(),
        sa.Column("batch", sa.Unicode(), nullable=False),
        sa.Column("stage", sa.Unicode(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        _refers("catalog_batch_stages", "batch", "catalog_batches", "batch"),
        _refers("catalog_batch_stages", "stage", "catalog_stages", "stage"),
        _refers("catalog_batch_stages", "version", "catalog_versions", "version"),
        _key("catalog_batch_stages", "batch", "stage"),
    )
    op.create_table(
        "catalog_jobs",
        *_scope(),
        sa.Column("job", sa.Unicode(), nullable=False),
        sa.Column("stage", sa.Unicode(), nullable=False),
        _flag("catalog_jobs", "enabled"),
        sa.Column("kind", sa.Unicode(), nullable=False),
        sa.Column("connection", sa.Unicode()),
        sa.Column("runs", sa.UnicodeText()),
        sa.Column("source", sa.Unicode()),
        sa.Column("source_schema", sa.UnicodeText()),
        sa.Column("source_table", sa.UnicodeText()),
        sa.Column("target", sa.Unicode()),
        sa.Column("target_table", sa.Unicode()),
        sa.Column("pattern", sa.Unicode()),
        sa.Column("key_columns", sa.UnicodeText()),
        sa.Column("watermark_columns", sa.UnicodeText()),
        sa.Column("deletes", sa.Unicode()),
        sa.Column("on_drift", sa.Unicode()),
        sa.Column("depends_on", sa.UnicodeText()),
        sa.Column("tags", sa.UnicodeText()),
        sa.Column("owner", sa.UnicodeText()),
        sa.Column("description", sa.UnicodeText()),
        sa.Column("retries", sa.BigInteger(), nullable=False),
        sa.Column("timeout_seconds", sa.BigInteger()),
        sa.Column("sla_seconds", sa.BigInteger()),
        _text("spec"),
        sa.Column("version", sa.Integer(), nullable=False),
        _one_of("catalog_jobs", "deletes", "hard soft ignore"),
        _one_of("catalog_jobs", "on_drift", "evolve fail ignore"),
        sa.CheckConstraint(
            "pattern <> 'incremental_by_watermark' OR coalesce(watermark_columns, '') <> ''",
            name="catalog_jobs_pattern_has_watermark",
        ),
        sa.CheckConstraint(
            "pattern NOT IN ('snapshot_merge', 'scd2_merge', 'cdc_merge') "
            "OR coalesce(key_columns, '') <> ''",
            name="catalog_jobs_pattern_has_keys",
        ),
        sa.CheckConstraint("retries >= 0", name="catalog_jobs_retries_from_zero"),
        _one_of("catalog_jobs", "kind", "load python sql procedure notebook pipeline job"),
        sa.CheckConstraint(
            "kind <> 'load' OR "
            "(source || source_table || target || target_table || pattern || on_drift) IS NOT NULL",
            name="catalog_jobs_load_is_whole",
        ),
        sa.CheckConstraint("kind = 'load' OR runs IS NOT NULL", name="catalog_jobs_task_is_whole"),
        _refers("catalog_jobs", "connection", "catalog_connections", "connection"),
        _refers("catalog_jobs", "pattern", "catalog_patterns", "pattern"),
        _refers("catalog_jobs", "source", "catalog_connections", "connection"),
        _refers("catalog_jobs", "stage", "catalog_stages", "stage"),
        _refers("catalog_jobs", "target", "catalog_connections", "connection"),
        _refers("catalog_jobs", "version", "catalog_versions", "version"),
        _key("catalog_jobs", "job"),
        sa.UniqueConstraint(
            "project", "environment", "target", "target_table", name="catalog_jobs_one_per_table"
        ),
    )
    op.create_table(
        "catalog_dependencies",
        *_scope(),
        sa.Column("job", sa.Unicode(), nullable=False),
        sa.Column("depends_on", sa.Unicode(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.CheckConstraint("job <> depends_on", name="catalog_dependencies_not_on_itself"),
        _refers("catalog_dependencies", "depends_on", "catalog_jobs", "job"),
        _refers("catalog_dependencies", "job", "catalog_jobs", "job"),
        _refers("catalog_dependencies", "version", "catalog_versions", "version"),
        _key("catalog_dependencies", "job", "depends_on"),
    )
    op.create_table(
        "interventions",
        sa.Column("serial", SERIAL, sa.Identity(), nullable=False),
        *_scope(),
        sa.Column("kind", sa.Unicode(), nullable=False),
        sa.Column("job", sa.Unicode()),
        sa.Column("run", sa.Integer()),
        sa.Column("made_at", sa.DateTime(timezone=True), nullable=False),
        _text("made_by"),
        _text("host"),
        sa.Column("reason", sa.UnicodeText()),
        _one_of("interventions", "kind", "pause unpause stop abandon"),
        _refers("interventions", "run", "runs", "run"),
        sa.PrimaryKeyConstraint("serial", name="interventions_key"),
    )
    op.create_table(
        "job_states",
        *_scope(),
        sa.Column("job", sa.Unicode(), nullable=False),
        sa.Column("last_attempt", SERIAL),
        sa.Column("last_success", SERIAL),
        sa.Column("last_failure", SERIAL),
        sa.Column("position_from", SERIAL),
        sa.Column("keys_scanned_at", sa.DateTime(timezone=True)),
        sa.Column("blocked_in_run", sa.Integer()),
        sa.Column("blocked_because", sa.UnicodeText()),
        sa.Column("pause", SERIAL),
        _of_attempt("job_states", "last_attempt"),
        _of_attempt("job_states", "last_failure"),
        _of_attempt("job_states", "last_success"),
        _of_attempt("job_states", "position_from"),
        sa.ForeignKeyConstraint(
            ["pause"], ["interventions.serial"], name="job_states_pause_exists"
        ),
        _key("job_states", "job"),
    )
    op.create_table(
        "leases",
        _text("address"),
        sa.Column("call", sa.String(length=32)),
        sa.Column("attempt", sa.String(length=32)),
        sa.Column("unfenced", sa.String(length=32)),
        sa.Column("uses", sa.Unicode()),
        sa.Column("also_uses", sa.Unicode()),
        sa.ForeignKeyConstraint(["call"], ["calls.id"], name="leases_call_exists"),
        sa.PrimaryKeyConstraint("address", name="leases_key"),
    )
    op.create_table(
        "notes",
        sa.Column("attempt_serial", SERIAL, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("noted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("kind", sa.Unicode(), nullable=False),
        _text("message"),
        _one_of("notes", "kind", "info warning drift traceback"),
        _of_attempt("notes", "attempt_serial"),
        sa.PrimaryKeyConstraint("attempt_serial", "position", name="notes_key"),
    )
    op.create_table(
        "remote_runs",
        sa.Column("attempt_serial", SERIAL, nullable=False),
        sa.Column("token", sa.Unicode(), nullable=False),
        _text("place"),
        sa.Column("asked_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("remote_id", sa.UnicodeText()),
        sa.Column("link", sa.UnicodeText()),
        _flag("remote_runs", "is_open"),
        _of_attempt("remote_runs", "attempt_serial"),
        sa.PrimaryKeyConstraint("attempt_serial", "token", name="remote_runs_key"),
    )
    op.create_index("remote_runs_by_open", "remote_runs", ["is_open"])
    op.create_index("remote_runs_by_place", "remote_runs", ["place", "asked_at"])
    op.create_table(
        "activity_errors",
        sa.Column("attempt_serial", SERIAL, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        *(_text(name) for name in ("name", "type", "code", "message", "id")),
        _of_attempt("activity_errors", "attempt_serial"),
        sa.PrimaryKeyConstraint("attempt_serial", "position", name="activity_errors_key"),
    )
    op.create_table(
        "api_turns",
        sa.Column("id", SERIAL, sa.Identity(), nullable=False),
        sa.Column("budget", sa.Unicode(), nullable=False),
        sa.Column("state", sa.Unicode(), nullable=False),
        _text("host"),
        _text("pid_space"),
        sa.Column("pid", sa.BigInteger(), nullable=False),
        sa.Column("process_started", sa.Double(), nullable=False),
        sa.Column("held_until", sa.DateTime(timezone=True), nullable=False),
        sa.Column("counts_until", sa.DateTime(timezone=True), nullable=False),
        _one_of("api_turns", "state", "waiting open spent pause"),
        sa.PrimaryKeyConstraint("id", name="api_turns_key"),
        sqlite_autoincrement=True,
    )
    op.create_index("api_turns_by_state", "api_turns", ["budget", "state", "counts_until"])
    op.create_index("api_turns_by_end", "api_turns", ["budget", "counts_until"])
