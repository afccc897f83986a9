"""A table that is loaded often does not pile up small files."""

import json
import random

import pyarrow as pa

from loadbook.targets.delta import folding
from loadbook.targets.delta.files import HeldFile


def held(number, size, written):
    facts = pa.table({"path": [str(number)], "size_bytes": [size], "modification_time": [written]})
    return HeldFile(number, str(number), facts)


def test_small_loads_are_folded_in_the_commits_of_later_ones(rig):
    rig.spec(target_partitions=["v"])
    for n in range(4, 24):
        rig.run()
        rig.sql(f"INSERT INTO t VALUES ({n}, 'a', {n})")
    rig.run()
    table = rig.place.delta_table("t")
    assert table.version() == 20
    assert len(table.file_uris()) <= 2 + folding.COMMITS + 1
    assert sorted(rig.rows("id", "_lb_run")) == [(n, max(n - 2, 1)) for n in range(1, 24)]
    for version in range(1, 21):  # a streaming reader is told of the one new row, and no other
        lines = (rig.place.root / f"t/_delta_log/{version:020}.json").read_text().splitlines()
        actions = [a for line in lines for a in json.loads(line).values() if a.get("dataChange")]
        assert [json.loads(action["stats"])["numRecords"] for action in actions] == [1]


def test_three_thousand_loads_leave_few_files_at_a_bounded_cost():
    luck, files, written, moved = random.Random(1), [], 0, 0
    for load in range(3000):
        folds = folding.to_fold(files)
        sizes = [sum(file.size for file in fold) for fold in folds]
        assert sum(sizes) <= folding.MOST_BYTES
        gone = {file.number for fold in folds for file in fold}
        new = int(2000 * 200 ** luck.random())
        files = [file for file in files if file.number not in gone]
        files += [held(load * 9 + n, size, load) for n, size in enumerate([new, *sizes])]
        written, moved = written + new, moved + sum(sizes)
        assert len(files) < 50
    assert moved < 4 * written


def test_the_small_last_files_of_one_big_load_are_left():
    assert folding.to_fold([held(n, 5 << 20, written=1) for n in range(40)]) == []
