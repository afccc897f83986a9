"""The published specs."""

import sqlalchemy as sa
from alembic import op

from loadbook.control.migrations.first.parts import (
    MOMENT,
    SCOPE,
    flag,
    key,
    names,
    one_of,
    refers,
    text,
)


def create_tables() -> None:
    op.create_table(
        "catalog_versions",
        *names(*SCOPE),
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("published_at", MOMENT, nullable=False),
        text("published_by"),
        sa.Column("git_commit", sa.UnicodeText()),
        flag("catalog_versions", "restored"),
        sa.Column("digest", sa.String(length=32), nullable=False),
        sa.Column("seal", sa.String(length=32), nullable=False),
        sa.CheckConstraint("version >= 1", name="catalog_versions_version_from_one"),
        key("catalog_versions", "version"),
    )
    op.create_table(
        "catalog_batches",
        *names(*SCOPE, "batch"),
        flag("catalog_batches", "enabled"),
        sa.Column("schedule", sa.UnicodeText()),
        sa.Column("timezone", sa.UnicodeText()),
        *names("on_failure"),
        text("spec"),
        sa.Column("version", sa.Integer(), nullable=False),
        one_of("catalog_batches", "on_failure", "stop dependents continue"),
        refers("catalog_batches", "version", "catalog_versions", "version"),
        key("catalog_batches", "batch"),
    )
    op.create_table(
        "catalog_changes",
        *names(*SCOPE),
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        *names("section", "name"),
        sa.Column("spec", sa.UnicodeText()),
        refers("catalog_changes", "version", "catalog_versions", "version"),
        key("catalog_changes", "version", "section", "name"),
    )
    op.create_table(
        "catalog_connections",
        *names(*SCOPE, "connection", "type"),
        flag("catalog_connections", "enabled"),
        sa.Column("max_parallel", sa.BigInteger()),
        text("spec"),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.CheckConstraint("max_parallel >= 1", name="catalog_connections_max_parallel_from_one"),
        refers("catalog_connections", "version", "catalog_versions", "version"),
        key("catalog_connections", "connection"),
    )
    op.create_table(
        "catalog_patterns",
        *names(*SCOPE, "pattern"),
        sa.Column("version", sa.Integer(), nullable=False),
        refers("catalog_patterns", "version", "catalog_versions", "version"),
        key("catalog_patterns", "pattern"),
    )
    op.create_table(
        "catalog_stages",
        *names(*SCOPE, "stage"),
        sa.Column("position", sa.Integer(), nullable=False),
        flag("catalog_stages", "enabled"),
        sa.Column("version", sa.Integer(), nullable=False),
        refers("catalog_stages", "version", "catalog_versions", "version"),
        key("catalog_stages", "stage"),
        sa.UniqueConstraint(*SCOPE, "position", name="catalog_stages_one_per_position"),
    )
    op.create_table(
        "catalog_batch_stages",
        *names(*SCOPE, "batch", "stage"),
        sa.Column("version", sa.Integer(), nullable=False),
        refers("catalog_batch_stages", "batch", "catalog_batches", "batch"),
        refers("catalog_batch_stages", "stage", "catalog_stages", "stage"),
        refers("catalog_batch_stages", "version", "catalog_versions", "version"),
        key("catalog_batch_stages", "batch", "stage"),
    )
    op.create_table(
        "catalog_jobs",
        *names(*SCOPE, "job", "stage"),
        flag("catalog_jobs", "enabled"),
        *names("kind"),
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
        text("spec"),
        sa.Column("version", sa.Integer(), nullable=False),
        one_of("catalog_jobs", "deletes", "hard soft ignore"),
        one_of("catalog_jobs", "on_drift", "evolve fail ignore"),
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
        one_of("catalog_jobs", "kind", "load python sql procedure notebook pipeline job"),
        sa.CheckConstraint(
            "kind <> 'load' OR "
            "(source || source_table || target || target_table || pattern || on_drift) IS NOT NULL",
            name="catalog_jobs_load_is_whole",
        ),
        sa.CheckConstraint("kind = 'load' OR runs IS NOT NULL", name="catalog_jobs_task_is_whole"),
        refers("catalog_jobs", "connection", "catalog_connections", "connection"),
        refers("catalog_jobs", "pattern", "catalog_patterns", "pattern"),
        refers("catalog_jobs", "source", "catalog_connections", "connection"),
        refers("catalog_jobs", "stage", "catalog_stages", "stage"),
        refers("catalog_jobs", "target", "catalog_connections", "connection"),
        refers("catalog_jobs", "version", "catalog_versions", "version"),
        key("catalog_jobs", "job"),
        sa.UniqueConstraint(*SCOPE, "target", "target_table", name="catalog_jobs_one_per_table"),
    )
    op.create_table(
        "catalog_dependencies",
        *names(*SCOPE, "job", "depends_on"),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.CheckConstraint("job <> depends_on", name="catalog_dependencies_not_on_itself"),
        refers("catalog_dependencies", "depends_on", "catalog_jobs", "job"),
        refers("catalog_dependencies", "job", "catalog_jobs", "job"),
        refers("catalog_dependencies", "version", "catalog_versions", "version"),
        key("catalog_dependencies", "job", "depends_on"),
    )
