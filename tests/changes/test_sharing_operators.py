"""What people see of change logs: plan, status, why, metrics, the console, alerts and release."""

import threading

import pytest
from starlette.testclient import TestClient

from loadbook.control.alert_queue import AlertQueue
from loadbook.engine.alerts.delivery import Courier
from loadbook.engine.planning.workspace import Workspace
from loadbook.errors import LoadbookError, Unreachable
from loadbook.sources.changes.mysql.log import MysqlLog
from loadbook.sources.changes.postgres.log import PostgresLog
from loadbook.spec.alerts import Alert
from loadbook.web.app import console
from loadbook.web.guard import door_for
from tests.changes.sharing import SLOT, Followed, spy

LONG_AGO = "'2020-01-01 00:00:00.000000'"


@pytest.fixture
def new(tmp_path, postgres):
    followed = Followed(tmp_path, postgres, "ab")
    yield followed
    followed.drop_slots()


@pytest.fixture
def crm(new):
    new.run()
    return new


def messages(problems):
    return " ".join(problem["message"] for problem in problems)


def test_plan_gives_the_sql_and_changes_nothing(new):
    new.database.execute("ALTER TABLE b DROP CONSTRAINT b_pkey")
    planned = new.cli("plan --json", 2).json
    assert [problem["job"] for problem in planned["problems"]] == ["b"]
    assert "ALTER TABLE" in messages(planned["problems"])
    assert SLOT in messages(planned["warnings"])
    new.cli("apply", 2)
    assert new.slots() == {}


def test_plan_sums_up_what_the_first_run_does_for_many_tables(new):
    new.loads = {f"copy_{number}": {"table": "a"} for number in range(9)}
    new.save()
    said = new.cli("plan").out
    assert (said.count("ADD TABLE"), "the same for 6 more loads" in said) == (3, True)


def test_a_source_without_a_log_is_refused(new):
    new.site["connections"]["crm"] = {"type": "sqlite", "path": "crm.sqlite"}
    new.save()
    assert "operation: COLUMN" in new.cli("plan", 2).text


def test_every_view_names_the_load_that_holds_the_log(crm):
    crm.cli("pause b")
    crm.change("a")
    crm.run()
    log = crm.log()
    assert (log["loads"], log["held_by"], log["lost"]) == (2, "b", None)
    assert log["held_bytes"] > 0
    assert "b is paused, and still holds the log" in crm.cli("status").out
    assert "loadbook reset b" in crm.cli("why b").out
    assert "Furthest behind is b (paused)" in crm.cli("why a").out
    assert crm.control("SELECT connection, held_by FROM change_log_status") == [("crm", "b")]
    assert 'connection="crm",job_name="b"} 1' in crm.cli("metrics").out


def test_the_console_shows_the_log(crm):
    app = console(Workspace.open(crm.cli.path, None), lambda *_: "", door_for("127.0.0.1", None))
    page = TestClient(app, base_url="http://127.0.0.1").get("/").text
    assert "change log</span>" in page
    assert "Furthest behind" in page


@pytest.mark.parametrize("fault", ["refuses", "hangs"])
def test_status_gives_the_last_figures_while_the_source_is_down(crm, monkeypatch, fault):
    stored, over = crm.log("--wait 0"), threading.Event()

    def backlog(*_):
        if fault == "hangs":
            over.wait()
        raise Unreachable("Nobody answers.")

    monkeypatch.setattr(PostgresLog, "backlog", backlog)
    try:
        log = crm.log("--wait 1")
    finally:
        over.set()
    assert log["look_error"] == ("No answer within 1s." if fault == "hangs" else "Nobody answers.")
    assert (log["held_bytes"], log["looked_at"]) == (stored["held_bytes"], stored["looked_at"])


def test_a_lost_slot_shows_before_the_run_and_is_explained_after(crm):
    crm.drop_slots()
    assert "crm: lost." in crm.cli("status").out
    assert crm.cli("why a --json").json["next_step"] == ["run", "default", "-s", "a", "--again"]
    crm.run()
    assert crm.log()["lost"] is None
    assert SLOT in crm.cli("why a --json").json["change_log"]["gap"]


def test_a_rule_tells_once_even_while_nothing_runs(crm, monkeypatch):
    monkeypatch.setattr(Courier, "deliver", lambda *_: None)
    rule = {"via": "mail", "to": "ops@example.com", "outcomes": ["recovered"]}
    crm.site["connections"]["mail"] = {"type": "smtp", "sender": "loads@example.com"}
    crm.site["batches"] = {"default": {"schedule": "@yearly"}}
    crm.site["alerts"] = {
        "disk": rule | {"max_log_held": "1MB"},
        "lag": rule | {"max_log_lag": "1h"},
        "other": rule,
    }
    crm.save()

    def told():
        crm.control(f"UPDATE change_logs SET looked_at = {LONG_AGO}")
        crm.cli("run --due")
        sent = crm.cli("alerts --json").json
        return [(one["rule"], one["subject"].split(": ")[-1]) for one in sent]

    assert told() == []
    crm.database.execute("CREATE TABLE big AS SELECT generate_series(1, 50000)")
    assert told() == told() == [("disk", "too much held")]
    crm.control(f"UPDATE change_positions SET as_of = {LONG_AGO}")
    assert told()[1:] == [("lag", "lagging")]
    crm.run()
    assert ("lag", "recovered") in told()


def test_a_look_is_not_repeated_by_every_call(crm, monkeypatch):
    crm.site["batches"] = {"default": {"schedule": "@yearly"}}
    crm.save()
    crm.cli("run --due")
    looks = spy(monkeypatch, PostgresLog, "backlog")
    crm.cli("run --due")
    assert looks == []


@pytest.mark.parametrize("size", ["10", "0GB", "1.5GB", "lots", "-1MB"])
def test_a_limit_must_be_a_size(size):
    with pytest.raises(ValueError, match="Write it as 500MB"):
        Alert(name="disk", via="mail", max_log_held=size)


def test_release_drops_only_what_no_load_follows(crm):
    published = "SELECT tablename FROM pg_publication_tables"
    crm.loads["a"] |= {"table": "public.a", "enabled": False}
    del crm.loads["b"]
    crm.save()
    assert "release crm --env dev --tables" in crm.cli("plan").out
    assert "still followed by a" in crm.cli("release crm", 2).err
    crm.cli("release crm --tables")
    assert (crm.database.query(published), crm.log()["unfollowed"]) == ([("a",)], [])
    assert len(crm.slots()) == 1


def test_a_table_that_returns_after_its_release_misses_nothing(crm):
    spec = crm.loads.pop("b")
    crm.save()
    crm.cli("release crm --tables")
    crm.change("b")
    crm.loads["b"] = spec
    crm.save()
    crm.run()
    assert crm.is_copied("b")


def test_removing_the_last_load_offers_to_drop_the_slot(crm):
    crm.cli.write("one.csv", "id\n1\n")
    crm.site["connections"]["drop"] = {"type": "files", "path": "."}
    del crm.site["connections"]["crm"]
    crm.loads = {"one": {"source": "drop", "files": "one.csv", "pattern": "full_reload"}}
    crm.save()
    for command in ("plan", "run --again", "apply", "status"):
        assert "loadbook release crm" in crm.cli(command).text
    assert len(crm.slots()) == 1
    assert "Did you mean 'drop'?" in crm.cli("release drip", 2).err
    assert "no log to release" in crm.cli("release drop", 2).err
    assert "Dropped the slot" in crm.cli("release crm").out
    assert (crm.slots(), crm.database.query("SELECT * FROM pg_publication")) == ({}, [])
    assert crm.cli("status --json").json["change_logs"] == []
    assert "nothing to release" in crm.cli("release crm").out


def test_a_binlog_is_shared_and_shown_and_leaves_nothing_behind(tmp_path, mariadb, monkeypatch):
    crm = Followed(tmp_path, mariadb)
    crm.cli("plan")
    crm.run()
    passes, snapshots = (spy(monkeypatch, MysqlLog, name) for name in ("read", "snapshot"))
    for changed in ("a", "abc"):
        crm.change(*changed)
        crm.run()
    assert (len(passes), snapshots, crm.is_copied(*"abc")) == (2, [], True)
    assert crm.log()["held_bytes"] > 0
    crm.loads = {"a": {"table": "a", "pattern": "snapshot_merge"}}
    crm.save()
    assert "release" not in crm.run().text + crm.cli("status").text


def test_a_rule_tells_once_of_each_gap_that_a_run_has_healed(tmp_path, mariadb, monkeypatch):
    sent = []
    monkeypatch.setattr(Courier, "deliver", lambda *_: None)
    monkeypatch.setattr(AlertQueue, "put", lambda _, db, rule, said, run: sent.append(said))
    crm = Followed(tmp_path, mariadb, "ab")
    crm.loads["b"] |= {"pattern": "scd2_merge", "changes": "log"}
    rule = {"via": "mail", "to": "ops@example.com", "outcomes": ["gap"]}
    crm.site["connections"]["mail"] = {"type": "smtp", "sender": "loads@example.com"}
    crm.site["alerts"] = {"history": rule | {"select": "b"}, "usual": rule | {"outcomes": "failed"}}
    crm.save()
    crm.run()
    mariadb.execute("RESET MASTER")
    crm.run()
    crm.site["alerts"]["newer"] = rule
    crm.save()
    crm.run()
    ((found,),) = (message.findings for message in sent)
    assert (found.job, "was reset" in found.reason, "its history" in found.reason) == (
        "b",
        True,
        True,
    )
    mariadb.execute("ALTER TABLE a ADD w int DEFAULT 1")
    crm.run()
    assert [(one.about["rule"], one.subject) for one in sent[1:]] == [
        ("newer", "[shop/dev] 1 gap (a)")
    ]


def test_plan_tells_of_the_snapshot_that_a_lost_binlog_will_cost(tmp_path, mariadb):
    crm = Followed(tmp_path, mariadb, "ab")

    def reads():
        return [load["reads"] for load in crm.cli("plan --json").json["loads"]]

    crm.run()
    assert reads() == ["the change log, from where the last run left it"] * 2
    mariadb.execute("RESET MASTER")
    assert [said.startswith("every row again, because") for said in reads()] == [True, True]
    crm.cli("run --again -s a")
    assert [said.startswith("every row again, because") for said in reads()] == [False, True]


def test_a_binlog_that_cannot_be_followed_is_not_said_to_be_kept(tmp_path, mariadb, monkeypatch):
    def refuse(*_):
        raise LoadbookError("It is off.")

    monkeypatch.setattr(MysqlLog, "_ready", refuse)
    crm = Followed(tmp_path, mariadb, "a")
    assert "keeps its change log" not in crm.run(status=1).text
    assert crm.log()["look_error"] == "It is off."
