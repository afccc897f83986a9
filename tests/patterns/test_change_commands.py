"""The commands that check and mend a table, on loads that apply changes."""

import json
from itertools import count

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.cli.driver import Folder
from tests.rest.server import serving
from tests.rest.site import Site
from tests.targets.places import open_place

_YEARS = count(2000)
LOG = {"table": "t", "keys": "id", "pattern": "scd2_merge", "changes": "log"}
FILES = {"files": "*.csv", "keys": "id", "pattern": "cdc_merge"}
CHANGES = {"operation": "op", "order": "n"}


class Shop:
    def __init__(self, path, source, **load):
        self.cli, self.source = Folder(path), source
        self.declare(**load)

    def declare(self, target=None, **load):
        connections = {"s": self.source, "lake": target or {"type": "delta", "path": "lake"}}
        project = {"name": "p", "connections": connections, "loads": {"t": {"source": "s", **load}}}
        self.cli.write("loadbook.yaml", json.dumps(project))

    def run(self):
        return self.cli(f"run --date {next(_YEARS)}-01-01 --json").json["run"]

    def says(self, command, status=0):
        return " ".join(self.cli(command, status).text.split())

    def rows(self, *columns):
        assert columns
        return sorted(
            tuple(row.values()) for row in self.cli.table("t").select(columns).to_pylist()
        )


@pytest.fixture
def shop(postgres, tmp_path):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, '1')")
    return Shop(tmp_path, postgres.connection, **LOG)


def test_a_repair_keeps_the_logs_versions_and_adds_none_twice(shop, postgres):
    shop.run()
    for value in "23":
        postgres.execute(f"UPDATE t SET v = '{value}'")
    assert "Changes since the last run count" in shop.says("verify", 1)
    assert "the next will set that right" in shop.says("why t --key 1")
    shop.cli("verify --repair")
    shop.run()
    shop.cli("verify --quick")
    assert shop.rows("v", "_lb_current") == [("1", False), ("2", False), ("3", True)]
    assert "loadbook reset t" in shop.says("backfill t --from 1 --to 2", 2)


def test_after_a_rollback_the_next_run_catches_up(shop, postgres):
    shop.run()
    postgres.execute("UPDATE t SET v = '2'")
    assert "place in the change log" in shop.says(f"rollback t --run {shop.run()} --yes")
    assert shop.rows("v") == [("1",)]
    shop.run()
    assert shop.rows("v", "_lb_current") == [("1", False), ("2", True)]


def test_rejects_are_retried_from_a_snapshot(shop, postgres):
    shop.declare(**LOG, expect={"not_null": "v", "max_rejected": 1})
    shop.run()
    postgres.execute("INSERT INTO t VALUES (2, NULL)")
    shop.run()
    shop.declare(**LOG)
    shop.cli("rejects t --retry")
    postgres.execute("INSERT INTO t VALUES (3, '3')")
    shop.run()
    assert (shop.rows("id"), shop.cli.table("t_rejects").num_rows) == ([(1,), (2,), (3,)], 0)
    assert shop.cli("log --json").json[-1]["rows_read"] == 1


def test_an_adopted_table_is_merged_with_a_snapshot(shop):
    shop.declare(table="t", keys="id", pattern="cdc_merge")
    held = pa.table({"id": pa.array([1, 9], pa.int32()), "v": ["1", "9"]})
    write_deltalake(shop.cli.path / "lake/t", held)
    shop.cli("adopt t")
    shop.run()
    assert shop.rows("id", "_lb_run") == [(1, None)]


def test_the_commands_on_files_of_changes(tmp_path):
    shop = Shop(tmp_path, {"type": "files", "path": "in"}, **FILES, changes=CHANGES, drop="n")
    write_deltalake(tmp_path / "lake/t", pa.table({"id": [1, 2], "v": ["a", "b"]}))
    shop.cli.write("in/1.csv", "n,op,id,v\n5,U,1,A\n")
    assert "every change that the source still has" in shop.says("adopt t")
    shop.run()
    shop.cli.write("in/2.csv", "n,op,id,v\n6,U,2,B\n7,D,1,A\n")
    shop.cli(f"rollback t --run {shop.run()} --yes")
    assert shop.rows("id", "v") == [(1, "A"), (2, "b")]
    shop.run()
    assert shop.rows("id", "v") == [(2, "B")]
    assert [one["status"] for one in shop.cli("verify --repair --json").json] == ["skipped"]
    assert "t_tombstones" in shop.says("why t --key 1", 2)
    assert "no range" in shop.says("backfill t --from 1 --to 2", 2)
    shop.cli("maintain")
    assert shop.cli("plan --json").json["problems"] == []


@pytest.mark.parametrize("kind", ["delta", "duckdb", "postgres"])
def test_maintain_keeps_each_key_s_last_tombstone_and_no_other(tmp_path, request, kind):
    shop = Shop(tmp_path, {"type": "files", "path": "in"}, **FILES, changes=CHANGES)
    place = open_place(kind, request)
    shop.declare(place.connection, **FILES, changes=CHANGES)
    for number, lines in enumerate(["1,I,3\n2,D,1\n3,D,2", "9,D,1"]):
        shop.cli.write(f"in/{number}.csv", f"n,op,id\n{lines}\n")
        shop.run()
    assert "Needless tombstones removed: 1." in shop.says("maintain")
    assert "tombstones" not in shop.says("maintain")
    shop.cli.write("in/late.csv", "n,op,id\n5,I,1\n2,I,2\n")
    shop.run()
    assert place.read("t")["id"].to_pylist() == [3]
    assert place.read("t_tombstones").num_rows == 2


def test_an_endpoint_of_changes_is_asked_for_the_new_ones(tmp_path):
    changes = [{"n": n, "op": "u", "id": 1, "v": n} for n in (2, 1)]
    with serving() as api:
        api.answer = lambda ask: [c for c in changes if c["n"] > int(ask.query.get("after", 0))]
        endpoint = {"path": "t", "since": {"param": "after"}}
        site = Site(tmp_path, api.url)
        site.declare(endpoint, pattern="scd2_merge", keys="id", changes=CHANGES).run()
        changes.append({"n": 3, "op": "d", "id": 1})
        assert site.run()["rows_read"] == 2
        assert site.run()["rows_written"] == 0
    assert site.rows("v", "_lb_current") == [(1, False), (2, False)]


def test_a_row_of_a_csv_file_names_its_changes_and_survives_an_export(tmp_path):
    cli = Folder(tmp_path)
    connections = "{s: {type: files, path: in}, lake: {type: delta, path: lake}}"
    cli.write("loadbook.yaml", f"name: p\nconnections: {connections}\n")
    changes = json.dumps(CHANGES | {"codes": {"upsert": [1]}}).replace('"', '""')
    cli.write("jobs/a.csv", f'name,files,pattern,keys,changes\nt,*.csv,cdc_merge,id,"{changes}"\n')
    cli.write("in/1.csv", "n,op,id\n5,1,7\n")
    cli("run")
    assert cli.table("t")["id"].to_pylist() == [7]
    cli("export out")
    exported = "".join(file.read_text() for file in (tmp_path / "out").rglob("*.yaml"))
    assert "operation: op" in exported


@pytest.mark.parametrize("facts", [{}, {"pattern": "cdc_merge", "deletes": "soft"}])
def test_keys_and_large_values_of_any_type_move_together(shop, postgres, facts):
    postgres.execute("""
        CREATE TABLE odd ("a t" timestamptz, b bytea, c numeric(6,2), d float8, n int,
            list int[], bytes bytea, PRIMARY KEY ("a t", b, c, d));
        ALTER TABLE odd ALTER list SET STORAGE EXTERNAL, ALTER bytes SET STORAGE EXTERNAL;
        INSERT INTO odd SELECT '2024-01-01Z', '\\x00ff', 1.5, 0.5, 0, array_fill(k, '{3000}'),
            repeat('x', 9000)::bytea FROM generate_series(1, 1) k""")
    shop.declare(**LOG | {"table": "odd", "keys": ["a t", "b", "c", "d"]} | facts)
    shop.run()
    postgres.execute("""UPDATE odd SET c = 2; UPDATE odd SET n = 1; UPDATE odd SET b = '\\x01';
        INSERT INTO odd VALUES (now(), '', 0, 0, 0, '{}', NULL); DELETE FROM odd WHERE c = 0""")
    shop.run()
    entry = shop.cli("log --json").json[-1]
    assert (entry["rows_read"], entry["warnings"]) == (5, [])
    shop.cli("verify")
