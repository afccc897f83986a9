"""Remote tasks through the real command line."""

import json
import signal

import pytest

from tests.cli.driver import Folder
from tests.remote.conftest import SERVICES
from tests.remote.crowd import Size, prove
from tests.remote.entra import SECRET
from tests.rest.server import Reply


@pytest.fixture
def project(tmp_path, monkeypatch):
    def write(service, **task):
        for name, value in service.secrets.items():
            monkeypatch.setenv(name, value)
        work = {"connection": "cloud", service.usual_kind: "Copy sales", **task}
        site = {"name": "p", "connections": {"cloud": service.connection(patience="20s")}}
        (folder := Folder(tmp_path)).write(
            "loadbook.yaml", json.dumps(site | {"tasks": {"w": work}})
        )
        return folder

    return write


def quoting_the_secret(answer):
    """As a service does that puts a parameter's value into its error."""

    def quoting(request):
        reply = answer(request)
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        if not isinstance(reply.body, bytes):
            text = json.dumps(reply.body).replace("went wrong", f"went wrong with {SECRET}")
            reply.body = text.encode()
        return reply

    return quoting


@pytest.mark.parametrize("name", SERVICES)
def test_a_typo_a_failure_and_its_rerun(project, name, tmp_path):
    with SERVICES[name].running() as service:
        service.server.answer = quoting_the_secret(service.server.answer)
        given = {"day": {"from": "business_date"}, "key": {"secret": "PRINCIPAL_SECRET"}}
        loadbook = project(service, parameters=given)
        service.add("Copy sale")
        assert "Did you mean 'Copy sale'?" in loadbook("plan", status=2).text
        service.add("Copy sales", then="fail")
        assert "Copy rows went wrong with ***" in loadbook("run --date 2026-10-01", status=1).text
        service.add("Copy sales")
        loadbook("run --date 2026-10-01")
        sent = {"day": "2026-10-01", "key": SECRET}
        assert [run.parameters for run in service.runs] == [sent, sent]
        log = loadbook("log --json")
        assert [row["status"] for row in log.json] == ["failed", "succeeded"]
        kept = b"".join(file.read_bytes() for file in tmp_path.glob(".loadbook/control.db*"))
        assert b"went wrong with ***" in kept
        assert SECRET not in log.text + kept.decode("latin-1")


def test_a_connection_that_fails_is_one_problem_of_a_plan(project, monkeypatch):
    with SERVICES["factory"].running() as adf:
        loadbook = project(adf)
        more = {f"t{n}": {"connection": "cloud", "pipeline": f"P{n}"} for n in range(9)}
        loadbook.write("jobs/more.yaml", json.dumps({"tasks": more}))
        monkeypatch.setenv("PRINCIPAL_SECRET", "expired")
        [problem] = loadbook("plan --json", status=2).json["problems"]
        assert (problem["file"], problem["job"]) == ("loadbook.yaml", None)
        assert "10 tasks were not checked" in problem["message"]


def test_a_kill_before_the_start_is_no_unknown_and_a_link_is_logged_once(project):
    with SERVICES["factory"].running() as adf:
        loadbook = project(adf)
        adf.add("Copy sales", then="fail")
        adf.mishap("exists", lambda: process.kill())
        with loadbook.start("run") as process:
            process.communicate()
        loadbook("run", status=1)
        killed, failed = loadbook("log --json").json
        assert (killed["status"], failed["status"]) == ("failed", "failed")
        assert "started no remote run" in killed["error"]
        assert loadbook("log").text.count("https://adf.azure.com") == 1


def test_a_timeout_cancels_the_remote_run(project):
    with SERVICES["factory"].running() as adf:
        adf.add("Copy sales", then="hold")
        assert "timeout" in project(adf, timeout="2s")("run", status=1).text
        assert [run.phase for run in adf.runs] == ["cancel"]


def test_a_signal_cancels_the_remote_run(project):
    with SERVICES["databricks"].running() as workspace:
        workspace.add("Copy sales", then="hold")
        with project(workspace).start("run") as process:
            workspace.wait_for_start("Copy sales")
            process.send_signal(signal.SIGTERM)
            process.communicate()
        assert [run.phase for run in workspace.runs] == ["cancel"]


@pytest.mark.slow
def test_a_crowd_is_killed_midway_and_none_starts_twice(tmp_path):
    settings = {"poll_interval": "1s", "patience": "1s", "rate_limit": "40/second"}
    figures = prove(tmp_path, Size(3, 20, run_seconds=2, limit=(40, 1), settings=settings))
    assert 0 < figures["live_at_the_kill"] < figures["jobs"]
    assert (figures["started_twice"], figures["refused_as_too_many"]) == (0, 0)
