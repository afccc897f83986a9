"""The tables of what was published."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    Integer,
    String,
    Table,
    UniqueConstraint,
)

from loadbook.control.column_types import Moment, Prose
from loadbook.control.schema.parts import NAME, flag, metadata, one_of, refers, scope


def _catalog_table(name: str, *parts: Any) -> Table:
    """A table that holds the newest version's facts."""
    return Table(
        name,
        metadata,
        *scope(),
        *parts,
        Column("version", Integer, nullable=False),
        refers("version", "catalog_versions.version"),
    )


catalog_versions = Table(
    "catalog_versions",
    metadata,
    *scope(),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("published_at", Moment, nullable=False),
    Column("published_by", Prose, nullable=False),
    Column("git_commit", Prose),
    flag("restored"),  # published to undo an edit by hand
    Column("digest", String(32), nullable=False),  # of this version's specs
    Column("seal", String(32), nullable=False),  # of every catalog row, once this was published
    CheckConstraint("version >= 1", name="version_from_one"),
)

catalog_changes = Table(
    "catalog_changes",
    metadata,
    *scope(),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("section", NAME, primary_key=True),
    Column("name", NAME, primary_key=True),  # empty for a section that is kept whole
    Column("spec", Prose),  # JSON; null where this version removed it
    refers("version", "catalog_versions.version"),
)

catalog_connections = _catalog_table(
    "catalog_connections",
    Column("connection", NAME, primary_key=True),
    Column("type", NAME, nullable=False),
    flag("enabled"),
    Column("max_parallel", BigInteger),
    Column("spec", Prose, nullable=False),
    CheckConstraint("max_parallel >= 1", name="max_parallel_from_one"),
)

catalog_stages = _catalog_table(
    "catalog_stages",
    Column("stage", NAME, primary_key=True),
    Column("position", Integer, nullable=False),
    flag("enabled"),
    UniqueConstraint("project", "environment", "position", name="one_per_position"),
)

catalog_batches = _catalog_table(
    "catalog_batches",
    Column("batch", NAME, primary_key=True),
    flag("enabled"),
    Column("schedule", Prose),
    Column("timezone", Prose),
    Column("on_failure", NAME, nullable=False),
    Column("spec", Prose, nullable=False),
    one_of("on_failure", "stop", "dependents", "continue"),
)

catalog_batch_stages = _catalog_table(
    "catalog_batch_stages",
    Column("batch", NAME, primary_key=True),
    Column("stage", NAME, primary_key=True),
    refers("batch", "catalog_batches.batch"),
    refers("stage", "catalog_stages.stage"),
)

# A table rather than a check, because other packages may add patterns.
catalog_patterns = _catalog_table("catalog_patterns", Column("pattern", NAME, primary_key=True))

catalog_jobs = _catalog_table(
    "catalog_jobs",
    Column("job", NAME, primary_key=True),
    Column("stage", NAME, nullable=False),
    flag("enabled"),
    Column("kind", NAME, nullable=False),  # `load`, or a task's: python, sql, pipeline...
    Column("connection", NAME),  # these two are a task's
    Column("runs", Prose),
    Column("source", NAME),  # from here to `on_drift`, a load's
    Column("source_schema", Prose),
    Column("source_table", Prose),
    Column("target", NAME),
    Column("target_table", NAME),
    Column("pattern", NAME),
    Column("key_columns", Prose),  # lists are comma-separated here, and exact in `spec`
    Column("watermark_columns", Prose),
    Column("deletes", NAME),
    Column("on_drift", NAME),
    Column("depends_on", Prose),
    Column("tags", Prose),
    Column("owner", Prose),
    Column("description", Prose),
    Column("retries", BigInteger, nullable=False),
    Column("timeout_seconds", BigInteger),
    Column("sla_seconds", BigInteger),
    Column("spec", Prose, nullable=False),
    refers("stage", "catalog_stages.stage"),
    refers("connection", "catalog_connections.connection"),
    refers("source", "catalog_connections.connection"),
    refers("target", "catalog_connections.connection"),
    refers("pattern", "catalog_patterns.pattern"),
    UniqueConstraint("project", "environment", "target", "target_table", name="one_per_table"),
    one_of("kind", "load", "python", "sql", "procedure", "notebook", "pipeline", "job"),
    CheckConstraint(
        "kind <> 'load' OR "
        "(source || source_table || target || target_table || pattern || on_drift) IS NOT NULL",
        name="load_is_whole",
    ),
    CheckConstraint("kind = 'load' OR runs IS NOT NULL", name="task_is_whole"),
    one_of("deletes", "hard", "soft", "ignore"),
    one_of("on_drift", "evolve", "fail", "ignore"),
    CheckConstraint("retries >= 0", name="retries_from_zero"),
    CheckConstraint(
        "pattern <> 'incremental_by_watermark' OR coalesce(watermark_columns, '') <> ''",
        name="pattern_has_watermark",
    ),
    CheckConstraint(
        "pattern NOT IN ('snapshot_merge', 'scd2_merge', 'cdc_merge') "
        "OR coalesce(key_columns, '') <> ''",
        name="pattern_has_keys",
    ),
)

catalog_dependencies = _catalog_table(
    "catalog_dependencies",
    Column("job", NAME, primary_key=True),
    Column("depends_on", NAME, primary_key=True),
    refers("job", "catalog_jobs.job"),
    refers("depends_on", "catalog_jobs.job"),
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
