"""SQLite lets a text column hold bytes that are no text."""

import pytest

from loadbook.errors import LoadbookError

BROKEN = ["x'73ff'", "CAST(x'73ff' AS TEXT)"]


@pytest.mark.parametrize("broken", BROKEN)
@pytest.mark.parametrize("place", [0, 7, 16, 299])
def test_only_the_broken_row_is_rejected_wherever_it_lies(rig, broken, place):
    rows = ", ".join(f"({n}, {broken if n == place else repr(f'é{n}')})" for n in range(300))
    rig.sql(f"CREATE TABLE t (id INT, v TEXT); INSERT INTO t VALUES {rows}")
    with pytest.raises(LoadbookError, match=r"'v' holds '0x73ff'.*cast: \{v: binary\}"):
        rig.run()
    rig.spec(expect={"max_rejected": 1})
    assert rig.counts() == {"read": 300, "inserted": 299, "rejected": 1}
    assert set(rig.rows()) == {(n, f"é{n}") for n in range(300) if n != place}
    assert rig.rows(table="t_rejects") == [(str(place), "0x73ff")]


@pytest.mark.parametrize("broken", BROKEN)
def test_its_neighbours_are_still_text_to_flags_masks_and_rejects(rig, broken, monkeypatch):
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "k" * 32)
    rig.sql("CREATE TABLE t (id INT, gone TEXT, v TEXT); INSERT INTO t VALUES (1, 'N', 'a')")
    rig.spec(pattern="snapshot_merge", keys=["id"], deleted_flag="gone", mask=["v"])
    rig.spec(expect={"max_rejected": 2})
    rig.run()
    rig.sql(f"INSERT INTO t VALUES (2, {broken}, {broken}), (NULL, 'N', NULL)")
    assert rig.counts() == {"read": 3, "unchanged": 1, "rejected": 2}
    assert rig.rows(table="t_rejects") == [("2", "0x73ff", None), (None, "N", None)]
