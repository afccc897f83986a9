import json
import random
import subprocess
import sys
import threading
from contextlib import contextmanager

import pyarrow as pa
import pytest

from loadbook import Project
from loadbook.errors import Interrupted, LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.target import Change
from loadbook.storage import duckdb_lock
from loadbook.targets.duckdb import file
from tests.targets.bench import adding, commit, numbers, target_for

HOLD = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"


@contextmanager
def held_by_another_process(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, path], **pipes) as other:
        assert other.stdout.readline(), "the file was still locked"
        yield other


def test_it_waits_for_another_process_and_leaves_the_file_free(duck):
    with duck.open() as table:
        commit(table, adding(table, numbers(1)))
        with held_by_another_process(duck.place.path) as other:
            change = adding(table, numbers(2))
            threading.Timer(0.2, other.stdin.close).start()
            commit(table, change)
    assert duck.ids() == [1, 2]


def test_the_wait_can_be_cancelled_and_ends_by_naming_the_holder(duck, monkeypatch):
    with held_by_another_process(duck.place.path) as other:
        cancel = Cancel()
        threading.Timer(0.2, cancel.fire, ["stopped"]).start()
        with pytest.raises(Interrupted, match="stopped"), duck.open(cancel=cancel):
            pass
        monkeypatch.setattr(duckdb_lock, "LOCK_WAIT_SECONDS", 0.1)
        with pytest.raises(PassingError, match=f"close it in the other one.*{other.pid}"):
            duck.add(numbers(1))


def test_looking_makes_no_file_and_an_attempt_leaves_none(duck):
    with duck.open() as table:
        adding(table, numbers(1))
    assert [path for path in duck.folder.rglob("*") if path.is_file()] == []


def test_a_file_of_another_kind_is_left_alone(duck):
    duck.place.path.write_text("id,name\n" * 1000)
    with pytest.raises(LoadbookError, match=r"not a valid DuckDB.*Check `path`"):
        duck.add(numbers(1))
    assert duck.place.path.read_text() == "id,name\n" * 1000


def test_names_differing_in_case_are_one_table(duck):
    other = target_for({"type": "duckdb", "path": "x/../mart.duckdb"}, duck.folder)
    assert other.address("MAIN.Orders") == duck.target.address("orders")
    assert other.address("É") != other.address("é")
    receipt = duck.add(numbers(1), "Orders")
    assert duck.receipt("main.ORDERS") == receipt


def test_a_schema_may_be_named_like_the_file_and_text_may_hold_nul(duck):
    duck.add(pa.table({"id": ["p\x00q"]}), "mart.t")
    assert duck.place.query("FROM mart.mart.t") == [("p\x00q",)]


def test_long_rows_load_and_merge_in_less_memory_than_they_fill(duck, monkeypatch):
    monkeypatch.setattr(file, "MEMORY_BYTES", 96 << 20)
    texts = pa.array(random.Random(n).randbytes(1000).hex() for n in range(1000))
    batches = (
        pa.record_batch({"id": pa.arange(n, n + 1000), "text": texts})
        for n in range(0, 80_000, 1000)
    )
    schema = pa.schema({"id": pa.int64(), "text": pa.string()})
    with duck.open() as table:
        commit(table, Change(schema, table.staging(schema).write(batches)))
        duck.add(numbers(1), "narrow")
        commit(table, Change(schema, ends=[duck.ends(table, numbers(5, 70_000))]))
    assert duck.place.query("SELECT sum(length(text)) FROM t") == [(2000 * 79_998,)]


def test_one_file_may_be_source_and_target(duck):
    duck.place.execute("CREATE TABLE source AS SELECT range AS id FROM range(5000)")
    project = {
        "name": "p",
        "connections": {"a": duck.place.connection, "b": duck.place.connection},
        "defaults": {"source": "a", "target": "b", "table": "source"},
        "loads": {name: {} for name in "wxyz"},
    }
    (duck.folder / "loadbook.yaml").write_text(json.dumps(project))
    assert Project.open(duck.folder).run(workers=4).status == "succeeded"
    assert [duck.ids(name) for name in "wxyz"] == [list(range(5000))] * 4
