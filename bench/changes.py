"""cdc_merge alone: a first load, changes at the source, and the timed run that applies them."""

import json
import os
import subprocess
from contextlib import ExitStack, closing
from dataclasses import dataclass

from bench import Failed, checksums, sources
from bench.contest import check_landed
from bench.lab import POSTGRES_SETTINGS, url_of
from bench.measuring import measure
from bench.targets import Delta
from tests import servers

PATTERN = "cdc_merge"
NARROW = {
    "id": checksums.NUMBER,
    "account": checksums.NUMBER,
    "amount": checksums.MONEY,
    "status": checksums.TEXT,
}
_TABLE = """CREATE TABLE narrow (
    id bigint PRIMARY KEY, account integer NOT NULL, amount decimal(12, 2), status varchar(20))"""
_NUMBERS = {"postgres": "generate_series(1, {}) seq", "mysql": "seq_1_to_{}"}
_UPDATE = "UPDATE narrow SET amount = amount + 1.25, status = 'paid'"
# Of ten transactions. Each changes every row in its range of keys once.
_MIX = [
    *[_UPDATE] * 5,
    *["INSERT INTO narrow SELECT id + {rows}, account, amount, status FROM narrow"] * 2,
    *["DELETE FROM narrow"] * 2,
    "UPDATE narrow SET id = -id",
]
_STATEMENTS_A_CALL = 1000


@dataclass(frozen=True)
class ChangeJob:
    title: str
    share: float  # its changes, and its table's rows, for each row of the wide table
    transaction: int | None  # rows in each. None: one for all
    mariadb: bool = False
    least_rate: int | None = None
    most_mb: int | None = None

    def changes(self, lab):
        return max(1, int(lab.rows * self.share))


CHANGE_JOBS = {
    "cdc": ChangeJob("PostgreSQL, 100 a transaction", 0.5, 100, least_rate=50_000),
    "cdc-single": ChangeJob("PostgreSQL, 1 a transaction", 0.25, 1, least_rate=50_000),
    "cdc-huge": ChangeJob("PostgreSQL, updates in one transaction", 2.5, None, most_mb=1000),
    "cdc-mariadb": ChangeJob("MariaDB, 100 a transaction", 0.5, 100, mariadb=True),
}


def follow(lab, job, tool, rounds, tell):
    """The cost of each round. The server is its own, since a logical log slows the other jobs."""
    costs = []
    with servers.postgres_server(**POSTGRES_SETTINGS | {"wal_level": "logical"}) as server:
        for _ in range(rounds if job.transaction else 1):
            costs.append(_round(lab, server, job, tool))
            tell(job.title, "loadbook", costs[-1])
    return costs


def _round(lab, server, job, tool):
    rows = job.changes(lab)
    with ExitStack() as held:
        origin, target = held.enter_context(server.fresh()), held.enter_context(Delta(lab))
        followed = held.enter_context(lab.mariadb.fresh()) if job.mariadb else origin
        databases = {origin, followed}  # the checksum is always PostgreSQL's
        for database in databases:
            database.execute(
                f"{_TABLE}; INSERT INTO narrow SELECT seq, seq * 7 % 9973, seq % 99991 * 0.01,"
                f" 'open' FROM {_NUMBERS[database.type].format(rows)}"
            )
        loads = {"narrow": {"table": "narrow"}}
        source = sources.Source(
            followed.connection, loads, url_of(followed), origin, 2 * rows, "public", NARROW
        )
        measure(tool.command(source, target, PATTERN, 1), target.folder)
        for database in databases:
            _change(database, rows, job.transaction)
        origin.execute("VACUUM narrow")  # or that would go on during the timed run
        origin.execute("CHECKPOINT")
        os.sync()
        cost = measure(tool.command(source, target, PATTERN, 2), target.folder)
        check_landed(f"{job.title}: the target", tool, PATTERN, source, target, source.checksum())
        check_followed(tool, target, rows)
    return cost


def check_followed(tool, target, changes):
    """A new snapshot would give the right rows too."""
    asked = [tool.program, "log", "--json"]
    last = json.loads(subprocess.check_output(asked, cwd=target.folder))[-1]
    if last["rows_read"] < changes or last["rows_unchanged"]:
        raise Failed(f"The run did not apply {changes:,} changes from the log: {last}")


def _change(database, rows, transaction):
    if transaction is None:
        database.execute(_UPDATE)
        return
    statements = [
        f"BEGIN; {_MIX[number % len(_MIX)].format(rows=rows)}"
        f" WHERE id > {start} AND id <= {min(rows, start + transaction)}; COMMIT"
        for number, start in enumerate(range(0, rows, transaction))
    ]
    with closing(database.connect()) as session, session.cursor() as cursor:
        if database.type == "postgres":
            cursor.execute("SET synchronous_commit = off")
        for start in range(0, len(statements), _STATEMENTS_A_CALL):
            cursor.execute(";".join(statements[start : start + _STATEMENTS_A_CALL]))
            while cursor.nextset():
                pass
