"""What stands in the way of following a server or a table, each with the SQL that fixes it."""

from collections.abc import Iterator, Sequence

from loadbook.sources.changes.postgres import slot
from loadbook.sources.changes.postgres.catalog import Attribute, Part, Table
from loadbook.sources.changes.postgres.server import State

_OPERATIONS = ("insert", "update", "delete", "truncate")
_KINDS = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}
# By major version, the first release that is free of the fault in `decodes_stale`.
_MENDED = {12: 140000, 13: 140000, 14: 140018, 15: 150013, 16: 160009, 17: 170005}
_INSTEAD = "Use pattern: snapshot_merge."


def create_publication(state: State, name: str) -> str:
    options = " WITH (publish_generated_columns = stored)" if state.version >= 180000 else ""
    return f"CREATE PUBLICATION {name}{options}"


def add_table(name: str, table: Table) -> str:
    return f"ALTER PUBLICATION {name} ADD TABLE ONLY {table.sql}"


def server_faults(state: State, name: str) -> Iterator[str]:
    if state.standby:
        yield "The server is a standby. Point the connection at the primary to follow its log."
        return
    if state.wal_level != "logical":
        yield (
            f"The server's wal_level is {state.wal_level}, so its log cannot be followed. Run this "
            "and restart the server: ALTER SYSTEM SET wal_level = logical;"
        )
    if not state.replicates:
        yield (
            f"User {state.user} may not read the log. Have a superuser run: ALTER ROLE "
            f"{state.user} REPLICATION; (on Amazon RDS: GRANT rds_replication TO {state.user};)"
        )
    if not state.slot and state.used_slots >= state.most_slots:
        yield slot.no_room(state)
    if state.slot and state.slot["plugin"] != "pgoutput":
        yield (
            f"The slot {state.slot_name!r} does not use pgoutput. If nothing else needs it, run: "
            f"SELECT pg_drop_replication_slot('{state.slot_name}');"
        )
    if not state.publication and not state.creates:
        yield (
            f"User {state.user} may not create the publication. Have the database's owner run: "
            f"{create_publication(state, name)}; or: GRANT CREATE ON DATABASE {state.database} TO "
            f"{state.user};"
        )
    if state.publication and not all(state.publication[f"pub{one}"] for one in _OPERATIONS):
        yield (
            f"The publication {name!r} leaves out some kinds of change. Run: ALTER PUBLICATION "
            f"{name} SET (publish = '{', '.join(_OPERATIONS)}');"
        )


def table_faults(state: State, name: str, table: Table, keys: Sequence[str]) -> Iterator[str]:
    if unfit := _unfit(state, table):
        yield unfit
        return
    for part in table.leaves:
        if not part.logged:
            yield (
                f"{part.sql} is unlogged, so its changes are not in the log. Run this, which "
                f"rewrites and locks it: ALTER TABLE {part.sql} SET LOGGED;"
            )
    yield from _identity_faults(state, table, keys)
    yield from _generated_faults(state, table, keys)
    if table.secured:
        yield (
            f"Row-level security hides rows of {table.sql} from a snapshot, but not from the log. "
            f"Have a superuser run: ALTER ROLE {state.user} BYPASSRLS;"
        )
    if table.narrowed:
        yield (
            f"The publication has a row filter or a column list for {table.sql}, so the log would "
            f"lack changes. Use `only` or `columns` in the load, and run: ALTER PUBLICATION {name} "
            f"DROP TABLE {table.sql}; {add_table(name, table)};"
        )
    if table.family != table.oid and (state.publication or {}).get("pubviaroot"):
        yield (
            f"The publication may name the changes of the partition {table.sql} after its parent. "
            f"Run: ALTER PUBLICATION {name} SET (publish_via_partition_root = false);"
        )


def decodes_stale(state: State) -> bool:
    """If a table is published while a transaction writes to it, older releases go on leaving its
    changes out, until it is next added to some publication."""
    return state.version < _MENDED.get(state.version // 10000, 0)


def cannot_publish(state: State, name: str, table: Table) -> str | None:
    """To be asked only of a table with no faults, since the SQL would break its writes."""
    owns = table.ours and (state.publication or {"ours": True})["ours"]
    if table.published or (owns and (state.creates or not decodes_stale(state))):
        return None
    sql = f"{add_table(name, table)};"
    if decodes_stale(state):
        sql = f"BEGIN; LOCK TABLE {table.sql} IN SHARE MODE NOWAIT; {sql} COMMIT;"
    return (
        f"User {state.user} lacks the rights to publish {table.sql}. Have a superuser, or the "
        f"owner of both it and the publication, run: {sql}"
    )


def _unfit(state: State, table: Table) -> str | None:
    for part in table.parts:
        if part.kind in _KINDS:
            return f"{part.sql} is {_KINDS[part.kind]}, whose rows are not in the log. {_INSTEAD}"
    if table.inherited:
        return (
            f"Other tables inherit from {table.sql}, and no key covers them all. Load each of "
            f"them by itself. For the parent: {_INSTEAD}"
        )
    if table.kind == "p" and state.version < 130000:
        return f"{table.sql} is partitioned, which needs PostgreSQL 13. Load each partition."
    if table.kind == "p" and not table.published and not any(i.primary for i in table.indexes):
        return (
            f"{table.sql} is partitioned and has no primary key. Once it was published, UPDATE and "
            f"DELETE would fail on each new partition. Give it a primary key. Or: {_INSTEAD}"
        )
    return None


def _identity_faults(state: State, table: Table, keys: Sequence[str]) -> Iterator[str]:
    lacking = [p for p in table.leaves if not p.full and not set(keys) <= set(p.identity or ())]
    if not lacking:
        return
    fixes = " ".join(_identity_fix(table, part, keys) for part in lacking)
    if "IDENTITY FULL" in fixes and state.version >= 180000 and _unsent(state, table):
        yield (  # a full identity would make its writes fail
            f"{table.sql} has generated columns, and no identity that covers the load's keys. Give "
            f"it a primary key of {', '.join(keys)}. Or: {_INSTEAD}"
        )
    elif identity := lacking[0].identity:
        yield (
            f"The log names a deleted row of {table.sql} by {', '.join(identity)}, but the load's "
            f"keys are {', '.join(keys)}. Write keys: [{', '.join(identity)}], or run: {fixes}"
        )
    else:
        yield (
            f"{table.sql} has no replica identity: publishing it makes UPDATE and DELETE on it "
            f"fail. Run this, which locks it for a moment: {fixes}"
        )


def _identity_fix(table: Table, part: Part, keys: Sequence[str]) -> str:
    fitting = [i for i in table.indexes if i.required and set(i.columns) == set(keys)]
    if any(index.primary for index in fitting):
        how = "DEFAULT"
    else:
        how = f"USING INDEX {fitting[0].sql}" if fitting and part.oid == table.oid else "FULL"
    return f"ALTER TABLE {part.sql} REPLICA IDENTITY {how};"


def _unsent(state: State, table: Table) -> list[Attribute]:
    """The generated columns that the log leaves out."""
    sent = state.version >= 180000 and (state.publication or {}).get("pubgencols", "s")
    return [column for column in table.columns if column.generated not in ("", sent)]


def _generated_faults(state: State, table: Table, keys: Sequence[str]) -> Iterator[str]:
    modern = state.version >= 180000
    for column in _unsent(state, table):
        if column.name in keys:
            yield (
                f"The key {column.name!r} of {table.sql} is a generated column, which the log "
                f"leaves out. Choose other keys. Or: {_INSTEAD}"
            )
        elif modern and any(p.full or column.name in (p.identity or ()) for p in table.leaves):
            yield (
                f"The replica identity of {table.sql} includes the generated column "
                f"{column.name!r}: publishing it makes UPDATE and DELETE on it fail. Give it a "
                f"primary key of other columns, and run: ALTER TABLE {table.sql} REPLICA IDENTITY "
                "DEFAULT;"
            )
