"""One pass for a connection's loads, and a log that is kept just as long as one needs it."""

import shutil
import threading
from contextlib import contextmanager

import pytest

from loadbook import Project
from loadbook.engine import policy
from loadbook.engine.following import follower
from loadbook.errors import LoadbookError, PassingError
from loadbook.sources.changes import log_name
from loadbook.sources.changes.postgres.log import PostgresLog
from loadbook.sources.changes.postgres.stretch import PostgresStretch
from tests.changes.sharing import CONTROL, Followed, spy


@pytest.fixture
def crm(tmp_path, postgres):
    followed = Followed(tmp_path, postgres)
    followed.run()
    yield followed
    followed.drop_slots()


@pytest.fixture
def passes(crm, monkeypatch):
    return spy(monkeypatch, PostgresLog, "read")


@pytest.fixture
def snapshots(crm, monkeypatch):
    return spy(monkeypatch, PostgresLog, "snapshot")


def names(passes):
    return ["".join(sorted(load.name for load in loads)) for loads, *_ in passes]


def test_names_on_the_source_fit_and_differ():
    alike = [("a_b", "c", "d"), ("a", "b_c", "d"), ("A", "b_c", "d"), ("é" * 200, "x" * 200, "'")]
    found = {log_name(*one) for one in alike}
    assert len(found) == len(alike)
    assert all(name.isascii() and name.isidentifier() and len(name) <= 63 for name in found)


def test_one_pass_and_one_acknowledgement_serve_every_stage(crm, passes, snapshots, monkeypatch):
    acknowledged = spy(monkeypatch, PostgresLog, "acknowledge")
    crm.loads["c"]["stage"] = "detail"
    crm.save()
    for calls in (1, 2):
        crm.change(*"abc")
        crm.run()
        assert (names(passes), len(acknowledged)) == (["abc"] * calls, calls)
        assert crm.is_copied(*"abc")
    assert snapshots == []


@pytest.mark.parametrize("later", [{"stage": "detail"}, {"depends_on": ["write"]}])
def test_a_load_sees_what_a_task_before_it_wrote(crm, passes, later):
    crm.cli.write("write.sql", "INSERT INTO c VALUES (99, 0)")
    task = {"stage": "raw", "sql": "write.sql", "connection": "crm", "depends_on": ["a"]}
    crm.site["tasks"] = {"write": task}
    crm.loads["c"] |= later
    crm.save()
    crm.run()
    assert names(passes) == ["ab", "c"]
    assert crm.is_copied("c")


@pytest.mark.parametrize(("fresh_seconds", "made"), [(3600, ["a"]), (0, ["a", "a"])])
def test_a_late_retry_gets_a_new_pass(crm, passes, monkeypatch, fresh_seconds, made):
    faults, tail = [PassingError("The line dropped.")], PostgresStretch.tail

    def flaky(*arguments):
        if faults:
            raise faults.pop()
        return tail(*arguments)

    monkeypatch.setattr(PostgresStretch, "tail", flaky)
    monkeypatch.setattr(follower, "FRESH_SECONDS", fresh_seconds)
    monkeypatch.setattr(policy, "pause_before_retry", lambda *_: 0)
    crm.loads["a"]["retries"] = 1
    crm.save()
    crm.run("-s a")
    assert names(passes) == made


def test_a_failed_pass_is_not_repeated_by_each_load(crm, monkeypatch):
    def refuse(*_):
        raise LoadbookError("No right to read the log.")

    monkeypatch.setattr(PostgresLog, "read", refuse)
    passes = spy(monkeypatch, PostgresLog, "read")
    jobs = crm.run("--json", status=1).json["jobs"]
    assert [job["error"] for job in jobs] == ["No right to read the log."] * 3
    assert len(passes) == 1


def test_quiet_tables_commit_nothing_and_the_slot_still_moves(crm, snapshots):
    commits = sorted(crm.cli.path.glob("lake/*/_delta_log/*.json"))
    crm.database.execute("CREATE TABLE other (id int, v int)")
    for _ in range(2):
        before = crm.confirmed()
        crm.change("other")
        crm.run()
        assert crm.confirmed() > before
    assert sorted(crm.cli.path.glob("lake/*/_delta_log/*.json")) == commits
    crm.change("a")
    crm.run()
    assert crm.is_copied("a")
    assert snapshots == []


@pytest.mark.parametrize("how", ["paused", "disabled", "failed", "left out"])
def test_a_load_that_is_behind_keeps_the_log_and_holds_no_other_back(crm, snapshots, how):
    idle = {"disabled": {"enabled": False}, "failed": {"expect": {"min_rows": 99}}}
    crm.loads["b"] |= idle.get(how, {})
    crm.save()
    if how == "paused":
        crm.cli("pause b")
    for _ in range(2):
        crm.change(*"abc")
        crm.run("--exclude b" * (how == "left out"), status=int(how == "failed"))
    assert crm.is_copied("a", "c")
    log = crm.log()
    assert (log["held_by"], log["held_because"]) == ("b", how if how[0] in "pd" else None)
    crm.loads["b"] = {"table": "b"}
    crm.save()
    if how == "paused":
        crm.cli("unpause b")
    crm.run()
    assert crm.is_copied("b")
    assert snapshots == []


@pytest.mark.parametrize("how", ["removed", "another pattern", "another name", "reset"])
def test_a_load_that_no_longer_follows_lets_the_log_go(crm, how):
    crm.change(*"abc")
    crm.run("-s a c")
    held = crm.confirmed()
    if how == "reset":
        crm.cli("reset b")
    else:
        old = crm.loads.pop("b")
        instead = {"another pattern": {"b": old | {"pattern": "snapshot_merge"}}}
        crm.loads |= (instead | {"another name": {"d": old}}).get(how, {})
        crm.save()
        crm.run("-s a c")
    assert crm.confirmed() > held


def test_a_renamed_load_keeps_its_place(crm, snapshots):
    crm.change("a")
    crm.run()
    crm.loads["d"] = crm.loads.pop("b") | {"renamed_from": "b"}
    crm.save()
    crm.change("b")
    crm.run("-s a c")
    assert crm.log()["held_by"] == "d"
    crm.run()
    assert crm.is_copied("b")
    assert snapshots == []


def test_a_new_control_database_learns_positions_from_receipts(crm, passes, snapshots):
    crm.lose_control()
    crm.change(*"abc")
    crm.run("-s a")
    crm.lose_control()
    crm.run()
    assert crm.is_copied(*"abc")
    assert (names(passes), snapshots) == (["a", "abc"], [])


def test_nothing_is_let_go_past_a_receipt_that_cannot_be_read(crm):
    crm.lose_control()
    crm.change(*"abc")
    held = crm.confirmed()
    for commit in crm.cli.path.glob("lake/b/_delta_log/*.json"):
        commit.write_text("{broken")
    said = crm.run("-s a c")
    assert "The target of b must be read" in said.text
    assert (crm.confirmed(), crm.is_copied("a", "c")) == (held, True)


def test_a_restored_control_database_skips_no_change(crm, tmp_path):
    crm.control(f"VACUUM INTO '{tmp_path / 'backup'}'")
    crm.change("a")
    crm.run()
    crm.lose_control()
    shutil.copy(tmp_path / "backup", crm.cli.path / CONTROL)
    crm.change(*"abc")
    crm.run()
    assert crm.is_copied(*"abc")


def test_a_load_from_before_a_lost_slot_does_not_hold_the_new_one(crm):
    crm.drop_slots()
    crm.change(*"abc")
    assert "no longer exists" in crm.run("-s a c").text
    before = crm.confirmed()
    crm.change("a")
    crm.run("-s a c")
    assert crm.confirmed() > before
    assert (crm.log()["stranded"], crm.log()["lost"]) == (["b"], None)
    assert crm.cli("why b --wait 0 --json").json["next_step"][-1] == "--again"
    crm.control("UPDATE change_positions SET as_of = '2020-01-01' WHERE target_table = 'b'")
    assert crm.log()["lag_seconds"] > 86400
    assert "made again" in crm.run().text
    assert (crm.is_copied(*"abc"), crm.log()["stranded"]) == (True, [])


@contextmanager
def held_up(crm, monkeypatch, job, method):
    """A call for one job, that waits inside a method of the log until the block ends."""
    inside, go, real = threading.Event(), threading.Event(), getattr(PostgresLog, method)

    def wait():
        if not inside.is_set():
            inside.set()
            go.wait()

    @contextmanager
    def snapshot(*arguments):
        with real(*arguments) as taken:
            wait()
            yield taken

    def read(*arguments):
        wait()
        return real(*arguments)

    monkeypatch.setattr(PostgresLog, method, {"snapshot": snapshot, "read": read}[method])
    results, project = [], Project.open(crm.cli.path)
    thread = threading.Thread(target=lambda: results.append(project.run(select=job, again=True)))
    thread.start()
    try:
        assert inside.wait(60)
        yield go
    finally:
        go.set()
        thread.join()
    assert results[0].status == "succeeded"


def test_the_log_is_kept_for_a_snapshot_that_has_no_position_yet(crm, monkeypatch):
    crm.loads["d"] = {"table": "a"}
    crm.save()
    with held_up(crm, monkeypatch, "d", "snapshot"):
        held = crm.confirmed()
        crm.change("a")
        crm.run("-s a b c")
        assert crm.confirmed() == held
    snapshots = spy(monkeypatch, PostgresLog, "snapshot")
    crm.run()
    assert (crm.cli.table("d").num_rows, snapshots) == (2, [])


def test_two_calls_take_turns(crm, monkeypatch):
    crm.change(*"abc")
    notes = []
    with held_up(crm, monkeypatch, "a", "read") as go:

        def hear(event):
            if "Waiting for process" in getattr(event, "message", ""):
                notes.append(event)
                go.set()

        second = Project.open(crm.cli.path).run(select=["b", "c"], again=True, on_event=hear)
    assert (second.status, len(notes), crm.is_copied(*"abc")) == ("succeeded", 1, True)
