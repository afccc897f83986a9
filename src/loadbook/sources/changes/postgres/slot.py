"""Make, read, move and drop the replication slot. Only one session can use it at a time."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

import pyarrow as pa

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.sources.changes.postgres.messages import COMMIT
from loadbook.sources.changes.postgres.server import Server, State, lsn_text, sqlstate, tries
from loadbook.sources.sql.postgres_session import PostgresSession
from loadbook.sources.sql.values import quoted_text

BUSY_SECONDS = 300.0
OPEN_TRANSACTION_SECONDS = 60.0
_IN_USE, _EXISTS, _MISSING, _TIMED_OUT, _UNUSABLE = "55006", "42710", "42704", "57014", "55000"
_OVER_LIMIT = "53400"
_BAD_TEXT = ("22021", "22P05")
_OPEN = """
SELECT coalesce('process ' || pid, 'a prepared transaction') FROM pg_locks
WHERE locktype = 'transactionid' AND granted ORDER BY age(transactionid) DESC LIMIT 1"""


class Unreadable(Exception):
    """The server cannot decode the log that the slot holds. The message is a clause."""


def create(server: Server, session: PostgresSession, state: State, cancel: Cancel) -> None:
    """The server waits for every transaction that has written anything, and blocks none."""
    call = f"pg_create_logical_replication_slot({quoted_text(state.slot_name)}, 'pgoutput')"
    try:
        with _limited(session, OPEN_TRANSACTION_SECONDS):
            session.rows(f"SELECT 1 FROM {call}")
    except Exception as error:
        cancel.check()
        if sqlstate(error) == _TIMED_OUT:
            oldest = "".join(f" ({who})" for (who,) in session.rows(_OPEN))
            raise PassingError(
                f"Could not make the slot {state.slot_name!r} on {server.connection!r}: a "
                f"transaction has stayed open for {OPEN_TRANSACTION_SECONDS:.0f} s{oldest}. Run "
                "again when it has ended."
            ) from None
        if sqlstate(error) == _OVER_LIMIT:
            raise LoadbookError(no_room(state)) from None
        if sqlstate(error) != _EXISTS:
            raise


def no_room(state: State) -> str:
    return (
        f"All {state.most_slots} replication slots are taken. Drop one that is unused, or run this "
        f"and restart the server: ALTER SYSTEM SET max_replication_slots = {state.most_slots + 5};"
    )


def peek(
    server: Server,
    session: PostgresSession,
    state: State,
    consume: Callable[[Iterator[pa.BinaryArray]], None],
    cancel: Cancel,
) -> None:
    """The messages from the slot's place to the state's end. The slot stays where it is.

    A Commit says nothing that its Begin did not, and may be every third message."""
    query = (
        f"SELECT data FROM pg_logical_slot_peek_binary_changes({quoted_text(state.slot_name)},"
        f" '{lsn_text(state.flushed)}', NULL, 'proto_version', '1',"
        f" 'publication_names', {quoted_text(server.name)}) WHERE get_byte(data, 0) <> {COMMIT}"
    )

    def read() -> None:
        with closing(session.batches(query)) as batches:
            consume(batch.column(0) for batch in batches)

    # Such a database may hold any bytes. Checked here, they fail one table and not the pass.
    encoding = "SQL_ASCII" if state.encoding == "SQL_ASCII" else "UTF8"
    try:
        with _setting(session, "client_encoding", encoding):
            _when_free(server, session, state, read, BUSY_SECONDS, cancel)
    except Exception as error:
        if sqlstate(error) in _BAD_TEXT:
            raise Unreadable("the log holds text that has no equal in UTF-8") from None
        if sqlstate(error) == _OVER_LIMIT:  # and so would every later pass be
            raise Unreadable("the backlog is larger than the server's temp_file_limit") from None
        if sqlstate(error) in (_MISSING, _UNUSABLE):
            clause = server.state(session).lost
            raise Unreadable(clause or "the publication was dropped and made again") from None
        raise


def advance(
    server: Server, session: PostgresSession, state: State, to: int, seconds: float, cancel: Cancel
) -> None:
    def move() -> None:
        session.rows(
            "SELECT (pg_replication_slot_advance(slot_name, asked)).slot_name::text"
            f" FROM pg_replication_slots, CAST('{lsn_text(to)}' AS pg_lsn) asked"
            f" WHERE slot_name = {quoted_text(state.slot_name)} AND confirmed_flush_lsn < asked"
        )

    try:
        _when_free(server, session, state, move, seconds, cancel)
    except Exception as error:
        if sqlstate(error) not in (_MISSING, _UNUSABLE):  # gone, or just moved further by another
            raise


def drop(server: Server, session: PostgresSession, state: State, cancel: Cancel) -> None:
    def remove() -> None:
        session.rows(
            "SELECT pg_drop_replication_slot(slot_name)::text FROM pg_replication_slots"
            f" WHERE slot_name = {quoted_text(state.slot_name)}"
        )

    _when_free(server, session, state, remove, BUSY_SECONDS, cancel)


def _when_free(
    server: Server,
    session: PostgresSession,
    state: State,
    use: Callable[[], None],
    seconds: float,
    cancel: Cancel,
) -> None:
    for _ in tries(seconds, cancel):
        try:
            with _limited(session, 0):  # a backlog too long for a role's timeout would only grow
                use()
        except Exception as error:
            if sqlstate(error) != _IN_USE:
                raise
        else:
            return
    holder = (server.state(session).slot or {}).get("active_pid")
    raise PassingError(
        f"The slot {state.slot_name!r} on {server.connection!r} has been in use for {seconds:.0f} s"
        f", by the server's process {holder}. If that is no run of loadbook, end it: "
        f"SELECT pg_terminate_backend({holder});"
    )


@contextmanager
def _setting(session: PostgresSession, name: str, value: object) -> Iterator[None]:
    session.execute(f"SET {name} = {value}")
    try:
        yield
    finally:
        with suppress(Exception):  # it is broken, and so will not be lent again
            session.execute(f"RESET {name}")


@contextmanager
def _limited(session: PostgresSession, seconds: float) -> Iterator[None]:
    if session.version >= 140000:  # so that a killed run does not keep the slot busy
        try:
            session.execute("SET client_connection_check_interval = 1000")
        except Exception as error:
            if sqlstate(error) != "22023":  # which a server on Windows answers
                raise
    with _setting(session, "statement_timeout", int(seconds * 1000)):
        yield
