"""The work of a question or a run, in SQLite's own steps, must not grow with the history."""

import sqlite3
from contextlib import closing

from sqlalchemy import Engine, event

from bench.history import build, questions
from tests.cli.driver import Folder

JOB = "raw_erp_customers_0001"


def steps(folder, commands):
    counted, found = [0], {}

    def tick():
        counted[0] += 1

    def watch(connection, _):
        connection.set_progress_handler(tick, 100)

    event.listen(Engine, "connect", watch)
    try:
        for command in commands:
            counted[0] = 0
            folder(command)
            found[command] = counted[0]
    finally:
        event.remove(Engine, "connect", watch)
    return found


def test_nothing_scans_the_attempts(tmp_path, monkeypatch):
    monkeypatch.setattr("loadbook.insight.report_query.FEW_JOBS", 2)
    monkeypatch.setattr("loadbook.insight.log.FEW_JOBS", 2)
    asked = [f"{one} --limit 5" if one.startswith("log") else one for one in questions(JOB)]
    # Whether today's run is new depends on the hour. The dated one always is.
    asked += ["report -s tag:orders", "run --again --workers 1", "run --date 2020-01-01"]
    costs = []
    for attempts in (4000, 24_000):
        build(tmp_path / str(attempts), jobs=100, attempts=attempts)
        folder = Folder(tmp_path / str(attempts))
        folder.edit(
            "loadbook.yaml", "{on_failure: dependents}", "{select: ['tag:customers', '*_0002']}"
        )
        folder.edit("loadbook.yaml", "nightly: {", "nightly: {stages: [raw], ")
        folder("apply")
        costs.append(steps(folder, asked))
    short, long = costs
    # One pass over the 20,000 more attempts would take 600 ticks or more.
    assert {
        one: (short[one], long[one]) for one in asked if long[one] > short[one] * 1.2 + 200
    } == {}


def test_nightly_checks_do_not_slow_what_follows(tmp_path):
    build(tmp_path / "a", jobs=20, attempts=20)
    folder, asked = Folder(tmp_path / "a"), ["status", "metrics", f"why {JOB}", f"verify -s {JOB}"]
    folder(f"run -s {JOB} --again")
    folder(asked[-1])
    few = steps(folder, asked)
    with closing(sqlite3.connect(folder.path / ".loadbook" / "control.db")) as db, db:
        names = [row[1] for row in db.execute("PRAGMA table_info(attempts)")][1:]
        values = [{"id": "n", "attempt": "attempt + n"}.get(name, name) for name in names]
        db.execute(
            "WITH RECURSIVE copies (n) AS (SELECT 2 UNION SELECT n + 1 FROM copies LIMIT 10000) "
            f"INSERT INTO attempts ({', '.join(names)}) SELECT {', '.join(values)} "
            "FROM copies, attempts WHERE kind = 'verify' AND attempt = 1"
        )
    folder(f"run -s {JOB} --again")
    many = steps(folder, asked)
    assert {one: (few[one], many[one]) for one in asked if many[one] > few[one] + 200} == {}
