"""The views for people and dashboards. They are made anew after every migration."""

from sqlalchemy import Connection

from loadbook.control.report_views import DIALECTS, REPORT_SQL
from loadbook.control.schema import COUNT_COLUMNS

_SAME_SCOPE = "{0}.project = j.project AND {0}.environment = j.environment"
_COUNTS = ", ".join(f"a.{name}" for name in ("rows_written", *COUNT_COLUMNS.values()))

# PostgreSQL keeps a replaced view's grants, but lets it gain columns only at the end.
_JOB_VIEWS = {
    "job_config": f"""
        SELECT j.project, j.environment, j.job, j.version AS catalog_version, j.enabled,
               j.stage, g.position AS stage_position, g.enabled AS stage_enabled,
               j.source, s.type AS source_type, j.source_schema, j.source_table,
               j.target, t.type AS target_type, j.target_table,
               j.pattern, j.key_columns, j.watermark_columns, j.deletes, j.on_drift,
               j.depends_on, j.tags, j.owner, j.description,
               j.retries, j.timeout_seconds, j.sla_seconds,
               j.spec, s.spec AS source_spec, t.spec AS target_spec,
               j.kind, j.connection, j.runs
        FROM catalog_jobs j
        JOIN catalog_stages g ON {_SAME_SCOPE.format("g")} AND g.stage = j.stage
        LEFT JOIN catalog_connections s ON {_SAME_SCOPE.format("s")} AND s.connection = j.source
        LEFT JOIN catalog_connections t ON {_SAME_SCOPE.format("t")} AND t.connection = j.target
    """,
    "job_status": f"""
        SELECT j.project, j.environment, j.job, j.enabled, j.stage, j.source, j.source_table,
               j.target, j.target_table, j.pattern, j.key_columns, j.watermark_columns,
               j.owner, j.sla_seconds,
               CASE WHEN s.pause IS NOT NULL THEN 'paused'
                    WHEN s.blocked_in_run IS NOT NULL THEN 'blocked' ELSE a.status END AS status,
               coalesce(s.blocked_in_run, a.run) AS run, a.attempt, a.started_at, a.ended_at,
               a.seconds, {_COUNTS},
               coalesce(s.blocked_because, a.error) AS error,
               p.watermark_to AS watermark, ok.ended_at AS last_succeeded_at,
               bad.ended_at AS last_failed_at, bad.error AS last_error,
               j.kind, i.made_at AS paused_at, i.made_by AS paused_by, i.reason AS paused_because
        FROM catalog_jobs j
        LEFT JOIN job_states s ON {_SAME_SCOPE.format("s")} AND s.job = j.job
        LEFT JOIN attempts a ON a.serial = s.last_attempt
        LEFT JOIN attempts p ON p.serial = s.position_from
        LEFT JOIN attempts ok ON ok.serial = s.last_success
        LEFT JOIN attempts bad ON bad.serial = s.last_failure
        LEFT JOIN interventions i ON i.serial = s.pause
    """,
    "change_log_status": f"""
        SELECT j.project, j.environment, j.connection, j.type, j.name,
               c.job AS held_by, p.position_text AS position, p.as_of,
               j.end_text AS log_end, j.held_bytes, j.lost, j.looked_at, j.look_error
        FROM change_logs j
        LEFT JOIN (
            SELECT q.*, row_number() OVER (
                PARTITION BY project, environment, connection, log
                ORDER BY position_at, target_table
            ) AS place
            FROM change_positions q
        ) p ON {_SAME_SCOPE.format("p")} AND p.connection = j.connection AND p.log = j.log
            AND p.place = 1
        LEFT JOIN catalog_jobs c ON {_SAME_SCOPE.format("c")} AND c.target = p.target
            AND c.target_table = p.target_table
    """,
}
VIEWS = (*_JOB_VIEWS, *(f"report_{name}" for name in REPORT_SQL))


def create_views(db: Connection) -> None:
    verb = "CREATE OR REPLACE" if db.dialect.name == "postgresql" else "CREATE"
    reports = (sql(DIALECTS[db.dialect.name], "attempts") for sql in REPORT_SQL.values())
    for name, query in zip(VIEWS, (*_JOB_VIEWS.values(), *reports), strict=True):
        db.exec_driver_sql(f"{verb} VIEW {name} AS {query}")
