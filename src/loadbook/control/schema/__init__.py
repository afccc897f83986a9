"""The control tables. A change here needs a migration, and a new REVISION."""

from loadbook.control.schema.alerts import alert_marks, alert_messages, alert_reviews
from loadbook.control.schema.budgets import api_turns
from loadbook.control.schema.catalog import (
    CATALOG_TABLES,
    FACT_TABLES,
    catalog_batch_stages,
    catalog_batches,
    catalog_changes,
    catalog_connections,
    catalog_dependencies,
    catalog_jobs,
    catalog_patterns,
    catalog_stages,
    catalog_versions,
)
from loadbook.control.schema.changes import change_logs, change_positions
from loadbook.control.schema.ledger import (
    COUNT_COLUMNS,
    FAILED,
    attempts,
    calls,
    interventions,
    job_states,
    leases,
    notes,
    runs,
)
from loadbook.control.schema.parts import metadata
from loadbook.control.schema.remote import activity_errors, remote_runs
from loadbook.control.schema.slots import borrowed_slots

__all__ = [
    "CATALOG_TABLES",
    "COUNT_COLUMNS",
    "FACT_TABLES",
    "FAILED",
    "POSTGRES_SCHEMA",
    "REVISION",
    "REVISION_TABLE",
    "activity_errors",
    "alert_marks",
    "alert_messages",
    "alert_reviews",
    "api_turns",
    "attempts",
    "borrowed_slots",
    "calls",
    "catalog_batch_stages",
    "catalog_batches",
    "catalog_changes",
    "catalog_connections",
    "catalog_dependencies",
    "catalog_jobs",
    "catalog_patterns",
    "catalog_stages",
    "catalog_versions",
    "change_logs",
    "change_positions",
    "interventions",
    "job_states",
    "leases",
    "metadata",
    "notes",
    "remote_runs",
    "runs",
]

REVISION = "0001"
REVISION_TABLE = "schema_revision"
POSTGRES_SCHEMA = "loadbook"
