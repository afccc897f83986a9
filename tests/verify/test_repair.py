import pytest

from loadbook.errors import LoadbookError
from tests.targets.places import open_place
from tests.verify.checked import BY_WATERMARK, Checked


def test_rules_that_were_undone_after_a_repair_lose_no_rows(rig):
    rig.fill(4, **BY_WATERMARK, deletes="hard")
    rig.spec(only={"id": [4]})
    assert rig.found(repair=True) == (0, 3, 0, 3)
    del rig.facts["only"]
    rig.run()
    assert len(rig.rows()) == 4


def test_an_edited_row_without_a_key_is_not_added_beside_its_old_self(rig):
    rig.fill(3, pattern="append", watermark="at")
    rig.sql("UPDATE t SET v = 'edited' WHERE id = 1; INSERT INTO t VALUES (4, 'late', 15)")
    found = rig.verify(repair=True)
    assert (found.missing, found.kept, found.rows_repaired, found.succeeded) == (2, 1, 1, False)
    assert "may be an edit" in found.notes[0]
    assert rig.rows("id") == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize("facts", [BY_WATERMARK | {"deletes": "hard"}, {}])
def test_an_emptied_source_empties_the_target_only_if_the_spec_allows(rig, facts):
    rig.fill(3, **facts)
    rig.sql("DELETE FROM t")
    with pytest.raises(LoadbookError, match="would empty the target of its 3"):
        rig.verify(repair=True)
    assert len(rig.rows()) == 3
    rig.spec(expect={"min_rows": 0})
    assert rig.verify(repair=True).rows_repaired == 3


@pytest.mark.parametrize("kind", ["minio"])
def test_in_a_bucket(kind, request, tmp_path):
    rig = Checked(tmp_path, open_place(kind, request))
    rig.fill(3, **BY_WATERMARK, deletes="hard")
    rig.sql("UPDATE t SET v = 'edited' WHERE id = 1; UPDATE t SET id = 4 WHERE id = 2")
    assert rig.found(quick=True, repair=True) == (1, 1, 1, 1)
    assert rig.rows() == [(1, "edited", 10), (3, "v3", 30), (4, "v2", 20)]
