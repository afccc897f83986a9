"""Write docs/control-tables.md from the metadata: python -m tests.manual.control_tables"""

import re
from contextlib import contextmanager

from sqlalchemy import Boolean, CheckConstraint, Float, Integer, create_engine

from loadbook.control.column_types import Moment
from loadbook.control.schema import metadata
from loadbook.control.views import VIEWS, create_views
from tests.manual.pages import ROOT, table

PAGE = ROOT / "docs" / "control-tables.md"
OPENING = """\
# Control tables and views

<!-- Written by `python -m tests.manual.control_tables`. -->

What the [control database](control.md) holds. Query the views: their columns are kept in every
release, while a migration may change a table.
"""
LEGEND = """\
A table's key is in bold, and `?` marks a column that may be null. Columns are text unless a type is
given. Times are UTC, and JSON is stored as text.
"""
VIEW_ROWS = {
    "job_config": "Job: its whole configuration. `spec`, `source_spec` and `target_spec` are JSON",
    "job_status": "Job: its latest attempt and watermark. `last_error` outlives a later success",
    "change_log_status": "[Change log](changes.md#watching), with the load furthest behind in it",
    "report_rows": "Day and job. [Reports](reports.md#report) explains this and those below",
    "report_durations": "Job that has succeeded",
    "report_failures": "Job that has failed or been cut off",
    "report_stages": "Run and stage",
    "report_parallelism": "Minute with work in it",
    "report_freshness": "Job",
    "report_volumes": "Load of an unusual size",
}
TABLE_ROWS = {
    "The catalog": {
        "catalog_versions": "Version. `git_commit` ends in `-dirty` if tracked files differed",
        "catalog_changes": "Job, connection, batch, alert rule or set of settings that a version "
        "added, changed or removed. Any version is rebuilt from these",
        "catalog_jobs": "Job of the newest version, as are the rows below",
        "catalog_connections": "Connection",
        "catalog_stages": "Stage",
        "catalog_batches": "Batch",
        "catalog_batch_stages": "Stage of a batch",
        "catalog_dependencies": "Dependency",
        "catalog_patterns": "Pattern that a load may name",
    },
    "The ledger": {
        "runs": "Batch and business date",
        "attempts": "Try of a job, or operation such as `reset`. Of a task's `output`, the first "
        "and last 100,000 characters are kept",
        "notes": "Line that an attempt left",
        "remote_runs": "Attempt that started or re-attached to a remote run",
        "activity_errors": "Failed step of a remote run, up to 100 for each attempt",
        "interventions": "Pause, unpause, stop or fresh start",
        "alert_messages": "Alert, delivered or not",
    },
    "Working state": {
        "job_states": "Job: pointers to its latest attempts, so that nothing searches `attempts`",
        "calls": "Process at work",
        "leases": "Target table or task that is held, or still has to be fenced",
        "borrowed_slots": "Use of `max_parallel` beyond one slot a job, such as extra readers",
        "api_turns": "Request that waits, is under way or still counts towards a `rate_limit`; "
        "or pause after a 429",
        "alert_marks": "Thing that a rule has told",
        "alert_reviews": "Run that the rules have seen",
        "change_logs": "Connection whose change log is followed",
        "change_positions": "Table that follows a change log",
    },
}
TYPES = {Moment: "time", Boolean: "boolean", Integer: "integer", Float: "float"}


@contextmanager
def empty_database():
    engine = create_engine("sqlite://")
    with engine.begin() as db:
        metadata.create_all(db)
        create_views(db)
        yield db
    engine.dispose()


def page():
    described = {name for group in TABLE_ROWS.values() for name in group}
    assert not (unknown := described ^ set(metadata.tables)), f"Correct TABLE_ROWS for {unknown}"
    with empty_database() as db:
        views = [[f"`{name}`", VIEW_ROWS[name], _view_columns(db, name)] for name in VIEWS]
    text = f"{OPENING}\n## Views\n\n{table(['View', 'One row per', 'Columns'], views)}"
    text += f"\n## Tables\n\n{LEGEND}"
    for title, group in TABLE_ROWS.items():
        rows = [
            [f"`{name}`", row, ", ".join(map(_column, metadata.tables[name].columns))]
            for name, row in group.items()
        ]
        text += f"\n### {title}\n\n{table(['Table', 'One row per', 'Columns'], rows)}"
    return text


def _view_columns(db, view):
    names = db.exec_driver_sql(f"SELECT * FROM {view}").keys()
    return ", ".join(f"`{name}`" for name in names)


def _column(column):
    name = f"**`{column.name}`**" if column.primary_key else f"`{column.name}`"
    kind = next((word for kind, word in TYPES.items() if isinstance(column.type, kind)), "")
    detail = kind or ", ".join(_choices(column))
    return name + "?" * column.nullable + (f" ({detail})" if detail else "")


def _choices(column):
    for check in column.table.constraints:
        if isinstance(check, CheckConstraint) and str(check.name).endswith(
            f"{column.table.name}_{column.name}_is_known"
        ):
            return re.findall(r"'(\w+)'", str(check.sqltext))
    return []


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
