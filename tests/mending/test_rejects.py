from tests.mending.store import KEYED

ALLOWED = {"expect": {"max_rejected": 1}}


def test_a_retry_loads_what_now_passes_and_keeps_the_rest(anywhere):
    anywhere.declare(**KEYED, **ALLOWED)
    for day in (7, 9, 11):
        anywhere.add((f"'bad {day}'", "a", day), (day, "a", day + 1))
        anywhere.run()
    listed = anywhere("rejects t --limit 2 --json").json
    assert (listed["total"], [one["run"] for one in listed["rows"]]) == (3, [3, 2])
    assert "'bad 11'" in listed["rows"][0]["reason"]
    anywhere.sql("UPDATE t SET id = 70 WHERE id = 'bad 7'")
    done = anywhere("rejects t --retry --json").json
    assert (done["rows_inserted"], done["rejects_after"]) == (1, 2)
    assert (anywhere.ids()[-1], anywhere.ids("t_rejects")) == (70, ["bad 11", "bad 9"])
    assert anywhere.run()["rows_written"] == 0


def test_a_retry_follows_a_corrected_spec(store):
    store.declare(**KEYED, **ALLOWED)
    store.add(("'x'", "a", 1))
    store.run()
    store.declare(**KEYED, cast={"id": "string"})
    store("rejects t --retry")
    assert store.ids()[-1] == "x"
    assert "no rejected rows" in store("rejects t").out
    assert "no rejected rows" in store("rejects t --retry").out


def test_a_mask_added_later_hides_earlier_rejects(store):
    store.declare(**ALLOWED)
    store.add(("'secret'", "a", 1))
    store.run()
    assert "secret" in store("rejects t").out
    store.declare(**ALLOWED, mask={"id": None})
    assert "secret" not in store("rejects t").text + store("rejects t --json").text


def test_rejects_of_a_file_that_is_gone_stay(store):
    store.source = {"type": "files", "path": "in"}
    store.declare(pattern="append", files="*.csv", cast={"id": "int64"}, expect={"max_rejected": 9})
    store.cli.write("in/a.csv", "id,v\n1,a\nx,a\n4,a\n")
    store.cli.write("in/b.csv", "id,v\n2,a\ny,a\n5,a\n6,a,too,many\n")
    store.run()
    assert store("rejects t --json").json["total"] == 3
    (store.cli.path / "in/a.csv").unlink()
    store.cli.write("in/b.csv", "id,v\n2,a\n3,a\n5,a\n")
    store("rejects t --retry")
    assert (store.ids(), store.ids("t_rejects")) == ([1, 2, 3, 4, 5], ["x"])


def test_a_plain_append_is_not_retried(store):
    store.declare(pattern="append")
    assert "twice" in store("rejects t --retry", 2).err


def test_rows_that_failed_the_load_are_found_in_its_error(store):
    store.add(("'bad'", "a", 7))
    store("run", 1)
    assert store.log()[-1]["error"] in store("rejects t").out
