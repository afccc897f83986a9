"""Change tables: SQL Server's CDC tables, Debezium's and DMS's files, and one's own."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from loadbook.engine.load.changes.order import order_text
from loadbook.engine.load.changes.tombstones import Tombstones
from loadbook.errors import LoadbookError

OWN = {"pattern": "cdc_merge", "keys": "id", "changes": {"operation": "op", "order": "n"}}
DEBEZIUM = {"operation": "op", "order": "source_lsn", "before": "before", "after": "after"}


def own_table(rig, rows="", **facts):
    rig.sql("CREATE TABLE t (n INT, op TEXT, id INT, v TEXT)")
    rig.spec(**OWN | facts)
    return add(rig, rows) if rows else None


def add(rig, rows):
    rig.sql(f"INSERT INTO t VALUES {rows}")
    return rig.counts()


def files(rig, **facts):
    (rig.folder / "in").mkdir()
    rig.source, rig.facts = {"type": "files", "path": "in"}, {"name": "t", "files": "*"}
    rig.spec(**OWN | facts)


def deliver(rig, name, *lines):
    text = "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)
    (rig.folder / "in" / name).write_text(text)
    return rig.counts()


def event(lsn, op, before=None, after=None):
    return {"before": before, "after": after, "source": {"lsn": lsn, "table": "t"}, "op": op}


def live_rows(rig):
    rows = rig.table().to_pylist()
    return [row for row in rows if not (row.get("_lb_valid_to") or row.get("_lb_deleted_at"))]


def history(rig):
    rows = rig.rows("id", "_lb_run", "_lb_sequence", "v", "_lb_current")
    return [(id, v, current) for id, _, _, v, current in sorted(rows)]


def test_a_table_is_read_from_its_highest_order_on(anywhere):
    counts = own_table(
        anywhere, "(10,'U',1,'b'), (9,'I',1,'a'), (11,'insert',2,'x'), (12,'D',2,NULL)"
    )
    assert counts == {"read": 4, "inserted": 1, "duplicate": 2, "flagged": 1}
    assert anywhere.rows() == [(10, 1, "b")]
    outcome = anywhere.run()
    assert (outcome.committed, outcome.counts.read) == (False, 1)
    counts = add(anywhere, "(13,'d',1,NULL), (14,'c',2,'back')")
    assert counts == {"read": 3, "inserted": 1, "flagged": 2, "deleted": 1}
    assert anywhere.rows() == [(14, 2, "back")]


@pytest.mark.parametrize("pattern", ["cdc_merge", "scd2_merge"])
def test_sql_servers_cdc_table(each_engine, pattern):
    rig = each_engine
    rig.sql("""CREATE TABLE t ("__$start_lsn" BLOB, "__$seqval" BLOB, "__$operation" INT,
        "__$update_mask" BLOB, id INT, v TEXT)""")
    changes = {"operation": "__$operation", "order": ["__$start_lsn", "__$seqval"]}
    rig.spec(pattern=pattern, keys="id", changes=changes)
    add(rig, "(x'0009',x'01',2,x'03',1,'a'), (x'0009',x'02',2,x'03',2,'b')")
    add(  # an update, a delete and an insert with one seqval, and an update of the key
        rig,
        """(x'00A0',x'01',4,x'02',1,'A'), (x'00A0',x'01',3,x'02',1,'a'),
        (x'0100',x'01',2,x'03',1,'AA'), (x'0100',x'01',1,x'03',1,'A'),
        (x'0100',x'02',3,x'01',2,'b'), (x'0100',x'02',4,x'01',3,'b')""",
    )
    assert not rig.run().committed
    if pattern == "cdc_merge":
        assert rig.rows() == [(1, "AA"), (3, "b")]
    else:
        ended = [(1, "a", False), (1, "A", False), (1, "AA", True), (2, "b", False)]
        assert history(rig) == [*ended, (3, "b", True)]


def test_debezium_files(each_engine):
    rig = each_engine
    files(rig, changes=DEBEZIUM, cast={"zip": "string"}, mask={"secret": None})
    one = {"id": 1, "zip": 1234, "text": "long", "secret": "s"}
    deliver(rig, "1.jsonl", event(5, "r", None, one), event(5, "r", None, one | {"id": 2}))
    counts = deliver(rig, "2.jsonl", event(20, "d", {"id": 2}), "null", event(21, "m"))
    assert counts == {"read": 3, "flagged": 1, "filtered": 2, "deleted": 1}
    assert "drift" not in rig.notes
    unsent = one | {"zip": 9, "text": "__debezium_unavailable_value"}
    deliver(rig, "3.jsonl", event(30, "u", None, unsent), event(31, "u", one, unsent | {"id": 7}))
    assert rig.rows("id", "zip", "text", "secret") == [(7, "9", "long", None)]
    deliver(rig, "4.jsonl", event(40, "c", None, one), event(41, "t"), event(42, "c", None, unsent))
    assert rig.rows("id", "text") == [(1, None)]
    assert "REPLICA IDENTITY FULL" in rig.notes
    deliver(rig, "late.jsonl", event(35, "c", None, one | {"id": 8}), event(41, "t"))
    assert rig.rows("id") == [(1,)]
    deliver(rig, "5.jsonl", event(50, "t"))
    assert rig.rows("id") == []


def test_dms_files_start_with_a_full_load(each_engine):
    rig = each_engine
    files(rig, changes={"operation": "Op", "order": "seq"})
    deliver(rig, "LOAD00000001.csv", "id,v", "1,a", "2,b", "3,c")
    seq = "2024010112000000000000000000000000"
    deliver(rig, "20240101-1.csv", "Op,seq,id,v", f"U,{seq}2,1,A", f"D,{seq}3,2,b", f"I,{seq}4,4,d")
    deliver(rig, "LOAD00000002.csv", "id,v", "1,old", "2,old", "5,e")
    assert rig.rows("id", "v") == [(1, "A"), (3, "c"), (4, "d"), (5, "e")]


def test_a_full_load_is_older_than_every_change_whatever_dms_stamps_on_it(rig):
    files(rig, changes={"operation": "Op", "order": "at"})
    deliver(rig, "LOAD00000001.csv", "at,id,v", "2024-01-01 10:05:00,1,old")
    deliver(rig, "LOAD0000000A.csv", "Op,at,id,v", "I,2024-01-01 10:05:00,2,old", "I,,3,c")
    changes = ("U,2024-01-01 10:01:00,1,new", "D,2024-01-01 10:02:00,2,old")
    deliver(rig, "20240101-100600000.csv", "Op,at,id,v", *changes)
    deliver(rig, "LOAD20240102.csv", "Op,at,id,v", "I,2024-01-02 00:00:00,2,back")  # not DMS's
    assert rig.rows("id", "v") == [(1, "new"), (2, "back"), (3, "c")]


def test_in_files_the_later_line_wins_a_tie_and_in_a_table_nothing_does(rig):
    with pytest.raises(LoadbookError, match="changes to the key id=5 have the same"):
        own_table(rig, "(1,'I',5,'a'), (1,'D',5,'a'), (1,'I',6,'b'), (1,'I',6,'b')")
    files(rig)
    deliver(rig, "a.csv", "n,op,id,v", "1,I,5,a", "1,D,5,a", "1,D,6,b", "1,I,6,b")
    assert rig.rows("id") == [(6,)]


@pytest.mark.parametrize(
    ("row", "told"),
    [
        ("(1,'X',1,'a')", "the operation 'x' in 'op'.*codes:"),
        ("(1,'2',1,'a')", "the operation '2'"),
        ("(1,NULL,1,'a')", "has no operation"),
        ("(NULL,'U',1,'a')", "no value in n"),
        ("(-1,'U',1,'a')", "negative"),
    ],
)
def test_a_change_that_cannot_be_understood_stops_the_load(rig, row, told):
    with pytest.raises(LoadbookError, match=told):
        own_table(rig, row)


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"operation": "opp", "order": "n"}, "a.csv, line 2 has no operation.*Did you mean 'op'"),
        ({"operation": "op", "order": "nn"}, "no value in nn.*no such column"),
        ({"operation": "opp", "order": "nn"}, "has no operation"),
        (DEBEZIUM, "no record has a JSON object"),
    ],
)
def test_a_misnamed_column_is_not_taken_for_a_full_load(rig, changes, told):
    files(rig, changes=changes)
    with pytest.raises(LoadbookError, match=told):
        deliver(rig, "a.csv", "n,op,id,v", "1,D,5,a")


def test_codes_of_ones_own(rig):
    codes = {"upsert": ["1", "D"], "delete": "X", "skip": "ping"}
    rows = "(1,'1',1,'a'), (2,'d',2,'b'), (3,'x',1,NULL), (4,'PING',NULL,NULL)"
    own_table(rig, rows, changes=OWN["changes"] | {"codes": codes})
    assert rig.rows("id") == [(2,)]


def test_the_order_may_only_grow_at_its_end(rig):
    own_table(rig, "(1,'I',1,'a')", changes={"operation": "op", "order": ["n"]})
    rig.spec(changes={"operation": "op", "order": ["v", "n"]})
    assert "ordered by n" in rig.preview().problems[0]
    rig.spec(changes={"operation": "op", "order": ["n", "v"]})
    add(rig, "(1,'U',1,'b')")
    assert rig.rows("v") == [("b",)]


def test_a_wider_filter_brings_rows_back_and_rejects_name_their_line(rig):
    files(rig, only={"v": "a"}, expect={"max_rejected": 1})
    deliver(rig, "a.csv", "n,op,id,v", "1,m,9,a", "2,I,1,a", "3,I,,a", "4,I,2,a", "5,U,2,b")
    assert rig.rows("id") == [(1,)]
    assert rig.rows("_lb_reason", table="t_rejects") == [("a.csv, line 4: The key 'id' is null",)]
    rig.spec(only={})
    rig.run()
    assert rig.rows("id", "v") == [(1, "a"), (2, "b")]


def test_tombstones_of_a_dropped_table_bar_nothing(rig):
    files(rig)
    deliver(rig, "a.csv", "n,op,id,v", "8,I,2,a", "9,D,1,a")
    rig.place.drop("t")
    deliver(rig, "a.csv", "n,op,id,v", "1,I,1,a")
    assert rig.rows("id") == [(1,)]


@pytest.mark.parametrize("write", ["hard", "soft", "history"])
def test_late_and_repeated_changes_never_win(each_engine, write, monkeypatch):
    rig, random = each_engine, Random(f"{write} {each_engine.place.connection['type']}")
    files(rig, drop="n", **{"pattern": "scd2_merge"} if write == "history" else {"deletes": write})
    changes = [
        (n, random.choice("IUD"), random.randrange(6), random.choice("ab")) for n in range(60)
    ]
    seen, real = set(), Tombstones.add
    for number in range(6):
        part = random.sample(changes[: 20 + 8 * number], 12)
        seen.update(part)
        lines = [",".join(map(str, (*change, number))) for change in part]
        rig.spec(drop=["n", "file"])
        with monkeypatch.context() as patch:  # it ends between the two commits
            patch.setattr(Tombstones, "add", lambda *given: (real(*given), 1 / 0))
            try:
                deliver(rig, f"{number}.csv", "n,op,id,v,file", *lines)
            except ZeroDivisionError:
                patch.undo()
                rig.run()
        last = {id: (op, v) for _, op, id, v in sorted(seen)}
        rows = rig.table().to_pylist()
        live = live_rows(rig)
        assert sorted((row["id"], row["v"]) for row in live) == sorted(
            (id, v) for id, (op, v) in last.items() if op != "D"
        )
        assert len({(row["id"], row["_lb_order"]) for row in rows}) == len(rows)
    rig.reset()
    rig.run()
    assert sorted(map(repr, live_rows(rig))) == sorted(map(repr, live))


@pytest.mark.parametrize(
    "rising",
    [
        [None, 0, 9, 10, 2**62],
        [Decimal("0.5"), Decimal("1"), Decimal("1.25"), Decimal("1.5"), Decimal("10")],
        [0.5, 9.0, 1e20],
        [b"\x00\x09", b"\x00\xa0", b"\x01\x00"],
        ["9", "010", "11", "1" + "0" * 34],
        ["0x00000027", "0x0000002a", "0x0000002B", "0x00000100"],
        ["9/FFFFFFFF", "A/9", "A/10", "10/0"],
        ["2024-01-01T12:00:00+02:00", "2024-01-01 11:00:00", "2024-01-01T11:00:00.5Z"],
        [datetime(999, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)],
        ["mysql-bin.000009", "mysql-bin.000010"],
    ],
)
def test_an_order_sorts_as_its_values_do(rising):
    rows = pa.record_batch({"a": rising, "b": range(len(rising), 0, -1)})
    texts = order_text(rows, ["a", "b"]).to_pylist()
    assert sorted(set(texts)) == texts


def test_an_order_is_the_same_in_any_type():
    rows = pa.record_batch({"a": [120], "b": ["0120"], "c": [Decimal("120.00")], "d": [120.0]})
    assert len({order_text(rows, [name])[0].as_py() for name in "abcd"}) == 1
