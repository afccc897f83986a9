"""Runs through the command line, with a real mail server, on both kinds of control database."""

import json
import os
import shlex
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from loadbook import Project
from loadbook.control import alert_queue
from loadbook.control.schema import attempts, catalog_versions
from loadbook.engine.planning.workspace import Workspace
from tests.alerts.site import RUN
from tests.cli.driver import SITE
from tests.rest.server import Reply, serving


class TestOnEachControlDatabase:
    @pytest.fixture(params=["sqlite", "postgres"])
    def control(self, request):
        if request.param == "sqlite":
            return ""
        return f"control: {json.dumps(request.getfixturevalue('postgres').connection)}\n"

    def test_three_bad_jobs_send_one_mail_whose_command_resumes(self, site):
        errors = [job["error"] for job in site.shop(f"{RUN} --json", 1).json["jobs"]]
        [got] = site.news()
        assert got.subject == "[shop/dev] default 2026-10-01: 3 failed (bad_a, bad_b, bad_c)"
        assert sum(error in got.body() for error in filter(None, errors)) == 3
        assert "1 of 5 jobs succeeded, 1 did not start" in got.body()
        assert "bad_a (owner: Ann)" in got.body()
        site.shop(RUN, 1)
        assert not site.news()

        site.shop.sql("CREATE TABLE a (x INT); CREATE TABLE b (x INT); CREATE TABLE c (x INT)")
        command = shlex.split(got.body().partition("To resume:\n")[2].splitlines()[0])
        assert command[-4:] == ["--env", "dev", "--project", str(site.shop.path)]
        resumed = site.shop(shlex.join([*command[1:], "--json"])).json
        assert (resumed["run"], site.news(), site.statuses()) == (1, [], ["sent"])

    def test_a_server_that_is_down_at_first_loses_nothing(self, site):
        site.mail.stop()
        assert "1 alert is not delivered" in site.shop(RUN, 1).text
        assert "Connection refused" in site.shop("alerts").out
        assert site.shop("status --json").json["undelivered_alerts"] == 1
        site.shop("alerts --send", 1)
        site.mail.start()
        assert "not delivered" not in site.shop(RUN, 1).text
        site.shop("alerts --send")
        assert site.titles() == ["3 failed (bad_a, bad_b, bad_c)"]
        assert site.statuses() == ["sent"]

    def test_senders_side_by_side_send_each_message_once(self, site):
        site.rules(**{f"rule{n}": {"to": f"r{n}@example.com"} for n in range(6)})
        site.mail.stop()
        site.shop(RUN, 1)
        site.mail.start()
        project = Project.open(site.shop.path)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: project.alerts(send=True), range(4)))
        recipients = sorted(one.recipients for one in site.news())
        assert recipients == [[f"r{n}@example.com"] for n in range(6)]

    def test_a_lapse_is_told_once_and_then_its_end(self, site):
        yearly = "batches: {default: {schedule: '@yearly'}}\n"
        site.rules(yearly, on_call={"outcomes": ["late", "recovered"]})
        site.loads("  people: {table: people, sla: 2h}\n  lines: {table: lines, sla: 4h}\n")
        site.shop("run --due")
        for _ in range(2):
            assert not site.news()
            site.age(attempts.c.ended_at)
            site.shop("run --due")
            site.shop("run --due")
            site.shop("run")  # has nothing to do, and so mends nothing
            [got] = site.news()
            assert got.subject == "[shop/dev] 1 late (people)"
            assert "its SLA is 2h" in got.body()
            site.shop("run --again")
            assert site.titles() == ["1 recovered (people)"]


def test_a_resumed_run_tells_only_a_new_way_of_failing_and_not_for_ever(site):
    site.loads("  people: {table: people}\n")
    site.task("build", "fail")
    told = []
    for cause in ("port 5001 at 03:00", "port 5002 at 03:01", "disk", "memory", "locks"):
        site.shop.write("cause", cause)
        site.shop(RUN, 1)
        told += [cause for got in site.news() if cause in got.body()]
    assert told == ["port 5001 at 03:00", "disk", "memory"]
    site.loads("  people: {table: people}\n  bad_a: {table: a}\n")
    site.shop(RUN, 1)
    [got] = site.news()
    assert "follows an earlier alert" in got.body()
    assert "FAILED: bad_a (new)\n" in got.body()
    assert "FAILED: build\n" in got.body()


def test_due_again_and_again_sends_one_mail_and_another_date_its_own(site):
    site.rules("batches: {default: {schedule: '@yearly'}}\n")
    for _ in range(3):
        Project.open(site.shop.path).run_due()
    assert len(site.news()) == 1
    site.shop("run --date 2020-01-01", 1)
    assert len(site.news()) == 1


def test_each_rule_has_its_own_jobs_and_outcomes(site):
    site.rules(
        ann={"to": "ann@example.com", "select": "owner:Ann", "outcomes": ["failed", "recovered"]},
        held={"to": "held@example.com", "outcomes": "blocked"},
        rest={"to": "rest@example.com", "exclude": "owner:Ann"},
        glad={"to": "glad@example.com", "outcomes": "succeeded"},
        off={"enabled": False},
    )

    def told():
        return {one.recipients[0][:-12]: one.subject.split(": ")[-1] for one in site.news()}

    site.shop(RUN, 1)
    assert told() == {
        "ann": "1 failed (bad_a)",
        "held": "1 blocked (lines)",
        "rest": "2 failed (bad_b, bad_c)",
    }
    site.shop.sql("CREATE TABLE a (x INT); CREATE TABLE b (x INT); CREATE TABLE c (x INT)")
    site.shop(f"{RUN} -s bad_a")
    assert told() == {"ann": "1 recovered (bad_a)"}
    site.shop(RUN)
    site.shop(RUN)
    assert told() == {"glad": "5 succeeded"}
    site.shop.sql("DROP TABLE a")
    site.shop(f"{RUN} --again -s bad_a", 1)
    assert told() == {"ann": "1 failed (bad_a)"}


def test_a_new_rule_does_not_tell_of_earlier_runs(site):
    site.shop.write("loadbook.yaml", SITE)
    site.shop(RUN, 1)
    site.rules()
    site.shop("run --date 2026-10-02 -s people")
    assert not site.news()


def test_a_paused_job_is_not_owed_but_can_be_late(site):
    site.rules(on_call={"outcomes": "all"})
    site.loads("  people: {table: people}\n  lines: {table: lines, sla: 2h}\n")
    site.shop("apply")
    site.shop("pause lines")
    site.shop(RUN)
    assert site.titles() == ["1 succeeded"]
    site.age(catalog_versions.c.published_at)
    with Workspace.open(site.shop.path, None).control() as control:  # to seal the edit
        control.catalog.publish(control.catalog.read(1), site.shop.path, restore=True)
    site.shop(RUN)
    [got] = site.news()
    assert "It has never succeeded" in got.body()
    assert "It is paused" in got.body()


def test_of_calls_that_share_a_run_the_last_to_leave_tells(site):
    site.task("build", "wait")
    site.shop.write("cause", "no disk")
    with site.start_waiting(f"{RUN} -s build") as other:
        site.shop(f"{RUN} -s bad_a", 1)
        site.shop(f"{RUN} -s bad_b", 1)
        early = site.news()
        site.shop.write("go", "")
        other.communicate()
    assert (early, site.titles()) == ([], ["3 failed (bad_a, bad_b, build)"])


@pytest.mark.parametrize("noticed_by", ["alerts --send", "run --date 2026-10-02 -s people"])
def test_a_killed_run_is_told_by_the_next_call(site, noticed_by):
    site.loads("  people: {table: people, stage: detail}\n")
    site.task("build", "wait")
    with site.start_waiting(RUN) as killed:
        os.kill(killed.pid, signal.SIGKILL)
        killed.wait()
        site.shop.write("go", "")
    site.shop(noticed_by)
    site.shop("run --date 2026-10-03 -s people")
    [got] = site.news()
    assert "1 unknown (build)" in got.subject
    assert f"process {killed.pid} on {socket.gethostname()} died" in got.body()
    assert "--date 2026-10-01 --resume" in got.body()


def test_a_stop_is_told_only_to_those_who_ask(site):
    site.rules(on_call={}, nosy={"outcomes": "cancelled", "to": "nosy@example.com"})
    site.task("build", "wait")
    with site.start_waiting(f"{RUN} -s build") as stopped:
        stopped.terminate()
        stopped.communicate()
    [got] = site.news()
    assert (got.recipients, got.subject[-19:]) == (["nosy@example.com"], "1 cancelled (build)")


def test_a_failed_precursor_concerns_every_rule_of_its_batch(site):
    site.rules("batches: {default: {precursor: prepare}}\n", ann={"select": "owner:Ann"})
    site.task("prepare", "fail")
    site.shop(f"{RUN} -s people")
    site.shop.write("cause", "no share")
    site.shop(RUN, 1)
    site.shop(RUN, 1)
    assert site.titles() == ["1 failed (prepare)"]


def test_a_hanging_server_fails_no_batch_and_is_then_left_alone(site, monkeypatch):
    monkeypatch.setattr(alert_queue, "TRIES_WITHOUT_PAUSE", 1)
    site.loads("  people: {table: people}\n")
    rules = {name: {"outcomes": "succeeded"} for name in ("one", "two")}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hanging = site.mail.connection | {"port": silent.getsockname()[1], "request_timeout": "1s"}
        site.rules(connection=hanging, **rules)
        assert "2 alerts are not delivered" in site.shop(RUN).text
        site.shop(RUN)
    assert [one["tries"] for one in site.shop("alerts --json").json] == [1, 0]
    site.rules(**rules)
    site.shop("alerts --drop 2 --send")
    assert (len(site.news()), site.statuses()) == (1, ["sent", "dropped"])
    assert "No undelivered alert has the number 1" in site.shop("alerts --drop 1", 2).err


def test_a_sender_that_is_killed_leaves_the_message_to_the_next(site):
    def kill(_):
        site.mail.on_data = lambda _: None
        sender.kill()
        return "451 Cut off"

    site.mail.on_data = kill
    with site.shop.start(RUN) as sender:
        sender.communicate()
    site.shop(RUN, 1)
    assert (sender.returncode, len(site.news())) == (-signal.SIGKILL, 1)


def test_a_corrected_address_gets_the_message_and_nobody_gets_it_twice(site):
    site.rules(on_call={"cc": "anm@example.com"})
    site.mail.refusals["anm@example.com"] = "550 No such user"
    assert "anm@example.com: 550 No such user" in site.shop(RUN, 1).text
    assert site.statuses() == ["refused"]
    site.rules(on_call={"cc": "ann@example.com"})
    site.shop("alerts --send")
    assert [one.recipients for one in site.news()] == [["ops@example.com"], ["ann@example.com"]]


def test_a_message_that_is_refused_holds_up_no_other_and_outlives_its_rule(site):
    site.rules(first={"to": "first@example.com"}, second={})
    site.mail.on_data = lambda got: "554 Spam" if b"first@" in got.raw else None
    site.shop(RUN, 1)
    assert site.statuses() == ["waiting", "sent"]
    site.mail.on_data = lambda _: None
    site.rules(second={})
    site.shop(RUN, 1)
    assert site.news()[-1].recipients == ["first@example.com"]


def test_a_webhook_is_tried_again_and_its_url_is_neither_shown_nor_stored(site, monkeypatch):
    with serving(lambda _: Reply(status=503)) as receiver:
        monkeypatch.setenv("HOOK", f"{receiver.url}/k3y0fTheH00k")
        site.rules(connection={"type": "webhook", "url": {"secret": "HOOK"}}, chat={"to": []})
        said = site.shop(RUN, 1).text + site.shop("alerts --test chat", 1).text
        receiver.answer = lambda _: Reply(status=204)
        said += site.shop("alerts").text + site.shop("alerts --send").text
    first, _, last = (json.loads(request.body)["loadbook"] for request in receiver.requests)
    assert first == last
    assert [job["job"] for job in last["jobs"]] == ["bad_a", "bad_b", "bad_c"]
    assert "503" in said
    stored = b"".join(file.read_bytes() for file in site.shop.path.glob(".loadbook/control.db*"))
    assert b"k3y0fTheH00k" not in stored + said.encode()


def test_trouble_with_the_queue_fails_no_batch_and_the_next_call_tells(site, monkeypatch):
    site.rules(on_call={"outcomes": "succeeded"})
    site.loads("  people: {table: people}\n")
    with monkeypatch.context() as patch:
        patch.setattr(alert_queue.AlertQueue, "put", None)
        assert "Alerts are left to the next call" in site.shop(RUN).text
    site.shop(RUN)
    assert site.titles() == ["1 succeeded"]


def test_a_run_with_nothing_to_tell_imports_no_sender(site):
    said = site.shop.apart(f"{RUN} -s people", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.split("|")[-1].strip() for line in said.err.splitlines()}
    assert "loadbook.engine.alerts.noticing" in imported
    assert imported.isdisjoint({"smtplib", "apprise", "httpx"})


def test_a_test_message(site):
    assert site.shop("alerts").out == "There have been no alerts.\n"
    assert "to ops@example.com" in site.shop("alerts --test on_call").out
    assert site.titles() == ["test of on_call"]
    assert "Did you mean 'on_call'?" in site.shop("alerts --test oncall", 2).err
    site.mail.stop()
    assert "Connection refused" in site.shop("alerts --test on_call --json", 1).json["error"]


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        ({"via": "mial"}, "Did you mean 'mail'?"),
        ({"via": "lake"}, "cannot carry alerts"),
        ({"to": []}, "has no recipient"),
        ({"to": "a@example.com, b@example.com"}, "not one mail address"),
        ({"cc": "a@example.com\nBcc: b@example.com"}, "not one mail address"),
        ({"outcomes": ["faild"]}, "Did you mean 'failed'?"),
        ({"select": "owner:An"}, "owner:Ann"),
        ({"owner": "Ann"}, 'select: ["owner:NAME"]'),
    ],
)
def test_validate_explains_a_faulty_rule(site, rule, told):
    site.rules(on_call=rule)
    [problem] = site.shop("validate --json", 2).json["problems"]
    assert told in problem["message"]
    assert problem["line"]
