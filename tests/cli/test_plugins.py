"""A source and a pattern from another package, found by entry points in a process of their own."""

import pytest

from tests.cli.driver import Folder

pytestmark = pytest.mark.slow

PACKAGE = """
import json
from contextlib import contextmanager

import pyarrow as pa

from loadbook.plugins import Chunk, Column, Decision, Description, Pattern, Reading, Upsert

SCHEMA = pa.schema({"id": pa.int64(), "v": pa.string(), "version": pa.int64()})


class Ledger:
    def __init__(self, connection, access):
        self.file = access.path(connection.model_extra["file"])
        self.token = access.secrets.reveal(connection.model_extra["token"])

    def discover(self, schema=None):
        return [self.describe(None)]

    def describe(self, load):
        columns = tuple(Column(field.name, field.type, str(field.type)) for field in SCHEMA)
        return Description(None, "entries", columns, primary_key=("id",))

    @contextmanager
    def plan(self, load, table, request, cancel):
        yield Reading([(request.columns, request.since or 0, half) for half in (0, 1)])

    def read(self, piece, cancel):
        columns, since, half = piece
        if self.token != "open-sesame":
            raise RuntimeError(f"the token {self.token} is wrong")
        rows = [dict(zip(SCHEMA.names, row)) for row in json.loads(self.file.read_text())]
        rows = [row for row in rows if row["version"] >= since and row["id"] % 2 == half]
        yield Chunk(pa.RecordBatch.from_pylist(rows, SCHEMA).select(columns))

    def close(self):
        pass


keep_deleted = Pattern(("keys", "watermark"), lambda load: Decision(Upsert("soft"), True))
"""
SITE = """\
name: books
connections:
  books: {type: ledger, file: entries.json, token: {secret: LEDGER_TOKEN}}
  lake: {type: delta, path: lake}
loads:
  entries: {source: books, target: lake, table: entries, pattern: keep_deleted,
            keys: [id], watermark: version}
"""


@pytest.fixture
def books(tmp_path):
    folder = Folder(tmp_path)
    folder.write("site/ledgers.py", PACKAGE)
    folder.write("site/ledgers-1.dist-info/METADATA", "Name: ledgers\nVersion: 1\n")
    folder.write(
        "site/ledgers-1.dist-info/entry_points.txt",
        "[loadbook.sources]\nledger = ledgers:Ledger\n"
        "[loadbook.patterns]\nkeep_deleted = ledgers:keep_deleted\n",
    )
    folder.write("loadbook.yaml", SITE)
    folder.write("entries.json", '[[1, "a", 1], [2, "b", 2], [3, "c", 3]]')
    return folder


def call(books, command, token="open-sesame"):
    return books.apart(command, PYTHONPATH=str(books.path / "site"), LEDGER_TOKEN=token)


def test_they_are_planned_and_loaded_like_our_own(books):
    assert call(books, "plan --json").json["problems"] == []
    assert call(books, "run --date 2026-01-01").status == 0
    books.write("entries.json", '[[2, "changed", 4], [3, "c", 3], [4, "d", 5]]')
    assert call(books, "run --date 2026-01-02").status == 0

    rows = sorted(books.table("entries").to_pylist(), key=lambda row: row["id"])
    assert [(row["v"], row["_lb_deleted_at"] is not None) for row in rows] == [
        ("a", True),
        ("changed", False),
        ("c", False),
        ("d", False),
    ]
    last = books("log --json").json[-1]
    assert (last["rows_read"], last["rows_written"], last["rows_deleted"]) == (3, 2, 1)
    assert (last["watermark_from"], last["watermark_to"]) == ("3", "5")


def test_a_fault_in_the_package_fails_its_job_and_shows_no_secret(books):
    said = call(books, "run", token="not-the-password")
    log = books("log --json")
    assert said.status == 1
    assert "is wrong" in log.json[0]["error"]
    assert "not-the-password" not in said.text + log.text


RAISES = "raise RuntimeError(f'no luck with {self.token}')"


@pytest.mark.parametrize(
    ("old", "new", "commands", "words"),
    [
        ("return [self.describe(None)]", RAISES, ["discover books"], "RuntimeError at ledgers.py:"),
        ("return [self.describe(None)]", "return None", ["discover books"], "TypeError"),
        ("return Description(", f"{RAISES} #", ["plan", "add books other"], "no luck with ***"),
        ("return Description(", "return tuple() #", ["plan"], "in place of a Description"),
        ("yield Reading(", "yield 1 #", ["run"], "in place of a Reading"),
        ("yield Chunk(", "yield (", ["run"], "in place of a Chunk"),
        ('Upsert("soft")', "1 / 0", ["plan"], "could not decide how to load 'entries'"),
    ],
)
def test_a_fault_is_told_as_the_packages_in_every_command(books, old, new, commands, words):
    books.edit("site/ledgers.py", old, new)
    for command in commands:
        said = call(books, command)
        text = " ".join(said.text.split())
        assert said.status == (1 if command == "run" else 2), text
        assert "The plug-in ledgers:" in text
        assert words in text
        assert "open-sesame" not in text
        assert "fault of its own" not in text


def test_without_the_package_both_are_named(books):
    messages = " ".join(p["message"] for p in books("validate --json", status=2).json["problems"])
    assert "'ledger'" in messages
    assert "'keep_deleted'" in messages
