"""`discover` and `add`."""

import json

import pyarrow as pa
import pytest

from loadbook.engine.planning.proposals import propose
from loadbook.model.source import Column, Description
from tests.cli.driver import SITE

JOBS = "jobs/shop.yaml"
TIME = pa.timestamp("us")


def proposed(*columns, **facts):
    table = Description(None, "orders", (Column("id", pa.int64(), "int", False), *columns), **facts)
    return propose(table, "orders")


@pytest.mark.parametrize(
    "name",
    [
        "updated_at",
        "UpdatedAt",
        "ModifiedDate",
        "last_update",
        "LAST_UPDATE_DATE",
        "lastmodifieddate",
        "write_date",
        "SystemModstamp",
        "sys_updated_on",
        "date_modified",
        "modified_at_utc",
        "order_updated_at",
    ],
)
def test_a_column_that_says_last_modified_is_the_watermark(name):
    load = proposed(Column(name, TIME, "timestamp"), primary_key=("id",))
    assert (load.pattern, load.watermark) == ("incremental_by_watermark", (name,))


@pytest.mark.parametrize(
    "name",
    [
        "BirthDate",
        "InvoiceDate",
        "created_at",
        "timestamp",
        "date",
        "password_changed_at",
        "next_update_date",
        "last_login",
        "exchange_date",
        "moderated_at",
        "price_updated_at",
        "update_due",
    ],
)
def test_any_other_date_is_not(name):
    load = proposed(Column(name, TIME, "timestamp"), primary_key=("id",))
    assert (load.pattern, load.keys, load.watermark) == ("full_reload", ("id",), ())


def test_a_watermark_needs_its_type_and_a_key():
    text = proposed(Column("updated", pa.string(), "text"), primary_key=("id",))
    keyless = proposed(Column("updated", TIME, "timestamp"))
    assert (text.pattern, keyless.pattern) == ("full_reload", "full_reload")
    assert ("not a time" in text.note, "no key" in keyless.note) == (True, True)


def test_a_row_version_beats_a_time_and_a_unique_key_must_have_no_nulls():
    columns = Column("updated", TIME, "datetime2"), Column("rv", pa.binary(), "rowversion")
    load = proposed(*columns, unique=(("updated",), ("id",)))
    assert (load.keys, load.watermark) == (("id",), ("rv",))


def test_odd_and_clashing_names_all_load(shop):
    (shop.path / JOBS).unlink()
    names = ["Order Items", "OrderItems", "2024", "顧客", "商品", "a.b", "no", 'x"y: #z', "People_"]
    for size, name in enumerate(names, 1):
        quoted = '"' + name.replace('"', '""') + '"'
        shop.sql(f'CREATE TABLE {quoted} ("a, b" INTEGER PRIMARY KEY)')
        shop.sql("".join(f"INSERT INTO {quoted} VALUES ({n});" for n in range(size)))
    loads = {
        one["table"]: one["name"] for one in shop("discover shop --write --json").json["loads"]
    }
    shop("run")
    assert [shop.table(loads[name]).num_rows for name in names] == [*range(1, len(names) + 1)]
    assert shop("discover shop --json").json["loads"] == []


def test_discover_adds_to_a_file_and_changes_none_of_it(shop):
    shop.edit(JOBS, "{table: people, tags: [crm]}", "{table: PEOPLE, enabled: false}  # mine")
    before = shop.read(JOBS)
    shop.sql("""CREATE TABLE refunds (id INTEGER PRIMARY KEY, ModifiedDate DATETIME);
                CREATE TABLE _loadbook_receipts (x TEXT); CREATE TABLE tmp_1 (x TEXT);
                CREATE VIEW everyone AS SELECT * FROM people""")
    found = shop("discover shop --exclude 'tmp_*' --write --json").json
    assert [(one["name"], one["watermark"]) for one in found["loads"]] == [
        ("refunds", ["ModifiedDate"])
    ]
    assert {one["table"] for one in found["skipped"]} == {"people", "orders", "lines", "everyone"}
    assert shop.read(JOBS).startswith(before)
    assert "refunds" in shop("validate --json").json["jobs"]


def test_the_target_is_asked_for_only_when_in_doubt(shop):
    (shop.path / JOBS).unlink()
    other = "  other: {type: postgres, database: unused}\n"
    shop.write("loadbook.yaml", SITE.replace("stages", f"{other}stages"))
    shop("discover shop -s people --write")
    assert "target: lake" in shop.read(JOBS)

    shop.edit("loadbook.yaml", other, "  mart: {type: duckdb, path: mart.duckdb}\n")
    assert "--target: lake, mart" in shop("discover shop --write", 2).err
    assert "'mart'" in shop("discover shop --write --target mrt", 2).err
    shop("discover shop --write --target mart --stage detail")
    shop("run")
    specs = {one["job"]: one["spec"] for one in shop("log --json").json}
    assert (specs["people"]["target"], specs["people"]["stage"]) == ("lake", "raw")
    assert (specs["lines"]["target"], specs["lines"]["stage"]) == ("mart", "detail")


def test_discover_in_a_database_that_is_also_target_and_control(empty, postgres):
    postgres.execute("""CREATE SCHEMA sales; CREATE TABLE sales.orders (id int PRIMARY KEY);
        CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE notes (id int PRIMARY KEY)""")
    site = {"name": "p", "control": postgres.connection, "connections": {"db": postgres.connection}}
    empty.write("loadbook.yaml", json.dumps(site))
    assert len(empty("discover db --schema sales --json").json["loads"]) == 1
    loads = empty("discover db --target db --write --json").json["loads"]
    assert [one["name"] for one in loads] == ["db_notes", "public_orders", "sales_orders"]
    empty("run")
    assert empty("discover db --json").json["loads"] == []
    assert "3 of 3 jobs succeeded" in empty("status").out
    assert "Used by run 1." in empty("history").out
    assert len(empty("log -s 'source:db' --json").json) == 3


def test_add_writes_what_was_asked_and_proposes_the_rest(shop):
    shop("add shop ORDERS --name past --pattern scd2_merge --stage detail")
    shop("add shop people --name born --watermark birth_date --keys id,name")
    shop("run -s 'past born'")
    keys = ("table", "stage", "pattern", "keys", "watermark")
    assert [[one["spec"][key] for key in keys] for one in shop("log --json").json] == [
        ["people", "raw", "incremental_by_watermark", ["id", "name"], ["birth_date"]],
        ["orders", "detail", "scd2_merge", ["id"], []],
    ]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("order", "'orders'"),
        ("orders", "already loaded"),
        ("orders --name lines", "already a job"),
        ("orders --name new --keys idd", "'id'"),
        ("orders --name new --pattern scd2_merg", "'scd2_merge'"),
        ("orders --name new --stage detial", "'detail'"),
        ("lines --name new --pattern incremental_by_watermark", "watermark"),
    ],
)
def test_add_writes_nothing_unless_every_check_passes(shop, arguments, hint):
    before = shop.read(JOBS)
    assert hint in shop(f"add shop {arguments}", 2).err
    assert shop.read(JOBS) == before
