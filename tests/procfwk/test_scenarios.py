"""procfwk's 22 test scenarios, with the same jobs succeeded, failed and blocked."""

import pytest

from loadbook import BatchBusy, LoadbookError
from tests.procfwk.sample import DAILY, DAY, FIRST_THREE, HOURLY, LATER, STAGES
from tests.rest.server import serving
from tests.secrets.stand_ins import KeyVault
from tests.servers.mail import mail_server

TWO_ERRORS = [("ERR", "Copy rows"), ("ERR", "Check rows")]
SIMPLE = {"succeeded": FIRST_THREE, "failed": {"ERR"}, "blocked": LATER}


@pytest.mark.parametrize("store", ["env", "key_vault"])
def test_01_no_errors(sample, adf, store, monkeypatch):
    if store == "key_vault":
        vault = KeyVault(sample.enter_context(serving()), adf.entra)
        vault.values["worker-secret"] = adf.secrets["PRINCIPAL_SECRET"]
        sample.spec["secrets"] = {"type": store, "url": vault.server.url, "auth": adf.entra.auth()}
        sample.spec["connections"]["adf"]["auth"] = adf.entra.auth(secret="WORKER_SECRET")
    assert sample.run().succeeded
    assert sample.stands() == {"succeeded": DAILY}
    assert sample.logged() == {"succeeded": 11}
    stages = [sample.tasks[run.item.name]["stage"] for run in adf.runs]
    assert stages == sorted(stages)
    assert [run.parameters for run in adf.runs] == [{"WaitTime": "1"}] * 11


@pytest.mark.parametrize("case", ["one worker", "one stage", "no parameters"])
def test_02_small_shapes(sample, adf, case):
    if case == "one worker":
        sample.keep_only("W1")
    for job in DAILY & sample.tasks.keys():
        sample.tasks[job] |= {"stage": "1"} if case == "one stage" else {"parameters": {}}
    assert sample.run().succeeded
    assert sample.stands() == {"succeeded": {"W1"} if case == "one worker" else DAILY}
    assert any(run.parameters for run in adf.runs) == (case == "one stage")


@pytest.mark.parametrize("disabled", ["stages", "tasks", "batches"])
def test_03_nothing_enabled(sample, adf, disabled):
    if disabled == "stages":
        sample.spec["stages"] = [{"name": name, "enabled": False} for name in STAGES]
    else:
        for fields in sample.spec[disabled].values():
            fields["enabled"] = False
    with pytest.raises(LoadbookError, match=r"no enabled job|is disabled"):
        sample.run()
    assert not adf.runs


@pytest.mark.parametrize(
    ("on_failure", "blocked"),
    [
        pytest.param("continue", set(), id="04"),
        pytest.param("stop", LATER, id="05"),
        pytest.param("dependents", {"W5", "W6", "W9", "W10"}, id="06"),
    ],
)
def test_04_to_07_a_failure_and_its_restart(sample, adf, on_failure, blocked):
    sample.daily["on_failure"] = on_failure
    adf.add("ERR", then="fail")
    assert sample.run().status == "failed"
    fine = DAILY - blocked - {"ERR"}
    expected = {"succeeded": fine, "failed": {"ERR"}} | ({"blocked": blocked} if blocked else {})
    assert sample.stands() == expected
    assert adf.starts.keys() == DAILY - blocked
    assert sample.errors() == TWO_ERRORS

    adf.add("ERR")
    assert sample.run().succeeded
    assert sample.logged() == {"succeeded": 11, "failed": 1}
    assert sample.errors() == TWO_ERRORS
    assert adf.starts == dict.fromkeys(DAILY, 1) | {"ERR": 2}


def test_08_override(sample, adf):
    adf.add("ERR", then="fail")
    sample.run()
    adf.add("ERR")
    assert sample.run(afresh=True).succeeded
    # Its log has the one failure twice, and a row for each blocked worker, which never ran.
    assert sample.logged() == {"succeeded": 14, "failed": 1}
    assert {one.job for one in sample.project.log() if one.abandoned} == set(STAGES["1"])
    assert sample.errors() == TWO_ERRORS


@pytest.mark.parametrize(("then", "status"), [("cancel", "cancelled"), ("odd", "unknown")])
class TestCancelled:
    """Its own tests leave out Unknown, which has the same property."""

    def test_09_and_12_it_blocks_until_a_restart(self, sample, adf, then, status):
        adf.add("ERR", then=then)
        assert sample.run().status == "failed"
        assert sample.stands() == {"succeeded": FIRST_THREE, status: {"ERR"}, "blocked": LATER}
        adf.add("ERR")
        assert sample.run().succeeded
        assert sample.logged() == {"succeeded": 11, status: 1}

    @pytest.mark.parametrize("on_failure", ["stop", "dependents"])
    def test_10_it_does_not_block(self, sample, adf, then, status, on_failure):
        sample.daily |= {f"{status}_blocks": False, "on_failure": on_failure}
        adf.add("ERR", then=then)
        assert sample.run().status == "failed"
        assert sample.stands() == {"succeeded": DAILY - {"ERR"}, status: {"ERR"}}

    def test_11_in_the_only_stage(self, sample, adf, then, status):
        sample.daily[f"{status}_blocks"] = False
        sample.spec["stages"] = [{"name": name, "enabled": name == "1"} for name in STAGES]
        adf.add("ERR", then=then)
        assert sample.run().status == "failed"
        assert sample.stands() == {"succeeded": FIRST_THREE, status: {"ERR"}}


def test_13_a_cancelled_worker_left_as_running(sample, adf):
    sample.kill_while("ERR")
    adf.release("ERR", then="cancel")
    assert sample.run().succeeded
    assert sample.logged() == {"succeeded": 11, "cancelled": 1}
    assert adf.starts == dict.fromkeys(DAILY, 1) | {"ERR": 2}


def test_14_successful_workers_left_as_running(sample, adf):
    adf.add("ERR", then="cancel")
    sample.kill_while(*FIRST_THREE)
    for job in FIRST_THREE:
        adf.release(job)
    adf.add("ERR")
    assert sample.run().succeeded
    # The three attempts that were cut off stay in the log.
    assert sample.logged() == {"succeeded": 11, "cancelled": 1, "unknown": 3}
    assert adf.starts == dict.fromkeys(DAILY, 1) | {"ERR": 2}


@pytest.mark.parametrize(
    ("batch", "held", "jobs"),
    [pytest.param("daily", "W1", DAILY, id="15"), pytest.param("hourly", "H1", HOURLY, id="16")],
)
def test_15_and_16_a_second_run_during_the_first(sample, adf, batch, held, jobs):
    adf.add(held, then="hold")
    first = sample.start(batch)
    adf.wait_for_start(held)
    with pytest.raises(BatchBusy):
        sample.run(batch)
    adf.release(held)
    assert first.result().succeeded
    assert sample.logged() == {"succeeded": len(jobs)}
    assert [run.status for run in sample.project.status().runs] == ["succeeded"]


def test_17_two_batches_together(sample, adf):
    adf.add("W1", "H1", then="hold")
    runs = [sample.start("daily"), sample.start("hourly")]
    adf.wait_until(lambda: adf.starts["W1"] and adf.starts["H1"])
    adf.release("W1")
    adf.release("H1")
    assert all(run.result().succeeded for run in runs)
    assert sample.logged() == {"succeeded": 15}


@pytest.mark.parametrize(
    ("afresh", "successes"), [pytest.param(False, 19, id="19"), pytest.param(True, 22, id="20")]
)
def test_18_to_20_one_of_two_batches_fails(sample, adf, afresh, successes):
    adf.add("ERR", then="fail")
    assert [run.status for run in sample.together("daily", "hourly")] == ["failed", "succeeded"]
    assert sample.stands("daily") == SIMPLE
    assert sample.stands("hourly") == {"succeeded": HOURLY}

    adf.add("ERR")
    runs = [sample.start("daily", afresh=afresh), sample.start("hourly", f"{DAY}T01:00")]
    assert all(run.result().succeeded for run in runs)
    assert sample.logged() == {"succeeded": successes, "failed": 1}
    assert sample.errors() == TWO_ERRORS
    assert len({one.run for one in sample.project.log()}) == 3
    assert [one.kind for one in sample.project.interventions()] == ["abandon"] * afresh


@pytest.mark.parametrize(("batches", "each"), [(1, 300), (2, 60), (20, 5)])
def test_21_many_workers(sample, adf, batches, each):
    """The first is at full size. tests/remote has the long proof of 1,000 jobs in 20 batches."""
    sample.tasks.clear()
    names = [f"b{number}" for number in range(batches)]
    sample.spec["stages"] = names
    sample.spec["batches"] = {name: {"stages": [name], "schedule": "@daily"} for name in names}
    for name in names:
        for number in range(each):
            sample.add(f"{name}_{number}", name)
    sample.save()
    result = sample.project.run_due()
    assert [run.status for run in result.runs] == ["succeeded"] * batches
    assert sample.logged() == {"succeeded": batches * each}
    assert set(adf.starts.values()) == {1}


def test_22_mail_a_thrown_error_and_the_running_check(sample, adf):
    mail = sample.enter_context(mail_server())
    sample.cli.write(
        "utilities.py",
        "import loadbook\n"
        "def throw():\n    raise RuntimeError('Thrown on purpose')\n"
        f"def check():\n    loadbook.Project.open('.').run('daily', date='{DAY}')\n",
    )
    sample.keep_only()
    sample.tasks |= {name: {"python": f"utilities:{name}"} for name in ("throw", "check")}
    sample.spec["connections"]["mail"] = mail.connection
    sample.spec["alerts"] = {"on_call": {"via": "mail", "to": ["ops@example.com"]}}
    errors = {job.job: job.error for job in sample.run().jobs}
    assert "Thrown on purpose" in errors["throw"]
    assert "already has a live run: run 1" in errors["check"]
    [sent] = mail.mails
    assert "Thrown on purpose" in sent.body()
