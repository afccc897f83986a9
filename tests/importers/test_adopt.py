import json
import shutil
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from loadbook.model.rows import INSTANT
from tests.importers.foreign import KEYED, KEYLESS, SOURCE, Site, day, held
from tests.rest.server import serving


@pytest.mark.parametrize(
    ("fields", "read"),
    [
        (KEYED, 3),
        (f"{KEYED}, deletes: soft", 3),
        (KEYLESS, 3),
        ("pattern: append, watermark: at", 3),
        ("pattern: scd2_merge, keys: [id], watermark: at", 3),
        ("pattern: snapshot_merge, keys: [id]", 5),
    ],
)
def test_the_next_run_writes_only_what_is_new(site, fields, read):
    site.job(fields)
    site.fill()
    adopted = site.adopt()
    assert (adopted["status"], adopted["rows"], adopted["warnings"]) == ("adopted", 3, [])
    assert site.run() == (read, 2)
    assert site.rows() == [(1, True), (2, True), (3, True), (4, False), (5, False)]

    site.folder.sql("UPDATE orders SET note = 'z', at = '2024-01-09 00:00:00' WHERE id = 1")
    assert site.run("2024-02-02")[1] == 1
    keeps_both = "keys" not in fields or "scd2" in fields
    assert site.rows()[:2] == [(1, False), (1, True) if keeps_both else (2, True)]


def test_a_full_reload_needs_only_leave_to_replace(site):
    site.job("pattern: full_reload, rename: {note: words}")
    site.fill()
    assert "loadbook adopt" in site.folder("run", status=1).text
    assert "replaces them all" in " ".join(site.adopt()["steps"])
    assert site.run() == (5, 5)


def test_it_is_logged_rewrites_no_file_and_happens_once(lake):
    lake.job(KEYED)
    lake.write(held())
    table = lambda: DeltaTable(lake.folder.path / "lake/orders")  # noqa: E731
    files = table().file_uris()

    assert lake.adopt("--dry-run")["status"] == "ready"
    assert table().version() == 0
    assert not (lake.folder.path / ".loadbook/control.db").exists()
    lake.adopt()

    assert table().file_uris() == files
    [entry] = lake.folder("log --json").json
    assert (entry["kind"], entry["watermark_to"]) == ("adopt", "2024-01-03T00:00:00")
    version = table().version()
    assert lake.adopt()["status"] == "skipped"
    assert "reset" in lake.adopt("--watermark 2024-01-01", status=1)["error"]
    assert table().version() == version


@pytest.mark.parametrize(
    ("carried", "options", "rows", "expected"),
    [
        ("2024-01-02T00:00:00.0000000Z", "", held(), "2024-01-02T00:00:00"),
        ("2024-01-31", "", held(), "2024-01-03T00:00:00"),  # ahead of the rows
        ("2001-01-01", "", held(), None),
        ("2024-01-02", "--watermark 2024-01-01", held(), "2024-01-01T00:00:00"),
        ("null", "", held(at=[day(1), day(2), datetime(2999, 1, 1)]), "2024-01-02T00:00:00"),
    ],
)
def test_the_watermark_never_passes_what_the_table_holds(lake, carried, options, rows, expected):
    lake.job(f"{KEYED}, carried_watermark: {carried}")
    lake.write(rows)
    assert lake.adopt(options)["watermark"] == expected
    lake.run()
    assert [key for key, _ in lake.rows()] == [1, 2, 3, 4, 5]


def test_a_text_watermark_is_spelt_as_the_source_spells_it(lake):
    lake.folder.sql(f"DROP TABLE orders; {SOURCE.replace('DATETIME', 'TEXT')}")
    lake.job(f"{KEYLESS}, carried_watermark: '2024-01-03T00:00:00.000Z'")
    lake.write(held(at=[str(day(n)) for n in (1, 2, 3)]))
    assert lake.adopt()["watermark"] == "2024-01-03 00:00:00"
    assert lake.run() == (3, 2)


@pytest.mark.parametrize("fields", [KEYED, KEYLESS])
def test_rows_that_the_other_tool_missed_are_told_and_can_be_fetched(lake, fields):
    lake.job(fields)
    lake.write(held().take([0, 2]))
    assert lake.adopt("--dry-run --no-scan")["warnings"] == []
    [warning] = lake.adopt()["warnings"]
    assert ": 1, from 2024-01-02 00:00:00 on" in warning
    lake.folder("reset orders")
    assert lake.run() == (5, 3)


@pytest.mark.parametrize(
    ("fields", "rows", "said", "mended"),
    [
        (KEYED, held(id=[1, 3, 3]), "such as id = 3", None),
        (KEYED, held(id=[1, None, 3]), "null in `keys`", None),
        (KEYED, held(id=None), "lacks the key 'id'", None),
        (KEYED, held(note=None), "`drop: [note]`", "drop: [note]"),
        (KEYED, held(note=None, NOTE_=[*"abc"]), "{note: NOTE_}", "rename: {note: NOTE_}"),
        (KEYED, held(id=[1.0, 2.0, 3.0]), "`cast: {id: double}`", "cast: {id: double}"),
        (KEYED, held(at=[day(n, tzinfo=UTC) for n in (1, 2, 3)]), "`timezone`", None),
        (f"{KEYED}, mask: {{note: null}}", held(), "is masked already", None),
        (KEYLESS, held(note=[*"abC"]), "differ from the source's in 'note'", "keys: [id]"),
        (KEYLESS, held(at=[day(n) - timedelta(hours=5) for n in (1, 2, 3)]), "in 'at'", None),
        (f"{KEYED}, carried_watermark: soon", held(), "holds a timestamp", None),
        (f"{KEYED}, drop: [at]", held(at=None), "--watermark", "carried_watermark: 2024-01-03"),
        ("pattern: incremental_by_watermark, watermark: note", held(), "how 'note' sorts", None),
        (f"{KEYED}, target_table: ordres", held(), "There is no table at", None),
    ],
)
def test_what_cannot_be_made_right_is_refused_with_a_fix(lake, fields, rows, said, mended):
    lake.job(fields)
    lake.write(rows)
    assert said in lake.adopt(status=1)["error"]
    assert DeltaTable(lake.folder.path / "lake/orders").version() == 0
    if mended:
        lake.job(f"{fields}, {mended}")
        lake.adopt()
        assert lake.run()[0] == 3
        assert [key for key, _ in lake.rows()] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("kind", ["duckdb", "postgres"])
@pytest.mark.parametrize(
    ("column", "said"),
    [("batch text NOT NULL DEFAULT 'x'", "'batch' is NOT NULL"), ("ref uuid", "does not write")],
)
def test_a_column_that_would_fail_the_next_run_is_refused(request, here, kind, column, said):
    site = Site(here, kind, request.getfixturevalue(kind) if kind == "postgres" else None)
    site.job(KEYED)
    site.sql(f'CREATE TABLE orders (id bigint PRIMARY KEY, note text, "at" timestamp, {column})')
    site.sql("INSERT INTO orders (id) VALUES (1)")
    assert said in site.adopt(status=1)["error"]


@pytest.mark.parametrize(
    "options",
    [
        {"partition_by": ["NOTE"]},
        {"configuration": {"delta.enableChangeDataFeed": "true"}},
        {"configuration": {"delta.enableDeletionVectors": "true"}},
    ],
)
def test_delta_tables_as_others_lay_them_out(lake, options):
    lake.job(KEYED)
    rows = held(id=pa.array([1, 2, 3], pa.int64()), origin=[{"file": "x"}] * 3)
    lake.write(rows.rename_columns(["id", "NOTE", "at", "origin"]), **options)
    assert "does not fill 'origin'" in lake.adopt()["warnings"][0]
    lake.folder.sql("UPDATE orders SET at = '2024-01-09 00:00:00' WHERE id = 2")
    assert lake.run() == (4, 3)
    assert lake.rows() == [(1, True), (2, False), (3, True), (4, False), (5, False)]


def test_a_table_with_column_mapping_must_be_given_our_columns(lake):
    lake.job(KEYED)
    mapped = {"configuration": {"delta.columnMapping.mode": "name"}}
    lake.write(held(), **mapped)
    for options in ("--dry-run", ""):
        assert "_lb_run" in lake.adopt(options, status=1)["error"]

    shutil.rmtree(lake.folder.path / "lake")
    ours = {"_lb_run": pa.nulls(3, pa.int64()), "_lb_loaded_at": pa.nulls(3, INSTANT)}
    lake.write(held(**ours), **mapped)
    lake.adopt()
    lake.folder.sql("UPDATE orders SET at = '2024-01-09 00:00:00' WHERE id = 2")
    assert lake.run() == (4, 3)
    assert lake.rows() == [(1, True), (2, False), (3, True), (4, False), (5, False)]


def test_a_protected_environment_can_be_applied_before_its_tables_are_adopted(lake):
    lake.job(KEYED)
    lake.write(held())
    places = {"prod": {"protected": True}, "dev": {"connections": {"to": {"path": "trial"}}}}
    project = json.loads(lake.folder.read("loadbook.yaml")) | {"environments": places}
    lake.folder.write("loadbook.yaml", json.dumps(project))
    assert "loadbook adopt" in lake.folder("apply --env prod").text
    lake.job(f"{KEYED}, target_table: not_applied")
    assert lake.adopt("--env prod --dry-run")["status"] == "ready"
    lake.adopt("--env prod")
    lake.folder("run --env prod")
    assert len(lake.rows()) == 5


def test_a_table_with_a_primary_key_of_its_own_takes_updates(site):
    site.job(KEYED)
    if site.kind == "delta":
        schema = held().schema.set(0, pa.field("id", pa.int64(), nullable=False))
        site.write(held().cast(schema))
    else:
        site.fill()
        site.sql("ALTER TABLE orders ADD PRIMARY KEY (id)")
    assert site.adopt()["warnings"] == []
    site.folder.sql("UPDATE orders SET at = '2024-01-09 00:00:00' WHERE id = 2")
    assert site.run() == (4, 3)
    assert site.rows() == [(1, True), (2, False), (3, True), (4, False), (5, False)]


@pytest.mark.parametrize(("more", "kind"), [("", pa.int64()), (", on_drift: ignore", pa.int32())])
def test_a_narrower_column_is_widened_from_the_held_rows_or_kept(lake, more, kind):
    lake.job(KEYED + more)
    lake.write(held(id=pa.array([1, 2, 3], pa.int32())))
    assert len(lake.adopt()["warnings"]) == (0 if more else 1)
    assert lake.run() == (3, 2)
    assert lake.folder.table("orders").schema.field("id").type == kind


def test_a_table_of_versions_keeps_its_history(lake):
    lake.job("pattern: scd2_merge, keys: [id], watermark: at")
    start, end = day(1, tzinfo=UTC), day(2, tzinfo=UTC)
    history = {"_lb_valid_from": [start] * 3, "_lb_valid_to": [None, end, None]}
    lake.write(held(id=[1, 3, 3], **history, _lb_current=[True, False, True]))
    assert lake.adopt()["rows"] == 2
    assert lake.run() == (3, 2)


def test_an_api_goes_on_from_the_table_and_files_must_merge(here):
    items = [{"id": n, "at": f"2024-01-0{n}T00:00:00Z"} for n in (1, 2, 3)]
    asked = []

    def answer(request):
        asked.append(request.query.get("after", ""))
        return [item for item in items if item["at"][:10] >= asked[-1][:10]]

    for name in ("items", "sheets"):
        rows = pa.table({"id": [1, 2], "at": [day(1, tzinfo=UTC), day(2, tzinfo=UTC)]})
        write_deltalake(here.path / "lake" / name, rows)
    here.write("in/a.csv", "id,at\n2,2024-01-02T00:00:00Z\n3,2024-01-03T00:00:00Z\n")
    with serving() as server:
        server.answer = answer
        here.write(
            "loadbook.yaml",
            f"connections:\n  api: {{type: rest, base_url: '{server.url}'}}\n"
            "  drop: {type: files, path: in}\n  lake: {type: delta, path: lake}\nloads:\n"
            f"  items: {{source: api, {KEYED},\n"
            "    endpoint: {path: items, since: {param: after, covers_nulls: true}}}\n"
            "  sheets: {source: drop, files: '*.csv', pattern: append}\n",
        )
        first, second = here("adopt -s '*' --json", status=1).json
        assert (first["status"], "which files it holds" in second["error"]) == ("adopted", True)
        here.edit("loadbook.yaml", "pattern: append", KEYED)
        here("adopt sheets")
        here("run")
    assert asked[-1] == "2024-01-01T23:59:59Z"
    for name in ("items", "sheets"):
        assert sorted(here.table(name)["id"].to_pylist()) == [1, 2, 3]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "Name a job"),
        ("ordes", "Did you mean 'orders'?"),
        ("orders -s orders", "not both"),
        ("-s orders --watermark 1", "for one job"),
    ],
)
def test_a_bad_call(lake, words, said):
    lake.job(KEYED)
    assert said in lake.folder(f"adopt {words}", status=2).err


def test_a_generated_delta_column_is_refused(lake):
    lake.job(KEYED)
    made = pa.field("twice", pa.int64(), metadata={"delta.generationExpression": "id * 2"})
    schema = held().schema.append(made)
    DeltaTable.create(lake.folder.path / "lake/orders", schema)
    lake.write(held(twice=[2, 4, 6]), mode="append")
    assert "'twice' has the type GENERATED" in lake.adopt(status=1)["error"]
