"""Real Airflow runs the DAGs, with loadbook installed in another environment."""

import json
import time

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("airflow")]

AT_ONCE = "default_args={'retry_delay': 0, 'retry_exponential_backoff': 0}"


def test_a_failure_a_fix_and_a_rerun_that_loads_only_what_is_missing(airflow, music, mail):
    music.alert(mail)
    music.misspell("album")
    airflow.deploy(music.folder)
    assert not airflow.command("dags", "test", "music_dev_nightly", "2026-10-01")
    assert "Did you mean 'Album'?" in airflow.output
    assert airflow.states() == {
        "loadbook.start": "success",
        "artist": "success",
        "album": "failed",
        "track": "upstream_failed",
        "invoice": "upstream_failed",
        "loadbook.finish": "failed",
    }
    assert music.attempts() == [("album", "failed"), ("artist", "succeeded")]
    assert (music.run().business_date, music.run().status) == ("2026-10-01", "failed")

    music.mend()
    assert airflow.command("dags", "test", "music_dev_nightly", "2026-10-01"), airflow.output
    [(run_id,)] = airflow.query("SELECT run_id FROM dag_run ORDER BY id DESC LIMIT 1")
    redone = [one.job for one in music.project.log() if one.trigger.endswith(run_id)]
    assert redone == ["album", "track", "invoice"]
    assert [music.rows(table) for table in music.loads] == [2, 3, 1, 2]
    assert (music.run().run, music.run().status, len(mail.mails)) == (1, "succeeded", 1)
    [(extra,)] = airflow.query(
        "SELECT extra FROM asset_event WHERE source_task_id = 'album' AND source_run_id = ?", run_id
    )
    assert json.loads(extra)["rows_written"] == 3


def test_failure_policies_pauses_and_retries(airflow, music):
    music.code("def flaky():\n    raise ValueError('no')\n")
    music.loads["invoice"]["depends_on"] = ["artist"]
    music.misspell("album")
    music.save(
        tasks={"flaky": {"python": "work:flaky", "retries": 1}},
        batches={
            "dependents": {"on_failure": "dependents", "exclude": ["flaky"]},
            "continue": {"on_failure": "continue", "select": ["album", "track", "flaky"]},
        },
    )
    music.project.pause("artist")
    ended = airflow.ask("run", airflow.deploy(music.folder, AT_ONCE))
    assert [run["state"] for run in ended.values()] == ["failed", "failed"]
    tasks = ended["music_dev_dependents"]["tasks"]
    assert {job: tasks[job][0] for job in music.loads} == {
        "artist": "skipped",
        "album": "failed",
        "track": "upstream_failed",
        "invoice": "success",
    }
    tasks = ended["music_dev_continue"]["tasks"]
    assert [tasks[job] for job in ("album", "track", "flaky")] == [
        ["failed", 1],  # it has retries, but its error will not pass
        ["success", 1],
        ["failed", 2],
    ]
    assert music.attempts().count(("flaky", "failed")) == 2


def test_connections_and_variables_are_secrets(airflow, music):
    values = ["pass-Qx7-word", "extra-Lm2-token", "variable-Zr5-value"]
    music.code(
        "import psutil, loadbook\n"
        "def use(**given):\n"
        "    call = next(one for one in psutil.Process().parents() if 'step' in one.cmdline())\n"
        "    assert not any(value in str(call.cmdline()) for value in given.values())\n"
        "    print(*given.values(), [len(value) for value in given.values()])\n"
        "    for name in ('NONE', 'nowhere/password', 'crm/tokn'):\n"
        "        try:\n"
        "            loadbook.current_task().secret(name)\n"
        "        except loadbook.LoadbookError as error:\n"
        "            print(error)\n"
        "    raise ValueError(given)\n"
    )
    given = {"a": {"secret": "crm/password"}, "b": {"secret": "crm/token"}, "c": {"secret": "KEY"}}
    use = {"python": "work:use", "parameters": given}
    music.save(secrets={"type": "airflow"}, loads={}, tasks={"use": use})
    airflow.deploy(music.folder)
    crm = {"conn_type": "generic", "password": values[0], "extra": {"token": values[1]}}
    kept = {"AIRFLOW_CONN_CRM": json.dumps(crm), "AIRFLOW_VAR_KEY": values[2]}
    airflow.command("dags", "test", "music_dev_nightly", **kept)
    [attempt] = music.project.log()
    assert f"*** *** *** {[len(value) for value in values]}" in attempt.output
    for said in ("has no variable NONE", "has no connection nowhere", "Did you mean 'token'?"):
        assert said in attempt.output
    assert "ValueError" in airflow.output
    assert [value for value in values if value in airflow.output + str(attempt)] == []


def test_a_task_that_is_killed_outright_stops_its_call_cleanly(airflow, music):
    music.code(
        "import pathlib, time\n"
        "def slow():\n"
        "    pathlib.Path(__file__).with_name('begun').touch()\n"
        "    time.sleep(600)\n"
    )
    music.save(loads={}, tasks={"slow": {"python": "work:slow"}})
    airflow.deploy(music.folder)
    airflow.tell("command", "dags", "test", "music_dev_nightly")
    try:
        until((music.folder / "begun").exists)
    finally:
        airflow.kill()
    until(lambda: music.attempts() != [("slow", "running")])
    [attempt] = music.project.log()
    assert (attempt.status, attempt.error) == ("cancelled", "Stopped by Airflow.")


def until(is_so):
    deadline = time.monotonic() + 300
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.2)
