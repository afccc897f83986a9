"""What the Delta protocol lets other writers put in a table, and asks of us in turn."""

import json
from datetime import timedelta
from urllib.parse import unquote

import pytest

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.target import Opening
from loadbook.targets.delta.folding import COMMITS
from tests.delta.test_outside import CHANGE, table


def log(rig, operation, *actions):
    path = rig.place.root / f"t/_delta_log/{table(rig).version() + 1:020}.json"
    lines = [{"commitInfo": {"operation": operation}}, *actions]
    path.write_text("\n".join(map(json.dumps, lines)))


def logged(rig, kind):
    commits = sorted((rig.place.root / "t/_delta_log").glob("*.json"))
    lines = (json.loads(line) for commit in commits for line in commit.read_text().splitlines())
    return [line[kind] for line in lines if kind in line]


def optimize_as_spark_does(rig, folder):
    """Java's URI leaves letters beyond ASCII as they are."""
    old = logged(rig, "add")[-1]
    new = {**old, "path": f"{folder}/part-0.parquet", "dataChange": False}
    copy = rig.place.root / "t" / unquote(new["path"])
    copy.parent.mkdir(exist_ok=True)
    copy.write_bytes((rig.place.root / "t" / unquote(old["path"])).read_bytes())
    log(rig, "OPTIMIZE", {"remove": {"path": old["path"], "dataChange": False}}, {"add": new})


def load_partition(rig, value):
    rig.sql(f"ALTER TABLE t ADD p TEXT DEFAULT '{value}'")
    rig.spec(target_partitions=["p"])
    return rig.run()


def opened(rig, ports):
    return ports.target.open(Opening("t", "f" * 32, rig.folder, Cancel()))


def ids(rig):
    return sorted(row for (row,) in rig.rows("id"))


@pytest.mark.parametrize("how", ["merge", "reload", "change feed", "checkpoint"])
def test_a_file_that_deltalake_cannot_remove_does_not_double_rows(rig, how):
    load_partition(rig, "Zürich")
    optimize_as_spark_does(rig, "p=Zürich")
    if how == "reload":
        rig.spec(pattern="full_reload", keys=[], watermark=[])
    elif how == "change feed":
        table(rig).alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    elif how == "checkpoint":
        table(rig).create_checkpoint()
    rig.sql("UPDATE t SET v = 'B', seq = 4 WHERE id = 2")
    with pytest.raises(LoadbookError, match=r"p=Zürich.*randomizeFilePrefixes"):
        rig.run()
    assert ids(rig) == [1, 2, 3]


@pytest.mark.parametrize(
    ("value", "folder"),
    [("a b!$&()+,;@~", "p=a%20b!$&()+,;@~"), ("a:b", "p=a%253Ab"), ("Zürich", "Xy")],
)
def test_other_files_from_spark_are_merged_into(rig, value, folder):
    load_partition(rig, value)
    optimize_as_spark_does(rig, folder)
    rig.sql("UPDATE t SET v = 'B', seq = 4 WHERE id = 2")
    rig.run()
    assert rig.rows("id", "v") == [(1, "a"), (2, "B"), (3, "c")]


def test_such_a_file_is_neither_folded_nor_compacted(rig):
    load_partition(rig, "Zürich")
    optimize_as_spark_does(rig, "p=Zürich")
    every = range(1, 6 + COMMITS)
    for number in every[3:]:
        rig.sql(f"INSERT INTO t (id, v, seq) VALUES ({number}, 'x', {number})")
        rig.run()
    assert ids(rig) == list(every)
    with rig.ports() as ports, opened(rig, ports) as held:
        assert held.maintain(timedelta(days=7), lambda: None).committed
    assert ids(rig) == list(every)


def test_a_rollback_that_would_have_to_remove_such_a_file_is_refused(rig):
    load_partition(rig, "Zürich")
    rig.sql("UPDATE t SET v = 'B', seq = 4 WHERE id = 2")
    rig.run(id="a" * 32)
    optimize_as_spark_does(rig, "p=Zürich")
    with rig.ports() as ports, opened(rig, ports) as held:
        past = held.past(["a" * 32])
        with pytest.raises(LoadbookError, match="p=Zürich"):
            held.restore(past, past.receipt, lambda: None)
    assert ids(rig) == [1, 2, 3]


def add_invariant(rig):
    described = logged(rig, "metaData")[-1]
    schema = json.loads(described["schemaString"])
    invariant = json.dumps({"expression": {"expression": "id < 4"}})
    schema["fields"][0]["metadata"] = {"delta.invariants": invariant}
    log(rig, "CHANGE COLUMN", {"metaData": {**described, "schemaString": json.dumps(schema)}})


def track_rows(rig):
    features = {"writerFeatures": ["rowTracking", "domainMetadata"]}
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, **features}
    log(rig, "UPGRADE PROTOCOL", {"protocol": protocol})


def forbid_removals(rig):
    table(rig).alter.set_table_properties({"delta.appendOnly": "true"})


@pytest.mark.parametrize(
    ("turn_on", "said"),
    [
        (add_invariant, "invariant on `id`"),
        (lambda rig: table(rig).alter.add_constraint({"small": "id < 4"}), "constraint `small`"),
        (forbid_removals, r"delta\.appendOnly"),
        (track_rows, "RowTracking"),
    ],
    ids=["invariant", "constraint", "append only", "unknown feature"],
)
@pytest.mark.parametrize("drift", ["", "; ALTER TABLE t ADD x INT"], ids=["same", "new column"])
def test_a_rule_of_the_table_stops_the_load_and_is_named(rig, turn_on, said, drift):
    rig.run()
    turn_on(rig)
    rig.sql(CHANGE.replace("'d'", "'private'") + drift)
    with pytest.raises(LoadbookError, match=said) as raised:
        rig.run()
    assert not isinstance(raised.value, PassingError)
    assert "private" not in str(raised.value)
    assert rig.rows("id", "v") == [(1, "a"), (2, "b"), (3, "c")]
