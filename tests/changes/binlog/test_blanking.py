"""Values that no load needs stay out of the files of a pass, and out of messages."""

import random

import pytest

from loadbook.model.cancel import Cancel
from loadbook.model.changes import Gap
from loadbook.sources.changes.mysql import blanking
from tests.changes.binlog.checks import equal_after, gap

KINDS = ["int", "varchar(300)", "datetime(3)", "text", "decimal(12,3)", "char(9)"] * 2


def spooled(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*.events"))


def test_only_what_some_load_needs_is_kept(db, tmp_path):
    db.execute(
        "CREATE TABLE parent (id int PRIMARY KEY, name text); CREATE TABLE t (id int PRIMARY KEY,"
        " a text, b text, c text, d text, p int, FOREIGN KEY (p) REFERENCES parent (id)"
        " ON DELETE CASCADE)"
    )
    one = db.follow("t", drop=["a", "b"], mask={"c": "null", "d": "null"}, only={"d": ["kept-d"]})
    other = db.follow("t", columns=["id", "b"])
    db.execute(
        "INSERT INTO parent VALUES (1, 'hidden-p');"
        " INSERT INTO t VALUES (1, 'hidden-a', 'kept-b', 'hidden-c', 'kept-d', 1)"
    )
    stretch = db.read(one, other)
    assert b"hidden" not in spooled(tmp_path)
    assert (one.catch_up(stretch), other.catch_up(stretch)) == (1, 1)
    assert (one.values("d"), other.values("b")) == ({1: "kept-d"}, {1: "kept-b"})


@pytest.mark.parametrize("image", ["FULL", "MINIMAL", "NOBLOB"])
def test_the_other_columns_are_unharmed(db, image):
    chance, names = random.Random(image), [f"c{n}" for n in range(len(KINDS))]
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(names, KINDS, strict=True))
    db.execute(f"CREATE TABLE t ({columns}, id int PRIMARY KEY)")
    copies = [db.follow("t", drop=chance.sample(names, count)) for count in (1, 4, 7, 12)]

    def values():
        given = (
            (name, "NULL" if chance.random() < 0.3 else f"'{20200101 + chance.randrange(28)}'")
            for name in chance.sample(names, 6)
        )
        return ", ".join(f"{name} = {value}" for name, value in given)

    inserts = (f"INSERT INTO t SET id = {key}, {values()}" for key in range(20))
    updates = (f"UPDATE t SET id = id + 100, {values()} WHERE id % 4 = {n}" for n in range(3))
    deletes = "DELETE FROM t WHERE id % 10 = 0"
    db.execute("; ".join([f"SET binlog_row_image = {image}", *inserts, *updates, deletes]))
    for copy in copies:
        equal_after(copy, 37)


def test_a_row_that_cannot_be_walked_is_a_gap(maria, monkeypatch):
    maria.execute("CREATE TABLE t (id int PRIMARY KEY, v text)")
    copy = maria.follow("t", drop=["v"])
    maria.execute("INSERT INTO t VALUES (1, 'one')")
    monkeypatch.setattr(blanking, "_plan", lambda sent, nulls: (nulls, [(99, 0, True)]))
    gap(copy, "could not be decoded")


def test_a_value_that_the_server_refuses_is_not_quoted(maria):
    with pytest.raises(Gap, match=r"^the server refused a value \(error 1105\)$"):
        maria.log._client.evaluate(
            "EXTRACTVALUE('<a/>', CONVERT({} USING utf8))", [b"!x"], Cancel()
        )
