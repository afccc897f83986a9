"""Applications that insert, update, delete and change keys in `accounts` until told to stop.

Every transaction leaves the sum of `balance` at zero, so half of one in a copy shows.
"""

import os
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from loadbook.model.cancel import Cancel
from tests.servers.programs import find

COLUMNS = ("id", "balance", "version", "price", "note")
# Row 0 takes the other side of each change, and so also orders the transactions. The keys of the
# others are below twice `rows`. A note is long enough for PostgreSQL to store it apart.

_TRANSACTION = [
    "UPDATE accounts SET version = version + 1 WHERE id = 0",
    "INSERT INTO accounts SELECT :a, 0, 0, :amount * 0.01, CASE WHEN :a % 5 = 0"
    " THEN repeat(lpad(concat(:amount), 32, 'x'), 100) END"
    " WHERE NOT EXISTS (SELECT 1 FROM accounts WHERE id = :a)",
    "UPDATE accounts SET balance = balance + :amount, version = version + 1 WHERE id = :a",
    "UPDATE accounts SET balance = balance - :amount WHERE id = 0",
    "UPDATE accounts SET balance = balance + (SELECT coalesce(sum(balance), 0) FROM"
    " (SELECT DISTINCT balance FROM accounts WHERE id = :b) gone) WHERE id = 0",
    "DELETE FROM accounts WHERE id = :b",
    "UPDATE accounts SET id = :b WHERE id = :c",
    "UPDATE accounts SET price = price + 1 WHERE id = :b",
]


def create(database, rows):
    database.execute(
        "CREATE TABLE accounts (id bigint PRIMARY KEY, balance bigint, version integer,"
        " price decimal(12, 2), note text)"
    )
    if database.type == "postgres":
        database.execute("ALTER TABLE accounts ALTER note SET STORAGE EXTERNAL")
    values = (f"({2 * n}, 0, 0, 1.5, {'NULL' if n % 5 else _long(n)})" for n in range(rows))
    database.execute(f"INSERT INTO accounts VALUES {', '.join(values)}")


def _long(n):
    return f"repeat(lpad('{n}', 32, 'x'), 100)"


@contextmanager
def pgbench(database, rows, rate, seed):
    keys = "".join(f"\\set {name} random(1, {2 * rows})\n" for name in "abc")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.sql")
        statements = ";\n".join(["BEGIN", *_TRANSACTION, "COMMIT"])
        script.write_text(f"{keys}\\set amount random(1, 5000)\n{statements};\n")
        command = [find("postgres", "pgbench"), "--no-vacuum", "--client=3", "--time=86400"]
        command += [f"--rate={rate}", f"--random-seed={seed}", f"--file={script}"]
        command += ["-h", database.host, "-p", str(database.port), "-U", database.user]
        with subprocess.Popen(
            [*command, database.database],
            env=os.environ | {"PGPASSWORD": database.password},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield
                has_ended = process.poll() is not None
            finally:
                process.kill()
            said = process.stderr.read()
    assert not has_ended, said
    assert "error" not in said, said
    while database.query(
        "SELECT 1 FROM pg_stat_activity"
        " WHERE application_name = 'pgbench' AND datname = current_database()"
    ):
        time.sleep(0.05)  # a last COMMIT may be under way


@contextmanager
def plain_sql(database, rows, rate, seed):
    """The same script for any database, from one session."""
    stop, rng = Cancel(), random.Random(seed)

    def write():
        with closing(database.connect(autocommit=False)) as session, session.cursor() as cursor:
            while not stop.fired:
                values = {"amount": rng.randint(1, 5000)}
                values |= {name: rng.randint(1, 2 * rows) for name in "abc"}
                for statement in _TRANSACTION:
                    for name, value in values.items():
                        statement = statement.replace(f":{name}", str(value))
                    cursor.execute(statement)
                session.commit()
                time.sleep(1 / rate)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield
        finally:
            stop.fire("enough")
    writer.result()


WRITERS = {"postgres": pgbench, "mariadb": plain_sql, "mysql": plain_sql}
