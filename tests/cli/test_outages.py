"""One connection is down, under many loads."""

import json
import socket
from collections import Counter

import pytest

from loadbook.engine import outages, policy
from loadbook.errors import PassingError
from loadbook.sources.sql.postgres import Postgres
from loadbook.spec.jobs import Load

LOADS = 30


@pytest.fixture
def logins(monkeypatch):
    made, connect = [], Postgres.connect
    monkeypatch.setattr(Postgres, "connect", lambda self: made.append(1) or connect(self))
    monkeypatch.setattr(policy, "FIRST_PAUSE_SECONDS", 0.01)
    return made


@pytest.fixture
def many(shop, postgres):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, at timestamp)")
    load = {"source": "crm", "table": "t", "keys": ["id"], "watermark": "at", "target": "lake"}
    loads = {f"t{n}": {**load, "pattern": "incremental_by_watermark"} for n in range(LOADS)}
    shop.write("jobs/crm.yaml", json.dumps({"loads": loads}))
    shop.edit("loadbook.yaml", "  lake:", f"  crm: {json.dumps(postgres.connection)}\n  lake:")
    return shop


def test_a_wrong_password_is_offered_and_told_a_few_times(many, postgres, logins, monkeypatch):
    many("run")
    logins.clear()
    monkeypatch.setenv(postgres.secret, "not-the-password")
    said = many("run --date 2030-01-01", 1).out
    assert f"2 jobs succeeded, {LOADS} failed" in said
    assert said.count("password authentication failed") == 2
    assert len(said.splitlines()) < LOADS
    assert len(logins) <= 10
    assert many("log --failed").out.count("password authentication failed") == 1
    assert many("verify", 1).out.count("password authentication failed") == 2
    monkeypatch.setenv(postgres.secret, postgres.password)
    assert f"{LOADS + 1} jobs succeeded" in many("run --resume").out


def test_few_loads_retry_a_server_that_is_down(many, postgres, logins, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        many.edit("loadbook.yaml", str(postgres.port), str(deaf.getsockname()[1]))
        assert f"2 jobs succeeded, {LOADS} failed" in many("run", 1).out
    attempts = Counter(one["job"] for one in many("log --json").json if one["status"] == "failed")
    assert len(attempts) == LOADS
    assert 1 <= Counter(attempts.values())[3] <= 4
    assert len(logins) < LOADS


def test_loads_that_waited_run_once_the_server_is_back(many, logins, monkeypatch):
    connect = Postgres.connect

    def restarting(self):
        if len(logins) < 6:
            logins.append(1)
            raise PassingError("It is starting up.")
        return connect(self)

    monkeypatch.setattr(Postgres, "connect", restarting)
    many.edit("jobs/crm.yaml", '"table"', '"retries": 6, "table"')
    assert f"{LOADS + 3} jobs succeeded" in many("run").out


def test_an_outage_is_certain_only_once_it_has_lasted_and_two_loads_have_met_it():
    a, b, c, stubborn = (
        Load(name=name, stage="1", source="crm", table="t", target="lake", retries=retries)
        for name, retries in (("a", 2), ("b", 2), ("c", 2), ("stubborn", 9))
    )
    known, fault = outages.Outages(), PassingError().blaming("crm")
    known.met(a, fault, "Down.", 1, now=0)
    assert (known.holds(a, 1), known.holds(b, 1)) == (False, True)
    known.met(a, fault, "Down.", 3, now=20)
    known.leave(a)
    assert known.start(b, 20) is None
    known.met(b, fault, "Down.", 3, now=21)
    known.leave(b)
    assert str(known.start(c, 22)) == "Down."
    assert known.start(stubborn, 22) is None
    assert known.holds(c, 23)
    assert not known.holds(c, 22 + outages.STALE_SECONDS)
    assert known.start(c, 22 + outages.STALE_SECONDS) is None


def test_a_task_may_bring_a_source_that_was_missing(shop):
    (shop.path / "shop.sqlite").rename(shop.path / "parked")
    shop.write("fetch.py", "import os\ndef main(): os.rename('parked', 'shop.sqlite')\n")
    more = (
        "batches: {default: {on_failure: continue}}\n"
        "tasks: {fetch: {python: 'fetch:main', stage: raw, depends_on: [people, orders]}}\n"
    )
    shop.write("loadbook.yaml", shop.read("loadbook.yaml") + more)
    jobs = {one["job"]: one["status"] for one in shop("run --json", 1).json["jobs"]}
    assert (jobs["people"], jobs["lines"]) == ("failed", "succeeded")
