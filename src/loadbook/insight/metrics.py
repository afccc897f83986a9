"""How jobs and batches stand now, in Prometheus's text format. It reads no history."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, func, select

from loadbook.control import calls
from loadbook.control.alert_queue import count_undelivered
from loadbook.control.backlogs import LogStatus, log_statuses
from loadbook.control.positions import logs
from loadbook.control.schema import COUNT_COLUMNS, attempts, catalog_jobs, job_states, runs
from loadbook.control.scope import Scope
from loadbook.control.store import Control
from loadbook.control.verifications import last_verifications
from loadbook.insight.history import newest_specs
from loadbook.insight.liveness import attempt_status, job_status
from loadbook.insight.reports import report

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Prometheus keeps the label `job` for itself, so ours is `job_name`.
GAUGES = {
    "job_info": "Always 1. Its labels are the job's facts.",
    "job_status": "1 for the job's status: its last attempt's, or paused, blocked or disabled.",
    "job_failed": "1 if the job's last attempt failed or was cut off, else 0.",
    "job_late": "1 if the job has gone without a success for longer than its SLA, else 0.",
    "job_differing_rows": "Rows that its last verification left wrong, and no run would mend.",
    "job_sla_seconds": "The job's SLA.",
    "job_last_success_timestamp_seconds": "When the job last succeeded.",
    "job_last_success_duration_seconds": "How long the job's last success took.",
    "job_last_success_rows": "Rows in the job's last success, by what became of them.",
    "run_status": "1 for the status of the batch's latest run.",
    "run_start_timestamp_seconds": "When the batch's latest run began.",
    "run_duration_seconds": "From the start of the batch's latest run to its end, or to now.",
    "alerts_undelivered": "Alerts that are waiting or were refused.",
    "change_log_lag_seconds": "Since the load that is furthest behind was at the log's end.",
    "change_log_held_bytes": "Log that the source held when last asked.",
    "change_log_held_by": "Always 1. Its labels name the load that is furthest behind.",
    "change_log_lost": "1 if the log could not be followed when last asked, else 0.",
    "change_log_loads": "Loads that follow the log. With 0, its slot should be released.",
    "change_log_seen_timestamp_seconds": "When the source last answered.",
}
_FATES = ("read", "written", "deleted", "rejected")

Sample = tuple[str, Mapping[str, str | None], float | None]


def metrics(control: Control) -> str:
    scope, lost = control.scope, calls.lost(control.database, control.scope)
    states = {row["job"]: row["state"] for row in report(control, "freshness").rows}
    with control.read() as db:
        samples = [
            *(one for row in _jobs(db, scope) for one in _of_job(row, states.get(row.job), lost)),
            *(
                ("job_differing_rows", {"job_name": job}, found.unrepaired)
                for job, found in sorted(last_verifications(db, scope).items())
                if job in states
            ),
            *_of_runs(db, scope, lost),
            ("alerts_undelivered", {}, count_undelivered(db, scope)),
        ]
        has_logs = bool(logs(db, scope))
    if has_logs and (specs := newest_specs(control)):
        with control.read() as db:
            samples += [one for log in log_statuses(db, scope, specs) for one in _of_log(log)]
    return _exposition(samples, scope)


def _jobs(db: Connection, scope: Scope) -> Iterable[Row[Any]]:
    jobs, state, last, good = catalog_jobs.c, job_states.c, attempts.alias(), attempts.alias()
    query = (
        select(
            *jobs["job", "stage", "owner", "source", "target", "target_table", "sla_seconds"],
            jobs.kind.label("job_kind"),
            *state["pause", "blocked_in_run"],
            *last.c["kind", "status", "call", "error"],
            *good.c["ended_at", "seconds", "rows_written", *COUNT_COLUMNS.values()],
        )
        .outerjoin_from(catalog_jobs, job_states, scope.owns(job_states) & (state.job == jobs.job))
        .outerjoin(last, last.c.serial == state.last_attempt)
        .outerjoin(good, good.c.serial == state.last_success)
        .where(scope.owns(catalog_jobs))
    )
    return sorted(db.execute(query), key=lambda row: row.job)


def _of_job(row: Row[Any], freshness: str | None, lost: Mapping[str, str]) -> Iterator[Sample]:
    job, last = {"job_name": row.job}, attempt_status(row, lost)[0]
    facts = {n: getattr(row, n) for n in ("stage", "owner", "source", "target", "target_table")}
    status = "disabled" if freshness == "disabled" else job_status(row, lost) or "never_run"
    yield "job_info", {**job, "kind": row.job_kind, **facts}, 1
    yield "job_status", {**job, "status": status}, 1
    yield "job_failed", job, int(last in ("failed", "unknown") and status != "disabled")
    yield "job_late", job, int(freshness == "late") if row.sla_seconds else None
    yield "job_sla_seconds", job, row.sla_seconds
    yield "job_last_success_timestamp_seconds", job, row.ended_at and row.ended_at.timestamp()
    yield "job_last_success_duration_seconds", job, row.seconds
    for fate in _FATES if row.job_kind == "load" else ():
        yield "job_last_success_rows", {**job, "rows": fate}, getattr(row, f"rows_{fate}")


def _of_runs(db: Connection, scope: Scope, lost: Mapping[str, str]) -> Iterator[Sample]:
    latest = select(func.max(runs.c.run)).where(scope.owns(runs)).group_by(runs.c.batch)
    alive = calls.runs_at_work(db, scope, lost)
    query = select(runs).where(scope.owns(runs), runs.c.run.in_(latest)).order_by(runs.c.run)
    for run in db.execute(query).all():
        batch, died = {"batch": run.batch}, run.status in calls.LIVE and run.run not in alive
        took = ((run.ended_at or datetime.now(UTC)) - run.started_at).total_seconds()
        yield "run_status", {**batch, "status": "failed" if died else run.status}, 1
        yield "run_start_timestamp_seconds", batch, run.started_at.timestamp()
        yield "run_duration_seconds", batch, None if died else took


def _of_log(log: LogStatus) -> Iterator[Sample]:
    its, seen = {"connection": log.connection}, log.looked_at.timestamp() if log.looked_at else None
    yield "change_log_lag_seconds", its, log.lag_seconds
    yield "change_log_held_bytes", its, log.held_bytes
    yield "change_log_held_by", {**its, "job_name": log.held_by}, 1 if log.held_by else None
    yield "change_log_lost", its, int(bool(log.lost))
    yield "change_log_loads", its, log.loads
    yield "change_log_seen_timestamp_seconds", its, seen


def _exposition(samples: Iterable[Sample], scope: Scope) -> str:
    lines = {
        name: [f"# HELP loadbook_{name} {about}", f"# TYPE loadbook_{name} gauge"]
        for name, about in GAUGES.items()
    }
    ours = _labels(scope.values)
    for name, labels, value in samples:
        if value is not None:
            lines[name].append(f"loadbook_{name}{{{','.join(ours + _labels(labels))}}} {value}")
    return "".join(f"{line}\n" for family in lines.values() for line in family)


def _labels(labels: Mapping[str, str | None]) -> list[str]:
    return [f'{name}="{_escaped(value)}"' for name, value in labels.items() if value]


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
