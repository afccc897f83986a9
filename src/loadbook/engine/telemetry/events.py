"""OpenLineage events, made from the ledger: the same run gives the same ids at any later time."""

import json
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sqlalchemy import Row, func, select

from loadbook.control import calls
from loadbook.control.schema import attempts, runs
from loadbook.control.store import Control
from loadbook.engine.connections import Connections
from loadbook.engine.telemetry.datasets import dataset
from loadbook.errors import LoadbookError
from loadbook.importing import IMPORTING
from loadbook.model.cancel import Cancel
from loadbook.model.receipt import LoadedColumn
from loadbook.spec.documents import job_from
from loadbook.spec.jobs import Load

Event = dict[str, Any]

_SPEC = "https://openlineage.io/spec"
_FACETS = {
    "parent": ("1-2-0", "ParentRunFacet"),
    "errorMessage": ("1-0-1", "ErrorMessageRunFacet"),
    "jobType": ("2-0-4", "JobTypeJobFacet"),
    "ownership": ("1-0-1", "OwnershipJobFacet"),
    "schema": ("1-2-0", "SchemaDatasetFacet"),
    "columnLineage": ("1-2-0", "ColumnLineageDatasetFacet"),
    "inputStatistics": ("1-0-0", "InputStatisticsInputDatasetFacet"),
    "outputStatistics": ("1-0-2", "OutputStatisticsOutputDatasetFacet"),
}
_ENDINGS = {
    "succeeded": "COMPLETE",
    "failed": "FAIL",
    "unknown": "FAIL",
    "cancelled": "ABORT",
    "stopped": "ABORT",
}


class Chronicle:
    """Each attempt is an OpenLineage run. Its parent is the batch's."""

    def __init__(self, control: Control, connections: Connections) -> None:
        self._control = control
        self._connections = connections
        self._producer = f"pkg:generic/loadbook@{version('loadbook')}"
        lineage, scope = connections.specs.settings.lineage, control.scope
        self._namespace = (lineage and lineage.namespace) or f"{scope.project}.{scope.environment}"

    def run(self, number: int | None) -> Row[Any]:
        """By default the newest."""
        ours = self._control.scope.owns(runs)
        with self._control.read() as db:
            newest = db.scalar(select(func.max(runs.c.run)).where(ours))
            its = runs.c.run == (newest if number is None else number)
            if found := db.execute(select(runs).where(ours, its)).first():
                return found
        if not newest:
            raise LoadbookError("Nothing has run yet, so there are no events.")
        raise LoadbookError(f"There is no run {number}. The newest is {newest}.")

    def attempts(self, run: int, *only: Any) -> Sequence[Row[Any]]:
        query = select(attempts).where(self._control.scope.owns(attempts), attempts.c.run == run)
        with self._control.database.glance() as db:
            return sorted(db.execute(query.where(*only)), key=lambda row: row.serial)

    def whole(self, run: Row[Any]) -> Iterator[Event]:
        lost = calls.lost(self._control.database, self._control.scope)
        yield self.of_run(run, ended=False)
        for row in self.attempts(run.run):
            yield self.of_attempt(run, row, ended=False)
            if row.status != "running" or row.call in lost:
                yield self.of_attempt(run, row, ended=True)
        if run.status in _ENDINGS:
            yield self.of_run(run, ended=True)

    def of_run(self, run: Row[Any], *, ended: bool) -> Event:
        kind, at = (_ENDINGS[run.status], run.ended_at) if ended else ("START", run.started_at)
        event = self._event(kind, at or run.started_at) | self._batch(run)
        event["job"]["facets"] = self._facets(jobType=_job_type("BATCH"))
        return event

    def of_attempt(self, run: Row[Any], row: Row[Any], *, ended: bool) -> Event:
        job = job_from(json.loads(row.spec))
        status, error = row.status, row.error
        if status == "running":
            status, error = "unknown", calls.interrupted(row.kind, "its process is gone")
        kind, at = (_ENDINGS[status], row.ended_at) if ended else ("START", None)
        failure = {"message": error, "programmingLanguage": "PYTHON"} if ended and error else None
        return {
            **self._event(kind, at or row.started_at),
            "run": {
                "runId": str(uuid.UUID(row.id, version=4)),
                "facets": self._facets(parent=self._batch(run), errorMessage=failure),
            },
            "job": {
                "namespace": self._namespace,
                "name": row.job,
                "facets": self._facets(
                    jobType=_job_type(row.kind.upper()),
                    ownership={"owners": [{"name": job.owner}]} if job.owner else None,
                ),
            },
            **(self._ends(job, row, kind == "COMPLETE") if isinstance(job, Load) else {}),
        }

    def _event(self, kind: str, at: datetime) -> Event:
        return {
            "eventType": kind,
            "eventTime": at.isoformat(),
            "producer": self._producer,
            "schemaURL": f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent",
            "inputs": [],
            "outputs": [],
        }

    def _batch(self, run: Row[Any]) -> Event:
        name = json.dumps([run.project, run.environment, run.run, run.started_at.isoformat()])
        return {
            "run": {"runId": str(uuid.uuid5(uuid.NAMESPACE_OID, name))},
            "job": {"namespace": self._namespace, "name": f"batch:{run.batch}"},
        }

    def _ends(self, load: Load, row: Row[Any], is_complete: bool) -> Event:
        known, access = self._connections.specs.connections, self._connections.access
        if load.source not in known or load.target not in known:
            return {}
        source = dataset(known[load.source], access(load.source), load.reads, load.source_schema)
        target = dataset(known[load.target], access(load.target), load.lands_in)
        read: Event = source._asdict()
        written: Event = target._asdict()
        if is_complete:
            read["inputFacets"] = self._facets(inputStatistics={"rowCount": row.rows_read})
            written["outputFacets"] = self._facets(outputStatistics={"rowCount": row.rows_written})
        if is_complete and (columns := self._columns(load, row.run)):
            live = [one for one in columns if not one.gone]
            read["facets"] = self._facets(schema={"fields": [_source_field(one) for one in live]})
            origins = {one.name: {"inputFields": [source._asdict() | _origin(one)]} for one in live}
            written["facets"] = self._facets(
                schema={"fields": [{"name": one.name, "type": one.type} for one in columns]},
                columnLineage={"fields": origins},
            )
        return {"inputs": [read], "outputs": [written]}

    def _columns(self, load: Load, run: int) -> Sequence[LoadedColumn]:
        """From the table's receipt, unless a later run has written another."""
        with suppress(LoadbookError):
            with IMPORTING:
                from loadbook.model.target import Opening

                target = self._connections.target(load.target)
            if not (receipt := target.peek(load.lands_in)):
                with tempfile.TemporaryDirectory() as scratch:
                    opening = Opening(load.lands_in, uuid.uuid4().hex, Path(scratch), Cancel())
                    with target.open(opening) as table:
                        receipt = table.receipt
            return receipt.columns if receipt and receipt.run <= run else ()
        return ()

    def _facets(self, **given: Event | None) -> Event:
        return {
            name: {"_producer": self._producer, "_schemaURL": _schema_url(name), **facts}
            for name, facts in given.items()
            if facts
        }


def _schema_url(facet: str) -> str:
    release, title = _FACETS[facet]
    return f"{_SPEC}/facets/{release}/{title}.json#/$defs/{title}"


def _job_type(kind: str) -> Event:
    return {"processingType": "BATCH", "integration": "LOADBOOK", "jobType": kind}


def _source_field(column: LoadedColumn) -> Event:
    """The receipt knows a column's type only after any cast or mask."""
    return {"name": column.source} | ({} if column.cast or column.mask else {"type": column.type})


def _origin(column: LoadedColumn) -> Event:
    subtype = "TRANSFORMATION" if column.cast or column.mask else "IDENTITY"
    how = {"type": "DIRECT", "subtype": subtype, "masking": bool(column.mask)}
    return {"field": column.source, "transformations": [how]}
