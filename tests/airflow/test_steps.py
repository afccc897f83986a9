"""The calls that Airflow's tasks make, in this process. test_dag_runs.py has Airflow make them."""

import json
import subprocess
import sys
import threading
from datetime import datetime, timedelta

import pytest

from loadbook import BatchBusy, LoadbookError, Project
from loadbook.airflow.ticks import date_of
from loadbook.control import holds
from loadbook.engine.telemetry.endpoint import Endpoint
from loadbook.errors import Interrupted
from loadbook.spec.project import Batch
from tests.airflow.dag_run import JOBS, DagRun


@pytest.mark.parametrize("control", ["sqlite", "postgres"])
def test_a_run_is_running_between_its_tasks_and_alerts_once(
    music, mail, control, request, monkeypatch
):
    if control == "postgres":
        music.save(control=request.getfixturevalue(control).connection)
    music.alert(mail)
    music.misspell("artist", "album")
    run = DagRun(music.folder)
    assert run.start() == "succeeded"
    assert run.jobs("artist", "album") == ["failed", "failed"]
    assert (music.run().status, music.run().died, mail.mails) == ("running", None, [])
    with pytest.raises(BatchBusy, match=r"in airflow music_dev_nightly .*`loadbook stop` frees"):
        music.project.run("nightly", date="2026-10-02")
    assert run.finish() == "failed"
    assert music.run().status == "failed"
    assert {one.job: one.status for one in music.run().troubles} == {
        "album": "failed",
        "artist": "failed",
        "track": "blocked",
    }
    [sent] = mail.mails
    assert "2 failed (album, artist)" in sent.subject
    music.mend()
    assert music.project.run("nightly", resume=True).succeeded


def test_finish_repeats_the_other_tasks_errors(music, capsys):
    music.misspell("album")
    run = DagRun(music.folder)
    run.jobs("album")
    capsys.readouterr()
    assert (
        run.step("finish", JOBS).message == "Run 1 failed. Not done: album, track, artist, invoice."
    )
    assert "Did you mean 'Album'?" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("policy", "blocked"),
    [("stop", {"track"}), ("dependents", {"track", "invoice"}), ("continue", set())],
)
def test_finish_records_what_one_whole_call_would_have_blocked(music, policy, blocked):
    music.nightly["on_failure"] = policy
    music.loads["invoice"]["depends_on"] = ["track"]
    music.misspell("album")
    run = DagRun(music.folder)
    run.jobs("album")
    run.finish()
    assert {one.job for one in music.run().troubles if one.status == "blocked"} == blocked


def test_a_cleared_task_redoes_only_what_had_not_succeeded(music):
    music.misspell("invoice")
    run = DagRun(music.folder)
    run.jobs(*JOBS)
    assert run.finish() == "failed"
    music.nightly["schedule"] = "0 5 * * *"  # the logical date is then no tick
    music.mend()
    assert run.jobs("artist", "invoice") == ["succeeded", "succeeded"]
    assert run.finish() == "succeeded"
    assert (music.run().run, music.run().status, music.rows("artist")) == (1, "succeeded", 2)
    assert len(music.attempts()) == 5


def test_a_task_that_no_finish_follows_ends_the_run_itself(music):
    music.misspell("invoice")
    run = DagRun(music.folder)
    run.jobs(*JOBS)
    run.finish()
    music.mend()
    DagRun(music.folder, holds=False).jobs("invoice")
    assert music.run().status == "succeeded"


def test_date_and_again_redo_a_run(music):
    music.project.run("nightly", date="2026-09-01")
    run = DagRun(music.folder, date="2026-09-01", again=True)
    assert run.jobs("album", "album") == ["succeeded"] * 2  # the second time, it was cleared
    assert run.finish() == "succeeded"
    assert [(one.run, one.attempt) for one in music.project.log(select="album")] == [(1, 1), (1, 2)]


def test_paused_and_unpublished_jobs_are_skipped_and_not_owed(music):
    music.loads["artist"]["enabled"] = False
    music.save()
    music.project.pause("album", reason="vendor outage")
    run = DagRun(music.folder)
    assert run.jobs(*JOBS) == ["skipped", "skipped", "succeeded", "succeeded"]
    assert run.finish() == "succeeded"


def test_stop_between_tasks_holds_until_the_dag_run_begins_anew(music):
    run = DagRun(music.folder)
    run.jobs("artist")
    assert [one.status for one in music.project.stop(reason="maintenance").runs] == ["stopped"]
    assert "maintenance" in run.step("job", ["album"]).message
    assert (run.finish(), music.run().status) == ("failed", "stopped")
    assert music.attempts() == [("artist", "succeeded")]
    assert DagRun(music.folder).jobs("album") == ["succeeded"]


def test_a_dag_run_waits_for_a_live_one_and_ends_a_deserted_one(music, mail):
    music.alert(mail)
    DagRun(music.folder).jobs("artist")
    second = DagRun(music.folder, "2026-10-02")
    impatient = threading.Thread(target=lambda: second.asked.wait() and second.cancel.fire("No."))
    impatient.start()
    with pytest.raises(Interrupted):
        second.start()
    assert music.run().business_date == "2026-10-01"
    second = DagRun(music.folder, "2026-10-02")
    second.others_are_running = False
    assert second.start() == "succeeded"
    assert (music.run().business_date, music.run().status) == ("2026-10-02", "running")
    [sent] = mail.mails
    assert "2026-10-01" in sent.subject


def test_a_hold_that_nobody_renews_lapses(music, monkeypatch):
    monkeypatch.setattr(holds, "LAPSE", timedelta(seconds=-1))
    DagRun(music.folder).start()
    assert music.project.run("nightly", date="2026-10-01").succeeded


def test_the_precursor_runs_once_and_its_new_job_runs_at_the_finish(music):
    music.code(
        "from pathlib import Path\n"
        "def add():\n"
        "    jobs = Path(__file__).with_name('jobs'); jobs.mkdir()\n"
        "    (jobs / 'new.csv').write_text('name,source,target,table\\nnew,shop,lake,Track\\n')\n"
    )
    music.nightly["precursor"] = "add"
    music.save(tasks={"add": {"python": "work:add"}})
    run = DagRun(music.folder)
    assert [run.start(), *run.jobs(*JOBS), run.finish()] == ["succeeded"] * 6
    assert music.attempts() == sorted((job, "succeeded") for job in (*JOBS, "add", "new"))


def test_a_failed_precursor_ends_the_run_since_no_finish_will(music, mail):
    music.code("def add():\n    raise ValueError('no')\n")
    music.nightly["precursor"] = "add"
    music.save(tasks={"add": {"python": "work:add"}})
    music.alert(mail)
    assert DagRun(music.folder).start() == "failed"
    assert (music.run().status, len(mail.mails)) == ("failed", 1)


def test_a_batch_is_verified_once_at_the_finish(music, capsys):
    music.nightly["verify"] = "full"
    music.save()
    run = DagRun(music.folder)
    run.jobs(*JOBS)
    assert "Stage verify" not in capsys.readouterr().out
    assert run.finish() == "succeeded"
    assert "Stage verify: 4 to run" in capsys.readouterr().out


def test_a_try_is_one_attempt_and_a_cancelled_one_may_be_tried_again(music):
    music.code("def flaky():\n    raise ValueError('no')\n")
    music.save(tasks={"flaky": {"python": "work:flaky", "retries": 3}})
    run = DagRun(music.folder)
    assert run.jobs("flaky") == ["retry"]
    assert music.attempts() == [("flaky", "failed")]
    run.cancel.fire("Stopped by Airflow.")
    assert run.jobs("artist") == ["retry"]


@pytest.mark.parametrize(
    ("schedule", "zone", "moment", "expected"),
    [
        ("0 3 * * *", "Europe/London", "2026-10-01T02:00Z", "2026-10-01"),
        ("0 3 * * *", "Europe/London", "2026-10-01T00:00Z", "2026-10-01"),
        ("0 3 * * *", "Europe/London", "2026-09-30T23:00Z", "2026-10-01"),
        ("0 3 * * *", "America/Chicago", "2026-10-01T00:00Z", "2026-10-01"),
        ("0 19 * * *", "America/Chicago", "2026-10-01T00:00Z", "2026-09-30"),  # its very tick
        ("0 3 * * *", "Europe/London", "2026-10-01T13:07:09.5Z", "2026-10-01T14:07:09"),
        ("30 * * * *", None, "2026-10-01T00:00Z", "2026-10-01T00:00:00"),
        (None, None, "2026-10-01T00:00Z", "2026-10-01"),
        (None, None, "2026-10-01T09:30Z", "2026-10-01T09:30:00"),
    ],
)
def test_a_manual_runs_business_date(schedule, zone, moment, expected):
    batch = Batch(name="b", stages=("1",), schedule=schedule, timezone=zone)
    assert date_of(batch, datetime.fromisoformat(moment), is_tick=False) == expected


def test_outside_airflow_its_secrets_are_variables(music, monkeypatch):
    music.code("def use(key):\n    assert key == 'from-the-shell'\n")
    use = {"python": "work:use", "parameters": {"key": {"secret": "crm-eu/password"}}}
    music.save(secrets={"type": "airflow"}, tasks={"use": use})
    [job] = music.project.run(select="use").jobs
    assert "only to its own tasks. The secret CRM_EU_PASSWORD is not set" in job.error
    monkeypatch.setenv("CRM_EU_PASSWORD", "from-the-shell")
    assert music.project.run(select="use").succeeded


@pytest.mark.parametrize(
    ("named", "said"),
    [("albums", "Did you mean 'album'?"), ("invoice", "each run would start the next")],
)
def test_upstream_assets_are_checked(music, named, said):
    music.spec["batches"]["marts"] = {"stages": ["detail"], "upstream_assets": ["album", named]}
    music.save()
    [problem] = Project.open(music.folder).validate().problems
    assert said in problem.message
    assert named in (music.folder / problem.file).read_text().splitlines()[problem.line - 1]


def test_pools_follow_max_parallel(music):
    music.spec["connections"]["shop"]["max_parallel"] = 2
    music.save()
    words = [sys.executable, "-m", "loadbook.airflow", "pools", "--project", music.folder]
    pools = json.loads(subprocess.check_output(words))
    assert {name: pool["slots"] for name, pool in pools.items()} == {"music_dev_shop": 2}
    refused = subprocess.run([*words, "--format=0"], capture_output=True, text=True)
    assert (refused.returncode, "Install the same one in both" in refused.stderr) == (2, True)


def test_a_disabled_batch_refuses_its_tasks(music):
    music.nightly["enabled"] = False
    music.save()
    with pytest.raises(LoadbookError, match="is disabled"):
        DagRun(music.folder).start()


def test_a_run_that_cannot_open_alerts_once(music, mail):
    music.alert(mail)
    music.project.apply()
    music.loads["album"]["patern"] = "append"
    music.save()
    for _ in range(2):
        with pytest.raises(LoadbookError, match="patern"):
            DagRun(music.folder).start()
    [sent] = mail.mails
    assert "nightly: could not start" in sent.subject


def test_a_finish_that_is_refused_still_ends_the_run_and_alerts(music, mail):
    music.alert(mail)
    run = DagRun(music.folder)
    run.jobs("artist")
    music.loads["album"]["patern"] = "append"
    music.save()
    with pytest.raises(LoadbookError, match="patern"):
        run.finish()
    assert (music.run().status, len(mail.mails)) == ("failed", 1)


def test_lineage_has_one_start_and_one_end_of_the_run(music, monkeypatch):
    sent = []
    monkeypatch.setattr(Endpoint, "post", lambda _, event, cancel: sent.append(event))
    music.save(lineage={"url": "http://127.0.0.1:9", "wait": "60s"})
    for run in (DagRun(music.folder), DagRun(music.folder, trigger="airflow rerun manual")):
        sent.clear()
        assert [run.start(), *run.jobs(*JOBS), run.finish()] == ["succeeded"] * 6
        of_run = [one["eventType"] for one in sent if one["job"]["name"] == "batch:nightly"]
        assert of_run == ["START", "COMPLETE"]
