import gzip
import os
import random
import sys
import threading

import pytest

from loadbook.errors import PassingError
from loadbook.sources.files import pieces, unpack
from loadbook.sources.files.manifest import Known, Manifest, owed_in_addition
from tests.files.drop import Drop, parquet, workbook, zipped
from tests.targets.places import open_place


def held(drop):
    return drop.rows("_lb_file", "n")


def test_a_file_is_its_path_and_content_whatever_its_times(each_target):
    drop = each_target
    b = drop.put("b.csv", "n\n1\n")
    drop.run()
    times = b.stat().st_atime_ns, b.stat().st_mtime_ns
    a = drop.put("a.csv", "n\n2\n")
    os.utime(a, (b.stat().st_mtime - 3600,) * 2)
    assert drop.counts() == {"read": 1, "inserted": 1}
    os.utime(drop.put("b.csv", "n\n3\n"), ns=times)
    assert drop.counts() == {"read": 1, "inserted": 1, "deleted": 1}
    a.touch()
    assert not drop.run().committed
    assert held(drop) == [("a.csv", 2), ("b.csv", 3)]


def test_the_same_content_is_skipped_under_any_name_or_packing(drop):
    drop.put("a (1).csv", "n\n1\n")
    drop.loaded("n\n1\n")
    (drop.incoming / "a.csv").unlink()
    drop.put("b.csv.gz", gzip.compress(b"n\n1\n"))
    drop.put("c.zip", zipped({"other.csv": "n\n1\n"}))
    assert not drop.run().committed
    assert "b.csv.gz (as a.csv)" in drop.notes
    assert held(drop) == [("a.csv", 1)]


def test_a_copy_does_not_bring_back_what_was_corrected_but_a_correction_does(drop):
    drop.loaded("n\n1\n")
    drop.put("copy.csv", "n\n1\n")
    assert drop.loaded("n\n2\n") == [(2,)]
    assert drop.loaded("n\n1\n", "late.csv") == [(2,)]
    drop.loaded("n\n1\n")
    assert held(drop) == [("a.csv", 1)]


def test_a_rotated_file_whose_rows_go_is_named_in_a_warning(drop):
    drop.loaded("n\n1\n")
    (drop.incoming / "a.csv").rename(drop.incoming / "old.csv")
    assert drop.loaded("n\n2\n") == [(2,)]
    assert "warning: The rows of old.csv are not in the table" in drop.notes


def test_a_file_corrected_to_no_rows_loses_them(drop):
    drop.put("b.csv", "n\n2\n")
    drop.loaded("n\n1\n")
    assert drop.loaded("n\n") == [(2,)]


def test_a_file_emptied_by_a_failed_export_keeps_its_rows(drop, long_ago):
    drop.put("nothing today.csv", "")
    drop.loaded("n\n1\n")
    drop.put("a.csv", "")
    assert "a.csv is incomplete (it is empty)" in drop.failure()
    assert drop.rows() == [(1,)]


def test_reading_everything_again_doubles_nothing_and_keeps_archived_rows(each_target):
    drop = each_target
    for number, name in enumerate(("kept.csv", "gone.csv", "old.csv")):
        drop.loaded(f"n\n{number}\n", name)
    (drop.incoming / "gone.csv").unlink()
    (drop.incoming / "old.csv").rename(drop.incoming / "new.csv")
    drop.reset()
    drop.run()
    assert held(drop) == [("gone.csv", 1), ("kept.csv", 0), ("new.csv", 2)]


@pytest.mark.parametrize("seed", range(5))
def test_no_history_of_a_folder_holds_one_content_twice(seed):
    chance = random.Random(seed)
    manifest, folder, target = Manifest(), {}, []
    for _ in range(400):
        path = chance.choice("abcd")
        folder[path] = chance.choice([None, *"12345"])
        present = {path: Known(digest, None) for path, digest in folder.items() if digest}
        owed = owed_in_addition(manifest, present, (), goes_on=chance.random() < 0.8)
        if owed.news:
            manifest = Manifest.from_memory(owed.manifest.to_memory())
            target = [row for row in target if row[0] not in owed.replaces]
            target += [(path, folder[path]) for path in owed.paths]
        assert len({digest for _, digest in target}) == len(target)
        assert {digest: path for path, digest in target} == manifest.holders
        assert all(folder[path] in (None, digest) for path, digest in target)


def test_an_unchanged_file_is_not_read_again(drop, monkeypatch):
    drop.loaded("n\n1\n")
    read, parts = [], unpack.Unpacker.parts
    monkeypatch.setattr(
        unpack.Unpacker, "parts", lambda *given: read.append(given[2]) or parts(*given)
    )
    drop.loaded("n\n2\n", "b.csv")
    assert read == ["b.csv"]


@pytest.mark.parametrize(
    "facts", [{"pattern": "full_reload"}, {"pattern": "snapshot_merge", "keys": "n"}]
)
def test_a_whole_read_mirrors_the_folder_but_does_not_believe_an_empty_one(drop, facts):
    drop.spec(**facts)
    assert "No file in" in drop.failure()
    a, copy = drop.put("a.csv", "n\n1\n"), drop.put("copy.csv", "n\n1\n")
    assert drop.loaded("n\n2\n", "b.csv") == [(1,), (2,)]
    assert not drop.run().committed
    a.unlink()
    copy.unlink()
    drop.run()
    (drop.incoming / "b.csv").unlink()
    assert "min_rows" in drop.failure()
    assert drop.rows() == [(2,)]
    drop.spec(expect={"min_rows": 0})
    drop.run()
    assert drop.rows() == []


def test_a_watermark_orders_versions_and_filters_no_file(drop):
    drop.spec(pattern="incremental_by_watermark", keys="n", watermark="at")
    drop.loaded("n,v,at\n1,new,2024-03-05\n")
    drop.put("b.csv", "n,v,at\n1,old,2024-03-01\n2,late,2020-01-01\n")
    assert drop.counts()["read"] == 2
    assert drop.rows("n", "v") == [(1, "new"), (2, "late")]


def dated(*numbers):
    return "n,at\n" + "".join(f"{number},2024-03-05\n" for number in numbers)


def test_a_watermark_changes_nothing_for_append(drop):
    drop.spec(watermark="at")
    drop.loaded(dated(1, 2))
    drop.loaded(dated(2, 3), "b.csv")
    drop.loaded(dated(2, 4))
    assert held(drop) == [("a.csv", 2), ("a.csv", 4), ("b.csv", 2), ("b.csv", 3)]


def test_without_keys_files_share_a_row_and_a_correction_replaces_its_own(each_target):
    drop = each_target
    drop.spec(pattern="incremental_by_watermark", watermark="at")
    drop.put("a.csv", dated(1, 2, 5, 5))
    drop.put("b.csv", dated(2, 3, 5))
    assert drop.counts() == {"read": 7, "inserted": 5, "duplicate": 2}
    drop.loaded(dated(3, 6), "c.csv")
    assert drop.rows("n") == [(1,), (2,), (3,), (5,), (5,), (6,)]
    drop.loaded(dated(4, 5))
    assert drop.rows("n") == [(2,), (3,), (4,), (5,), (6,)]
    drop.reset()
    drop.run()
    assert drop.rows("n") == [(2,), (3,), (4,), (5,), (6,)]


def test_files_that_disagree_on_a_key_are_named(drop):
    drop.spec(pattern="snapshot_merge", keys="n")
    drop.put("monday.csv", "n,v\n1,a\n")
    drop.put("tuesday.csv", "n,v\n1,b\n")
    assert "the key n=1 (in monday.csv and tuesday.csv)" in drop.failure()


def test_a_key_that_no_file_holds_any_more_is_deleted(drop):
    drop.spec(pattern="incremental_by_watermark", keys="n", watermark="at", deletes="hard")
    drop.put("b.csv", "n,at\n3,2024-03-05\n")
    drop.loaded("n,at\n1,2024-03-05\n2,2024-03-05\n")
    drop.loaded("n,at\n1,2024-03-05\n")
    assert drop.rows("n") == [(1,), (3,)]


def test_history_gains_no_version_when_a_row_only_moves_to_another_file(drop):
    drop.spec(pattern="scd2_merge", keys="n")
    drop.loaded("n,v\n1,a\n2,b\n", "monday.csv")
    (drop.incoming / "monday.csv").unlink()
    assert drop.loaded("n,v\n1,a\n2,c\n", "tuesday.csv") == [(1, "a"), (2, "b"), (2, "c")]


WHOLE = {
    "b.csv": b'n,v\n2,"some text"\n',
    "b.csv.gz": gzip.compress(b"n\n2\n"),
    "b.zip": zipped({"b.csv": "n\n2\n"}),
    "b.parquet": parquet(n=[2]),
    "b.xlsx": workbook(one=[["n"], [2]]),
    "b.json": b'[{"n": 2, "v": "text"}]',
    "b.jsonl": b'{"n": 2, "v": "text"}\n',
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_that_breaks_off_waits_while_the_others_load(drop, name):
    drop.put("a.csv", "n\n1\n")
    for length in (0, -6):
        drop.put(name, WHOLE[name][:length])
        drop.run()
        assert f"{name} seems to be still being written" in drop.notes
        assert held(drop) == [("a.csv", 1)]
    drop.loaded(WHOLE[name], name)
    assert held(drop) == [("a.csv", 1), (name, 2)]


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_that_broke_off_long_ago_fails_by_name(drop, long_ago, name):
    drop.put(name, WHOLE[name][:-6])
    assert name in drop.failure()


def test_temporary_names_wait_and_by_products_are_ignored(drop):
    for name in ("b.csv.part", "~$c.xlsx", ".d.csv", "_SUCCESS", ".git/e.csv"):
        drop.put(name, f"n\n{name}\n")
    assert drop.loaded("n\n1\n") == [(1,)]
    assert drop.notes.count("still being written") == 1


@pytest.mark.parametrize(
    "facts", [{"pattern": "full_reload"}, {"pattern": "snapshot_merge", "keys": "n"}]
)
def test_nothing_is_deleted_while_a_file_waits(drop, facts):
    drop.spec(**facts)
    drop.put("b.csv", "n,v\n2,x\n")
    drop.loaded("n,v\n1,x\n")
    waiting = drop.put("b.csv", "n,v\n2")
    drop.loaded("n,v\n1,y\n")
    assert drop.rows("n") == [(1,), (2,)]
    waiting.unlink()
    drop.run()
    assert drop.rows() == [(1, "y")]


def test_a_growing_file_waits_and_one_just_saved_loads(request, tmp_path):
    drop = Drop(tmp_path, open_place("delta", request))
    growing, done = drop.put("b.csv", "n\n2\n"), threading.Event()

    def write():
        while not done.wait(0.01):
            with growing.open("a") as file:
                file.write("2\n")

    (writer := threading.Thread(target=write)).start()
    try:
        assert drop.loaded("n\n1\n") == [(1,)]
    finally:
        done.set()
        writer.join()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how a file was opened")
def test_a_file_whose_writer_pauses_waits(request, tmp_path):
    drop = Drop(tmp_path, open_place("delta", request))
    with drop.put("b.csv", "n\n2\n").open("a"):
        assert drop.loaded("n\n1\n") == [(1,)]
    assert "open for writing" in drop.notes


def test_a_file_that_changes_in_mid_read_commits_nothing(drop, monkeypatch):
    drop.loaded("n\n1\n")
    drop.put("b.csv", "n\n2\n")
    chunks = pieces.FileRead.chunks
    with monkeypatch.context() as patch:
        patch.setattr(
            pieces.FileRead, "chunks", lambda f: drop.put("b.csv", "n\n3\n") and chunks(f)
        )
        with pytest.raises(PassingError, match="changed while"):
            drop.run()
    drop.run()
    assert drop.rows() == [(1,), (3,)]


@pytest.mark.parametrize("pattern", ["append", "full_reload"])
def test_on_drift_fail_sees_a_column_that_only_one_new_file_lacks(drop, pattern):
    drop.facts |= {"pattern": pattern, "on_drift": "fail", "drop": ["note"]}
    drop.loaded("n,v,note\n1,1,x\n")
    drop.put("b.csv", "n,v\n2,2\n")
    drop.put("c.csv", "n,note\n3,x\n")
    assert "c.csv lacks the column 'v'" in drop.failure()
    drop.facts["on_drift"] = "evolve"
    drop.run()
    drop.facts["on_drift"] = "fail"
    assert sorted(drop.loaded("n,v\n4,4\n", "d.csv")) == [(1, 1), (2, 2), (3, None), (4, 4)]
