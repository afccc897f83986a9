"""Have the source log a table, and find the place in the log from which a snapshot goes on."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.receipt import Position
from loadbook.sources.changes.postgres import catalog, checks, slot
from loadbook.sources.changes.postgres.catalog import Table, TableName
from loadbook.sources.changes.postgres.facts import facts_of, seen_by
from loadbook.sources.changes.postgres.server import Server, State, sqlstate, tries
from loadbook.sources.sql.postgres_session import PostgresSession

_LOCK_SECONDS = 5
_ALREADY = ("42710", "23505")  # another run has just done the same
_WRITERS = """
SELECT DISTINCT virtualtransaction, pid FROM pg_locks
WHERE locktype = 'relation' AND granted AND relation IN ({tables})
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')"""
_ALTERING = """
WITH held AS (SELECT * FROM pg_locks WHERE granted)
SELECT 1 FROM held own JOIN held other USING (virtualtransaction)
WHERE own.transactionid::text::bigint IN ({xids}) AND other.mode = 'AccessExclusiveLock' LIMIT 1"""


class Joining:
    def __init__(
        self,
        server: Server,
        session: PostgresSession,
        name: TableName,
        keys: Sequence[str],
        cancel: Cancel,
    ) -> None:
        self._server, self._session, self._cancel = server, session, cancel
        self._name, self._keys = name, keys

    def _checked(self) -> tuple[State, Table]:
        server = self._server
        state = server.state(self._session)
        table = catalog.tables(self._session, server.name, [self._name]).get(self._name)
        if table is None:
            raise PassingError(f"{self._name[1]!r} was dropped during the load. Run again.")
        own = list(checks.table_faults(state, server.name, table, self._keys))
        faults = [*checks.server_faults(state, server.name), *own]
        if not own and (refusal := checks.cannot_publish(state, server.name, table)):
            faults.append(refusal)
        if faults:
            raise LoadbookError(" ".join(faults))
        return state, table

    def open_slot(self, *, skip_held: bool) -> tuple[State, Table]:
        """The publication comes first: a slot cannot be read from before its publication.

        `skip_held` moves the slot past all that it holds, which the server could not decode."""
        server, session, cancel = self._server, self._session, self._cancel
        for _ in tries(slot.BUSY_SECONDS, cancel):
            state, table = self._checked()
            if state.slot and (state.invalidated or not state.publication):
                slot.drop(server, session, state, cancel)
            elif not state.publication:
                with writing(session):
                    session.execute(checks.create_publication(state, server.name))
            elif not state.slot:
                slot.create(server, session, state, cancel)
            elif state.confirmed is not None:
                if skip_held:
                    slot.advance(server, session, state, state.flushed, slot.BUSY_SECONDS, cancel)
                return state, table
        raise PassingError(f"Another session is still making the slot {state.slot_name!r}.")

    def publish(self, state: State, table: Table) -> tuple[State, Table]:
        """Returns the state whose end is before every commit that a later snapshot will lack."""
        server, session = self._server, self._session
        if not table.published:
            with writing(session):
                session.execute(checks.add_table(server.name, table))
                state, table = self._checked()  # again, now that nobody can alter the table
        if not table.published:  # by this session, as another was first
            state, table = self._checked()
        if checks.decodes_stale(state) and state.creates and table.ours:
            self._outlast_writers(table)
            passing = f"loadbook_passing_{table.oid}"
            with writing(session):  # nobody sees it, but it makes the decoder look again
                session.execute(f"CREATE PUBLICATION {passing} FOR TABLE ONLY {table.sql}")
                session.execute(f"DROP PUBLICATION {passing}")
        state = server.flushed_state(session)
        self._outlast_writers(table)
        return state, table

    def _outlast_writers(self, table: Table) -> None:
        """The log lacks what they wrote before the table was published, and one may have its
        commit in the log and not be visible yet. So the snapshot must see them all. This only
        watches their locks, which go last of all, and takes none."""
        query = _WRITERS.format(tables=", ".join(str(part.oid) for part in table.parts))
        for only_prepared in (False, True):  # a transaction changes its name as it is prepared
            left = {row for row in self._session.rows(query) if not (only_prepared and row[1])}
            for _ in tries(slot.OPEN_TRANSACTION_SECONDS, self._cancel):
                if not left or not (left := left & set(self._session.rows(query))):
                    break
            else:
                who = (f"process {pid}" if pid else "a prepared transaction" for _, pid in left)
                raise PassingError(
                    f"A transaction that wrote to {table.sql} has stayed open for "
                    f"{slot.OPEN_TRANSACTION_SECONDS:.0f} s ({', '.join(sorted(who))}), and the "
                    "snapshot must wait for it. Run again when it has ended."
                )


def place_of(
    server: Server,
    exporter: PostgresSession,
    name: TableName,
    before: State,
    published: Table,
) -> Position:
    """Of the snapshot that this session holds, taken after `publish`."""
    visible = server.visible(exporter)
    state = server.state(exporter)
    table = catalog.tables(exporter, server.name, [name]).get(name)
    if table is None or (table.oid, table.published) != (published.oid, published.published):
        raise PassingError(f"{published.sql} was altered during the load. Run again.")
    # Should the server crash, it may lose commits that the snapshot saw before they were flushed.
    reached = replace(before, flushed=state.written)
    return before.position(
        before.flushed, facts_of(reached, table, seen_by(visible, state.written))
    )


def outlast_alterations(session: PostgresSession, xids: Collection[int], cancel: Cancel) -> None:
    """Wait until the catalog shows what these transactions, whose commits are logged, did to it."""
    query = _ALTERING.format(xids=", ".join(map(str, xids)))
    if all(session.rows(query) for _ in tries(slot.OPEN_TRANSACTION_SECONDS, cancel)):
        raise PassingError(
            "A transaction that altered a table has been committing for "
            f"{slot.OPEN_TRANSACTION_SECONDS:.0f} s, as when a synchronous standby is down. Run "
            "again when it has ended."
        )


@contextmanager
def writing(session: PostgresSession) -> Iterator[None]:
    """Publications take SHARE UPDATE EXCLUSIVE, which holds up no read or write, held or queued."""
    session.execute("BEGIN READ WRITE")
    session.execute(f"SET LOCAL lock_timeout = '{_LOCK_SECONDS}s'")
    try:
        yield
    except Exception as error:
        if sqlstate(error) not in _ALREADY:
            raise
        session.execute("ROLLBACK")
    else:
        session.execute("COMMIT")
