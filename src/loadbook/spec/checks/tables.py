"""Where each load really lands, so that two spellings of one table are seen to be one."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from loadbook.spec.connections import (
    TARGET_TYPES,
    Connection,
    DeltaConnection,
    DuckdbConnection,
    PostgresConnection,
)
from loadbook.spec.jobs import Load
from loadbook.spec.problems import Origin
from loadbook.spec.reading.connections import Connections
from loadbook.spec.reading.drafts import Draft
from loadbook.spec.reading.report import Findings

Address = tuple[str, ...]  # in lower case: many disks and databases ignore it

_DEFAULT_SCHEMAS = {"duckdb": "main", "postgres": "public"}


@dataclass(frozen=True)
class Landing:
    job: str
    connection: str
    table: str
    origin: Origin
    aside: str = ""  # what it holds, if not the load's own rows

    def __str__(self) -> str:
        holder = f"the {self.aside} of {self.job!r}" if self.aside else repr(self.job)
        return f"{holder} ({self.origin})"


@dataclass(frozen=True)
class _Place:
    kind: str
    root: Address

    def parts(self, table: str) -> list[str]:
        return table.split(".", -1 if self.kind == "delta" else 1)

    def of(self, *parts: str) -> Address:
        if len(parts) == 1 and self.kind in _DEFAULT_SCHEMAS:
            parts = (_DEFAULT_SCHEMAS[self.kind], *parts)
        return (self.kind, *map(str.casefold, (*self.root, *parts)))


def check_tables(
    jobs: Mapping[str, Draft[Load]], connections: Connections, folder: Path, problems: Findings
) -> dict[Address, Landing]:
    """Returns every table that is written."""
    places = {  # a faulty connection is taken to be like no other
        name: _Place(one.spec.type, (str(id(one)),) if one.faulty else _root(one.spec, folder))
        for name, one in connections.drafts.items()
        if one and one.spec.type in TARGET_TYPES
    }
    tables: dict[Address, Landing] = {}
    for name, job in jobs.items():
        place = places.get(job.spec.target)
        if place is None or not job.sound("name", "target", "target_table", "renamed_from"):
            continue
        if not job.spec.target_table and job.spec.renamed_from in jobs:
            continue  # reported as a rename
        for landing in _landings(name, job):
            address = place.of(*place.parts(landing.table))
            if message := _bad_name(job.spec, place) or _clash(landing, tables.get(address)):
                problems.add(landing.origin, message, name)
                break
            tables[address] = landing
            if address == _source_address(job, places):
                message = f"This load would overwrite its own source table {job.spec.table!r}."
                problems.add(landing.origin, f"{message} Give it another `target_table`.", name)
    for inner, outer in _nested(tables):
        message = (
            f"The table {inner.table!r} would lie inside the folder of the table {outer.table!r} "
            f"of {outer}, whose VACUUM would delete it. Give one another `target_table`."
        )
        problems.add(inner.origin, message, inner.job)
    return tables


def shared_tables(
    mine: Mapping[Address, Landing], theirs: Mapping[Address, Landing]
) -> Iterator[Landing]:
    """Those of mine that are also theirs, or lie inside one of theirs, or around one."""
    around_theirs = {outer for address in theirs for outer in _folders_around(address)}
    for address, landing in mine.items():
        inside = any(outer in theirs for outer in _folders_around(address))
        if address in theirs or address in around_theirs or inside:
            yield landing


def _landings(name: str, job: Draft[Load]) -> Iterator[Landing]:
    load = job.spec
    origin = job.at("target_table" if load.target_table else "renamed_from")
    yield Landing(name, load.target, load.lands_in, origin)
    if load.expect.max_rejected:
        yield Landing(name, load.target, load.rejects_land_in, origin, "rejected rows")
    if load.change_table:
        yield Landing(name, load.target, load.tombstones_land_in, origin, "tombstones")


def _bad_name(load: Load, place: _Place) -> str | None:
    """A slash in a job's name is escaped by the lake. In `target_table` it was meant as a path."""
    table = load.lands_in
    if not all(part.strip() for part in place.parts(table)):
        fault = "has an empty part between its dots"
    elif place.kind == "delta" and load.target_table and ("/" in table or "\\" in table):
        fault = "has a slash, and a table must stay inside its lake"
    else:
        return None
    return f"The target table {table!r} {fault}. Set `target_table` to `name` or `schema.name`."


def _clash(landing: Landing, first: Landing | None) -> str | None:
    if first is None:
        return None
    what = f"Its {landing.aside} land" if landing.aside else "It lands"
    same = (first.connection, first.table) == (landing.connection, landing.table)
    alias = "" if same else f", as {first.table!r} on {first.connection!r}"
    return (
        f"{what} in the table {landing.table!r}, which is also written for {first}{alias}. "
        "A table has one load: give one of them another `target_table`."
    )


def _source_address(job: Draft[Load], places: Mapping[str, _Place]) -> Address | None:
    load, place = job.spec, places.get(job.spec.source)
    if place is None or place.kind == "delta" or not job.sound("table", "schema"):
        return None
    if load.table is None or place.kind != places[load.target].kind:
        return None
    if load.source_schema:
        return place.of(load.source_schema, load.table)
    return place.of(*(part.strip('"') for part in place.parts(load.table)))


def _nested(tables: Mapping[Address, Landing]) -> Iterator[tuple[Landing, Landing]]:
    for address, inner in tables.items():
        outer = next((tables[one] for one in _folders_around(address) if one in tables), None)
        if outer and not inner.aside:
            yield inner, outer


def _folders_around(address: Address) -> list[Address]:
    return [address[:length] for length in range(2, len(address))] if address[0] == "delta" else []


def _root(connection: Connection, folder: Path) -> Address:
    if isinstance(connection, PostgresConnection):
        return (connection.place,)
    if isinstance(connection, DeltaConnection) and (bucket := connection.bucket()):
        store = connection.endpoint or bucket.account or ""
        return (bucket.cloud, store, bucket.name, *filter(None, bucket.folder.split("/")))
    assert isinstance(connection, DeltaConnection | DuckdbConnection)
    # Unlike pathlib's, these functions do not raise for a link loop or an unknown user.
    return Path(os.path.realpath(folder / os.path.expanduser(connection.path))).parts  # noqa: PTH111
