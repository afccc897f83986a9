"""Rights that a source's user lacks are told before a run, with a GRANT that works."""

import json
import re

import pytest

TABLES = """
CREATE TABLE invoices (id int PRIMARY KEY, secret text, updated_at timestamp);
CREATE TABLE orders (id int PRIMARY KEY, updated_at timestamp);
CREATE TABLE notes (id int PRIMARY KEY);
"""
STAMPED = {"pattern": "incremental_by_watermark", "keys": ["id"], "watermark": "updated_at"}


class Reader:
    """A project whose source's user has no rights yet."""

    def __init__(self, cli, database):
        self.cli, self.database, self.name = cli, database, f"reader_{database.database}"
        database.execute(TABLES)
        if database.type == "postgres":
            database.execute(f"CREATE USER {self.name} PASSWORD '{database.password}'")
        else:
            database.execute(f"CREATE USER {self.name} IDENTIFIED BY '{database.password}'")
        self.declare()

    def declare(self, **loads):
        source = {**self.database.connection, "user": self.name}
        connections = {"db": source, "lake": {"type": "delta", "path": "lake"}}
        ends = {"source": "db", "target": "lake"}
        loads = {name: {"table": name, **ends, **load} for name, load in loads.items()}
        site = {"name": "p", "connections": connections, "loads": loads}
        self.cli.write("loadbook.yaml", json.dumps(site))

    def grant(self, *rights):
        for right in rights:
            self.database.execute(f"GRANT {right} TO {self.name}")

    def told(self, command, status, kind):
        return [one["message"] for one in self.cli(f"{command} --json", status).json[kind]]

    def obey(self, message):
        self.database.execute(" ".join(re.findall("GRANT [^;]+;", message)))


@pytest.fixture(params=["postgres", "mariadb"])
def reader(request, empty):
    return Reader(empty, request.getfixturevalue(request.param))


def test_a_table_that_may_not_be_read_is_named_and_refused(reader):
    reader.grant("INSERT ON invoices", "SELECT ON orders")
    found = reader.cli("discover db --json").json
    assert [one["table"] for one in found["loads"]] == ["orders"]
    assert "may not read" in {one["table"]: one["reason"] for one in found["skipped"]}["invoices"]
    assert "GRANT SELECT" in reader.told("add db invoices", 2, "problems")[0]
    reader.declare(invoices={})
    reader.cli("apply", 2)
    reader.obey(*reader.told("plan", 2, "problems"))
    reader.cli("apply")
    reader.cli("run")


def test_only_the_columns_that_are_read_need_a_right(reader):
    reader.grant("INSERT ON invoices", "SELECT (id, updated_at) ON invoices")
    assert reader.cli("discover db --json").json["loads"] == []
    for rule in ({"drop": ["secret"]}, {"columns": ["id"]}):
        reader.declare(invoices=rule)
        reader.cli("plan")
    reader.cli("run")
    reader.declare(invoices={"columns": ["id"], "only": {"secret": ["x"]}})
    (problem,) = reader.told("plan", 2, "problems")
    assert "secret" in problem
    reader.obey(problem)
    reader.cli("plan")


def test_a_closed_schema_is_named_too(empty, postgres):
    reader = Reader(empty, postgres)
    postgres.execute('CREATE SCHEMA "Hr"; CREATE TABLE "Hr".pay (id int)')
    assert "Skipped Hr.pay: this user may not read" in empty("discover db --schema Hr").out
    reader.obey(*reader.told("add db Hr.pay", 2, "problems"))
    empty("add db Hr.pay")
    empty("run")


def test_hidden_transactions_are_warned_of_once_for_watermark_loads(reader):
    reader.grant("SELECT ON invoices", "SELECT ON orders", "SELECT ON notes")
    is_postgres = reader.database.type == "postgres"
    right = f"GRANT pg_read_all_stats TO {reader.name};" if is_postgres else "PROCESS"
    assert right in " ".join(reader.cli("discover db").out.split())
    assert reader.told("discover db -s notes", 0, "warnings") == []
    reader.declare(notes={}, orders=STAMPED | {"lookback": "1h"})
    assert reader.told("plan", 0, "warnings") == []
    reader.declare(invoices=STAMPED, orders=STAMPED)
    for command in ("plan", "apply", "discover db", "add db orders --name again"):
        assert [right in one for one in reader.told(command, 0, "warnings")] == [True]
    reader.grant("pg_read_all_stats" if is_postgres else "PROCESS ON *.*")
    assert not any(right in one for one in reader.told("plan", 0, "warnings"))
