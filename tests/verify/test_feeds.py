import pytest

from tests.rest.server import serving
from tests.rest.site import Site
from tests.verify.checked import BY_WATERMARK


def tamper(rig, where):
    """Unseen by the receipt, as an edit inside a database is."""
    import duckdb

    with duckdb.connect(rig.folder / "mart.duckdb") as database:
        database.execute(f"UPDATE t SET v = 'by hand' WHERE {where}")


@pytest.fixture
def mart(rig):
    from tests.targets.places import DuckdbPlace

    rig.place = DuckdbPlace(rig.folder / "mart.duckdb")
    return rig


def test_appended_files_are_compared_file_by_file(each_engine):
    rig = each_engine
    rig.drop_files(a="id,v\n1,x\n1,x\n", b="id,v\n2,y\n", c="id,v\n3,z\n", d="id,v\n4,w\n")
    rig.spec(pattern="append")
    rig.run()
    rig.drop_files(b=None, c=None, moved="id,v\n3,z\n")
    assert rig.found() == (0, 0, 0, 0)
    rig.drop_files(new="id,v\n1,x\n", d="id,v\n4,corrected\n")
    assert rig.found(repair=True) == (2, 1, 0, 3)
    assert (rig.trace("id=2").reason, rig.trace("id=4").reason) == ("kept", "waiting")
    rig.run()
    assert rig.found() == (0, 0, 0, 0)
    assert [key for (key,) in rig.rows("id")] == [1, 1, 1, 2, 3, 4]


def test_a_loaded_files_rows_are_mended_and_a_new_files_left(mart):
    mart.drop_files(a="id,v\n1,x\n1,x\n2,y\n", b="id,v\n3,z\n")
    mart.spec(pattern="append")
    mart.run()
    tamper(mart, "id = 2")
    mart.drop_files(new="id,v\n4,w\n")
    found = mart.verify(repair=True)
    assert (found.missing, found.extra, found.pending, found.rows_repaired) == (2, 1, 1, 2)
    mart.run()
    assert mart.rows() == [(1, "x"), (1, "x"), (2, "y"), (3, "z"), (4, "w")]


def test_a_key_that_two_files_repeat_is_not_missing(rig):
    rig.drop_files(a="id,v\n1,x\n", b="id,v\n1,x\n2,y\n")
    rig.spec(pattern="append", keys=["id"])
    rig.run()
    rig.drop_files(c="id,v\n1,other\n")
    assert rig.found() == (1, 0, 0, 1)


def test_a_mirror_is_read_again_only_when_its_folder_changes(mart):
    mart.drop_files(a="id,v\n1,x\n2,y\n")
    mart.spec(pattern="snapshot_merge", keys=["id"])
    mart.run()
    tamper(mart, "id = 2")
    assert mart.found() == (0, 0, 1, 0)
    assert "its file has been loaded already" in mart.trace("2").explanation
    mart.drop_files(b="id,v\n3,z\n")
    assert mart.found(repair=True) == (1, 0, 1, 2)
    assert mart.rows() == [(1, "x"), (2, "y"), (3, "z")]


def test_a_newer_version_from_a_file_that_has_gone_stays(rig):
    rig.drop_files(a="id,v,at\n1,old,1\n", b="id,v,at\n1,new,2\n")
    rig.spec(**BY_WATERMARK)
    rig.run()
    rig.drop_files(b=None)
    assert rig.found(repair=True) == (0, 0, 0, 0)
    rig.drop_files(a=None)
    assert rig.verify().status == "skipped"


def test_a_row_of_several_files_is_held_once(rig):
    rig.drop_files(a="v,at\nx,1\n", b="v,at\nx,1\ny,2\n")
    rig.spec(pattern="incremental_by_watermark", watermark="at")
    rig.run()
    rig.drop_files(c="v,at\ny,2\nz,0\n")
    assert rig.found(repair=True) == (1, 0, 0, 1)
    rig.run()
    assert rig.rows() == [("x", 1), ("y", 2), ("z", 0)]


def test_a_rejected_record_names_its_line(rig):
    rig.drop_files(a="id,v\n1,5\n2,five\n")
    rig.spec(keys=["id"], cast={"v": "bigint"}, expect={"max_rejected": 1})
    rig.run()
    assert "a.csv, line 3" in rig.trace("2").explanation
    assert "from a.csv by run 1" in rig.trace("1").explanation


@pytest.fixture
def api():
    with serving() as server:
        yield server


def counts(site, command="verify -s t", status=1):
    (found,) = site.cli(f"{command} --json", status).json
    return found["missing"], found["extra"], found["changed"], found["pending"]


@pytest.mark.parametrize(("since", "pending"), [({"since": {"param": "after"}}, 2), ({}, 4)])
def test_an_api_by_watermark(tmp_path, api, since, pending):
    rows = [{"id": n, "v": "x", "at": f"2024-01-0{n}T00:00:00Z"} for n in (1, 2, 3, 5)]
    api.answer = lambda asked: [row for row in rows if row["at"] >= asked.query.get("after", "")]
    site = Site(tmp_path, api.url).declare({"path": "t", **since}, **BY_WATERMARK, deletes="hard")
    site.run()
    assert counts(site, status=0) == (0, 0, 0, 0)
    rows[0]["v"] = "edited"
    rows[1:2] = [{"id": n, "v": "x", "at": f"2024-01-0{n}T00:00:00Z"} for n in (4, 6)]
    assert counts(site) == (2, 1, 1, pending)
    assert site.log()[-1]["requests"] == 2  # with no total, one read does not prove a key gone
    site.cli("verify --repair --quick")
    assert site.rows("id") == [1, 3, 4, 5, 6]
    assert (site.run()["rows_written"], counts(site, status=0)) == (0, (0, 0, 0, 0))


def test_a_child_of_an_unchanged_parent_is_never_picked_up(tmp_path, api):
    lines, versions = {"a": [1], "b": [1]}, {"a": 1, "b": 1}

    def answer(request):
        if request.path == "/p":
            return [{"no": no, "version": version} for no, version in versions.items()]
        return [{"line": line} for line in lines[request.path.split("/")[2]]]

    api.answer = answer
    parent = {"p": {"endpoint": "p", "pattern": "snapshot_merge", "keys": "no"}}
    child = {"path": "p/{no}/lines", "parent": "p", "parents": "changed"}
    site = Site(tmp_path, api.url)
    site.declare(child, others=parent, pattern="snapshot_merge", keys=["no", "line"]).run()
    lines["a"], lines["b"], versions["b"] = [2], [2], 2
    site.cli("run --again -s p")
    assert counts(site) == (2, 2, 0, 2)
    site.run()
    assert counts(site) == (1, 1, 0, 0)


def test_a_renamed_file_is_mended_under_the_name_that_it_was_loaded_by(mart):
    text = "id,v\n1,x\n2,y\n"
    mart.drop_files(a=text)
    mart.spec(pattern="append")
    mart.run()
    mart.drop_files(a=None, b=text)
    tamper(mart, "id = 2")
    assert mart.found(repair=True) == (1, 1, 0, 0)
    mart.drop_files(b=None, c=text)
    assert mart.found() == (0, 0, 0, 0)
    assert mart.rows("id", "v", "_lb_file") == [(1, "x", "a.csv"), (2, "y", "a.csv")]


def test_a_file_that_is_written_anew_does_not_bring_back_a_shed_repeat(mart):
    mart.drop_files(a="id,v\n1,x\n2,y\n", b="id,v\n1,x\n3,z\n")
    mart.spec(pattern="append", keys=["id"])
    mart.run()
    for key in (2, 3):
        tamper(mart, f"id = {key}")
        assert mart.found(repair=True) == (1, 1, 0, 0)
    assert mart.rows() == [(1, "x"), (2, "y"), (3, "z")]
