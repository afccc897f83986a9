"""A remote task's life, on every service."""

from datetime import timedelta

import pytest

from loadbook.errors import Interrupted, LeaseLost, LoadbookError
from loadbook.model.task import TaskEnded
from loadbook.tasks.remote import databricks
from tests.remote.factory import activities_of
from tests.remote.rig import Killed
from tests.rest.server import Reply, serving


def killed_once_started(job):
    job.dies_after = "id"
    with pytest.raises(Killed):
        job.run()


def test_a_run_gets_its_parameters_and_its_id_is_kept(rig):
    job = rig.job(day="2026-10-01", region="Zürich & co", left_out=None)
    job.run()
    [run] = rig.service.runs
    assert run.parameters == {"day": "2026-10-01", "region": "Zürich & co"}
    assert job.kept.id in (run.id, str(run.number))
    assert job.open is None
    assert job.kept.id in (job.kept.link or job.kept.id)
    assert job.kept.link or rig.connection.type == "synapse"  # which needs its subscription


def test_a_failure_keeps_each_failed_activity_from_every_page(rig):
    rig.service.page_size = 1
    job = rig.job(then="fail")
    with pytest.raises(LoadbookError, match=r"'Copy sales' failed\. Copy rows: Copy rows went wr"):
        job.run()
    assert [(error.name, error.message) for error in job.errors] == [
        ("Copy rows", "Copy rows went wrong."),
        ("Check rows", "Check rows went wrong."),
    ]
    assert job.open is None


def test_a_failure_stands_when_its_errors_cannot_be_read(adf):
    adf.service.mishap("errors", 403)
    job = adf.job(then="fail")
    with pytest.raises(LoadbookError, match="Operation on target Copy rows failed"):
        job.run()
    assert job.open is None


@pytest.mark.parametrize(("then", "status"), [("cancel", "cancelled"), ("odd", "unknown")])
def test_other_ends_are_neither_success_nor_failure(rig, then, status):
    job = rig.job(then=then)
    with pytest.raises(TaskEnded) as ended:
        job.run()
    assert (ended.value.status, job.open) == (status, None)


def test_a_strange_status_without_an_end_leaves_the_run_open(rig):
    job = rig.job(then="limbo")
    with pytest.raises(TaskEnded, match=r"may still be going.*'Hibernated'"):
        job.run()
    rig.service.runs[0].then = "succeed"
    job.run()
    assert len(rig.service.runs) == 1


def test_a_missing_item_gets_the_nearest_name_and_nothing_starts(rig):
    rig.service.page_size = 1
    rig.service.add("Other", "Copy sales")
    job = rig.job("Cpy sales", then=None)
    [problem] = job.check()
    assert "Did you mean 'Copy sales'?" in problem
    with pytest.raises(LoadbookError, match="Did you mean"):
        job.run()
    assert rig.job().check() == []
    assert (rig.service.runs, job.kept) == ([], None)


def test_a_restart_re_attaches_to_a_live_run(rig):
    job = rig.job(then="hold")
    killed_once_started(job)
    assert job.settle("look") is None
    attempt = job.begin()
    rig.looked(2)
    rig.service.release("Copy sales")
    attempt.result()
    assert len(rig.service.runs) == 1


def test_a_restart_takes_the_result_of_a_run_that_ended_meanwhile(rig):
    job = rig.job(then="fail")
    killed_once_started(job)
    end = job.settle("look")
    assert (end.status, len(end.errors)) == ("failed", 2)
    with pytest.raises(LoadbookError, match="failed"):
        job.run()
    assert len(rig.service.runs) == 1


def test_a_run_of_another_item_is_not_re_attached(adf):
    before, after = adf.job("Old", then="hold"), adf.job("New")
    killed_once_started(before)
    after.open = before.open
    after.run()
    assert adf.service.starts == {"Old": 1, "New": 1}
    assert "cancel it in the service" in after.notes[0]


def test_a_leftover_of_a_deleted_item_does_not_hold_its_job_for_ever(rig_of):
    adf, later = rig_of("factory"), rig_of("factory")
    job = adf.job(then="hold")
    killed_once_started(job)
    job.rig = later
    assert job.settle("wait").status == "unknown"


def test_a_leftover_can_be_cancelled(rig):
    job = rig.job(then="hold")
    killed_once_started(job)
    assert job.settle("cancel").status == "cancelled"
    assert rig.service.runs[0].phase == "cancel"


def test_a_run_that_the_service_forgot_is_unknown(rig):
    job = rig.job(then="hold")
    killed_once_started(job)
    rig.service.runs.clear()
    with pytest.raises(TaskEnded, match="no longer knows"):
        job.run()
    assert (job.open, rig.service.runs) == (None, [])


def test_a_stop_cancels_the_run_and_waits_for_it(rig):
    rig.connect(patience="30s")
    rig.service.cancel_takes = 0.1
    job = rig.job(then="hold")
    attempt = job.begin()
    rig.service.wait_for_start("Copy sales")
    job.cancel.fire("stopped")
    assert isinstance(attempt.exception(), Interrupted)
    assert (rig.service.runs[0].phase, job.open) == ("cancel", None)


def test_a_stop_that_comes_too_late_keeps_the_success(rig):
    rig.connect(poll_interval=timedelta(hours=1), patience=timedelta(seconds=30))
    job = rig.job()
    attempt = job.begin()
    rig.service.wait_for_start("Copy sales")
    job.cancel.fire("stopped")
    assert attempt.result() is None


@pytest.mark.parametrize("trouble", ["slow", "refused"])
def test_a_run_that_could_not_be_cancelled_stays_open(adf, trouble):
    adf.service.cancel_takes = 600
    if trouble == "refused":
        adf.service.mishap("cancel", 403)
    job = adf.job(then="hold")
    attempt = job.begin()
    adf.looked()
    job.cancel.fire("stopped")
    assert isinstance(attempt.exception(), Interrupted)
    assert job.open.id == adf.service.runs[0].id
    assert "may still be going" in job.notes[-1]


def test_an_attempt_that_was_taken_over_cancels_nothing(adf):
    job = adf.job(then="hold")
    attempt = job.begin()
    adf.looked()
    job.has_lease = False
    job.cancel.fire("taken over")
    assert isinstance(attempt.exception(), LeaseLost)
    assert adf.service.runs[0].phase == "live"


def test_no_outage_fails_or_restarts_a_live_run(rig):
    page = Reply(b"<html>Sign in</html>")
    rig.connect(patience=timedelta(seconds=30))
    rig.service.mishap("look", *[503, None, 500, page] * 4, 429, 404, 403, 401)
    job = rig.job()
    job.run()
    assert len(rig.service.runs) == 1
    assert sum("Still waiting" in note for note in job.notes) == 1


def test_a_right_that_is_withdrawn_ends_as_unknown_with_the_run_open(adf):
    adf.service.mishap("look", *[403] * 1000)
    job = adf.job()
    with pytest.raises(TaskEnded, match=r"403.*re-attaches"):
        job.run()
    assert job.open.id


def test_a_wait_that_the_service_asks_for_is_kept(adf):
    adf.service.mishap("start", Reply({}, 429, {"Retry-After": "1"}))
    adf.job().run()
    first, second = (r.at for r in adf.service.server.requests if "createRun" in r.path)
    assert second - first >= 1
    assert len(adf.service.runs) == 1


@pytest.mark.parametrize("name", ["factory", "databricks"])
def test_many_runs_share_one_token_and_one_list(rig_of, name):
    rig = rig_of(name)
    rig.connect(poll_interval=timedelta(seconds=0.3))
    service, attempts = rig.service, [rig.job(then="hold", n=n).begin() for n in range(24)]
    service.wait_for_start("Copy sales", 24)

    def lists(more):
        wanted = service.asked["list"] + more
        service.wait_until(lambda: service.asked["list"] >= wanted)
        return service.asked["look"]

    looks = lists(2)
    assert lists(3) - looks < 36  # one by one, it would be 72
    service.release("Copy sales")
    assert [attempt.result() for attempt in attempts] == [None] * 24
    assert (len(service.entra.issued), service.asked["exists"]) == (1, 1)


def test_no_address_in_an_answer_is_ever_asked(rig_of):
    fabric, adf = rig_of("fabric"), rig_of("factory")
    with serving(lambda request: {}) as elsewhere:
        fabric.service.links_to, fabric.service.page_size = elsewhere.url, 1
        fabric.service.add("Other")
        fabric.job().run()
        adf.service.mishap("start", Reply(status=307, headers={"Location": elsewhere.url}))
        with pytest.raises(LoadbookError, match="redirect is not followed"):
            adf.job().run()
        adf.service.mishap("names", {"value": [], "nextLink": f"{elsewhere.url}/x?skip=0"})
        assert "Did you mean" in adf.job("Copy sale", then=None).check()[0]
    assert elsewhere.requests == []


def test_fabric_never_takes_deduped_for_success(rig_of):
    with pytest.raises(LoadbookError, match=r"skipped it \(Deduped\)"):
        rig_of("fabric").job(then="dedupe").run()


def test_a_fabric_notebook_by_id_gets_typed_parameters(rig_of):
    rig = rig_of("fabric")
    rig.service.add("Build", kind="notebook", then="fail")
    given = {"n": 1, "x": 1.5, "on": True, "text": "1"}
    job = rig.job(rig.service.items["Build"].id.upper(), None, "notebook", many=[1], **given)
    with pytest.raises(LoadbookError, match=r"notebook 'Build' failed\. Build: Cell 3 went wrong"):
        job.run()
    assert rig.service.runs[0].parameters == given | {"many": "[1]"}


def test_a_databricks_notebook_runs_on_the_connection_s_cluster(rig_of):
    rig = rig_of("databricks")
    rig.connect(cluster_id="0101-abc")
    job = rig.job("/Shared/build", kind="notebook", n=1, on=True)
    job.run()
    [run] = rig.service.runs
    assert run.parameters == {"n": "1", "on": "true"}
    assert rig.service.submitted[run.number]["tasks"][0]["existing_cluster_id"] == "0101-abc"
    assert job.kept.link.endswith(f"/runs/{run.number}")
    assert "mean '/Shared/build'" in rig.job("/Shared/biuld", None, "notebook").check()[0]
    assert "no folder '/Else'" in rig.job("/Else/build", None, "notebook").check()[0]


def test_a_databricks_job_is_found_by_id_and_never_guessed(rig_of):
    rig = rig_of("databricks")
    rig.service.add("Nightly", "NIGHTLY")
    rig.job("101", then=None).run()
    assert rig.service.starts == {"NIGHTLY": 1}
    assert "Give the id of one: 100, 101" in rig.job("nightly", then=None).check()[0]


def test_databricks_results_between_success_and_failure(rig_of):
    rig = rig_of("databricks")
    partly = rig.job(then="partly")
    partly.run()
    assert len(partly.errors) == 2
    rig.service.add("Copy sales", then="skip")
    with pytest.raises(LoadbookError, match="failed"):
        partly.run()


def test_fabrics_activities_may_come_as_a_bare_list(rig_of, monkeypatch):
    rig = rig_of("fabric")
    monkeypatch.setattr(
        rig.service, "on_errors", lambda _, run_id: activities_of(rig.service.run_with(run_id))
    )
    job = rig.job(then="fail")
    with pytest.raises(LoadbookError, match="Copy rows"):
        job.run()


@pytest.mark.parametrize(
    ("state", "code", "phase"),
    [
        ("WAITING", None, "live"),
        ("TERMINATED", "SUCCESS", "succeeded"),
        ("TERMINATED", "USER_CANCELED", "cancelled"),
        ("TERMINATED", "CLUSTER_ERROR", "failed"),
        ("TERMINATED", None, "unknown"),
    ],
)
def test_databricks_may_tell_only_its_newer_status(state, code, phase):
    status = {"state": state, "termination_details": {"code": code}}
    assert databricks._sighting({"run_id": 1, "status": status}).phase == phase


def test_a_400_that_databricks_means_as_passing_is_asked_again(rig_of, monkeypatch):
    rig = rig_of("databricks")
    answer, faults = rig.service.server.answer, ["RPC token bucket limit has been exceeded"]

    def busy(request):
        if faults and request.path.endswith("/jobs/list"):
            return Reply({"error_code": "BAD_REQUEST", "message": faults.pop()}, 400)
        return answer(request)

    monkeypatch.setattr(rig.service.server, "answer", busy)
    rig.job().run()
    assert (faults, len(rig.service.runs)) == ([], 1)
