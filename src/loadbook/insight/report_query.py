"""Run a report view's SQL over only the attempts of a window of time and a selection of jobs."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, CursorResult, bindparam, text

from loadbook.control.column_types import Moment
from loadbook.control.report_views import DIALECTS, HISTORY, REPORT_SQL, USUAL_LOAD
from loadbook.control.schema import POSTGRES_SCHEMA
from loadbook.insight.log import FEW_JOBS
from loadbook.insight.window import midnight

_OURS = "project = :project AND environment = :environment"

Row = dict[str, Any]


class ReportQuery:
    def __init__(
        self,
        db: Connection,
        scope: Mapping[str, str],
        jobs: Collection[str] | None,
        start: datetime,
        end: datetime | None,
    ) -> None:
        self.start = start
        self._db = db
        self._values: dict[str, Any] = {**scope, "until": end, "jobs": sorted(jobs or ())}
        # `job || ''` keeps SQLite off the index by job, where it would read their whole histories.
        job = "job" if len(jobs or ()) <= FEW_JOBS else "job || ''"
        self._chosen = _OURS + ("" if jobs is None else f" AND {job} IN :jobs")
        self._within = f"{self._chosen} AND started_at >= :since"
        self._within += " AND started_at < :until" if end else ""
        if db.dialect.name == "postgresql":
            db.exec_driver_sql(
                f"SELECT set_config('search_path', '{POSTGRES_SCHEMA}', true), "
                "set_config('jit', 'off', true), set_config('work_mem', '32MB', true)"
            )

    def shorten(self, last_day: datetime, most: int) -> bool:
        """To whole days, unless even the last has too many attempts."""
        newest = f"SELECT started_at FROM attempts WHERE {self._within} ORDER BY started_at DESC"
        if (edge := self._run(f"{newest} LIMIT 1 OFFSET {most}").scalar()) is None:
            return False
        edge = _instant(edge)
        self.start = midnight(edge) + timedelta(days=1) if edge < last_day else edge
        return True

    def ask(self, name: str) -> tuple[tuple[str, ...], list[Row]]:
        """The columns and the rows."""
        source, keep = f"SELECT * FROM attempts WHERE {self._within}", _OURS
        if name == "stages":  # of whole runs, even if the window cuts one
            its_runs = f"SELECT DISTINCT run FROM attempts WHERE {self._within} AND run + 0 > 0"
            self._values["runs"] = self._run(its_runs).scalars().all() or [0]
            source = f"SELECT * FROM attempts WHERE {self._chosen} AND run IN :runs"
        elif name == "volumes":
            source, keep = self._with_history(), f"{_OURS} AND started_at >= :since"
        query = REPORT_SQL[name](DIALECTS[self._db.dialect.name], f"({source})")
        result = self._run(f"SELECT * FROM ({query}) report WHERE {keep}")
        columns = tuple(result.keys())[2:]
        return columns, _typed(columns, result.all())

    def _with_history(self) -> str:
        """The window's attempts, and before them as many of each job's as are compared with.
        The huge LIMIT and the CROSS JOIN make SQLite work out each job's range first."""
        its = f"{_OURS} AND job = seen.job"
        earlier = f"""
            SELECT serial FROM attempts b
            WHERE {its} AND serial < seen.low AND {USUAL_LOAD.format("b")}
            ORDER BY serial DESC LIMIT 1 OFFSET {HISTORY - 1}
        """
        return f"""
            SELECT a.* FROM (
                SELECT job, coalesce(({earlier}), 0) AS low, high FROM (
                    SELECT job || '' AS job, min(serial) AS low, max(serial) AS high
                    FROM attempts WHERE {self._within} GROUP BY 1
                ) seen LIMIT {2**31}
            ) reach CROSS JOIN attempts a
            WHERE {_OURS} AND a.job = reach.job AND a.serial BETWEEN reach.low AND reach.high
        """

    def _run(self, sql: str) -> CursorResult[Any]:
        typed = [bindparam(name, type_=Moment) for name in ("since", "until") if f":{name}" in sql]
        listed: list[Any] = [
            bindparam(n, expanding=True) for n in ("jobs", "runs") if f":{n}" in sql
        ]
        query = text(sql).bindparams(*typed, *listed)
        return self._db.execute(query, {**self._values, "since": self.start})


def _typed(columns: Sequence[str], found: Sequence[Sequence[Any]]) -> list[Row]:
    """Without project and environment. SQLite gives days and times as text."""
    rows = [dict(zip(columns, row[2:], strict=True)) for row in found]
    for name in columns:
        if name in ("day", "minute") or name.endswith("_at"):
            for row in rows:
                value = row[name]
                row[name] = value and (_day(value) if name == "day" else _instant(value))
    return rows


def _day(value: str | date) -> date:
    return date.fromisoformat(value) if isinstance(value, str) else value


def _instant(value: str | datetime) -> datetime:
    if isinstance(value, str):
        return datetime.fromisoformat(value).replace(tzinfo=UTC)
    return value.astimezone(UTC)
