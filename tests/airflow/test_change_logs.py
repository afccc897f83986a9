"""Loads that follow one change log share a task, and still each have their own."""

import pytest

from loadbook import Project
from loadbook.sources.changes.postgres.log import PostgresLog
from tests.airflow.dag_run import DagRun
from tests.changes.sharing import Followed, spy

LOADS = ["a", "b", "c"]


@pytest.fixture
def crm(tmp_path, postgres):
    followed = Followed(tmp_path, postgres)
    followed.site["batches"] = {"nightly": {}}
    followed.save()
    followed.run("--date 2026-09-30")
    followed.change(*LOADS)
    yield followed
    followed.drop_slots()


@pytest.mark.parametrize("facts", [{}, {"date": "2026-09-30", "again": True}])
def test_they_make_one_pass_and_each_task_has_its_counts(crm, monkeypatch, facts):
    passes = spy(monkeypatch, PostgresLog, "read")
    run = DagRun(crm.cli.path, is_first_try=True, **facts)
    assert run.step("changes", LOADS).outcome == "succeeded"
    assert [run.step("job", [job]).facts["rows_written"] for job in LOADS] == [1, 1, 1]
    assert (run.finish(LOADS), len(passes), crm.is_copied(*LOADS)) == ("succeeded", 1, True)


def test_a_failure_shows_on_its_own_task_which_runs_alone_once_cleared(crm):
    crm.loads["b"]["table"] = "bs"
    crm.save()
    run = DagRun(crm.cli.path, is_first_try=True)
    assert run.step("changes", LOADS).outcome == "succeeded"
    assert run.jobs(*LOADS) == ["succeeded", "failed", "succeeded"]
    assert "bs" in run.step("job", ["b"]).message
    assert run.finish(LOADS) == "failed"
    crm.loads["b"]["table"] = "b"
    crm.save()
    cleared = DagRun(crm.cli.path)
    assert [*cleared.jobs("b"), cleared.finish(LOADS)] == ["succeeded"] * 2
    tried = [one.status for one in Project.open(crm.cli.path).log(select="b") if one.run == 2]
    assert (tried, crm.is_copied(*LOADS)) == (["failed", "succeeded"], True)
