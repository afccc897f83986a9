"""Random changes, drift and crashes, through the real ledger. The target must equal the model."""

import copy
import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date, timedelta
from random import Random

import pytest

import loadbook.sources.changes
import loadbook.spec.checks.changes
import loadbook.targets
from loadbook import Project
from loadbook.control.ledger import Ledger
from loadbook.engine.load import loading, slices, starting
from loadbook.errors import LoadbookError
from loadbook.targets.delta.table import LakeTable
from tests.crash.model import FROM_A_LOG, LOADS, Expected, World, adds_up, landed
from tests.patterns.memory_log import MemoryChangeLog
from tests.targets.places import open_place

BEFORE_COMMIT = ("reading", "read", "staged", "lease checked")
STEPS = (*BEFORE_COMMIT, "committed")
MISHAPS = ("fails", "dies", "freezes", "loses the control database")
EVERY_TRIAL = [(step, mishap) for step in STEPS for mishap in MISHAPS]
# Before staging no target differs, and after the lease check a database's rival waits for its lock.
IN_A_DATABASE = [trial for trial in EVERY_TRIAL if trial[0] in ("staged", "committed")]


class Story:
    """One job's life. At one step of an attempt it fails, dies, or freezes and later thaws."""

    def __init__(self, folder, place, name, seed, monkeypatch):
        self.folder, self.place, self.random = folder, place, Random(f"{name} {seed}")
        self.world, self.expected = World(), Expected(name)
        self.loaded_world = None
        self.trap = None
        self.sprung = False
        self.day = date(2026, 1, 1)
        connections = {"s": {"type": "sqlite", "path": "source.db"}, "t": place.connection}
        load = {"source": "s", "target": "t", "retries": 0, **(LOADS | FROM_A_LOG)[name]}
        spec = {"name": "p", "connections": connections, "loads": {"job": load}}
        (folder / "loadbook.yaml").write_text(json.dumps(spec))
        self._instrument(monkeypatch)

    def live(self, trials):
        """Until each (step, mishap) has happened. A round with no change reaches no commit."""
        waiting = self.random.sample(trials, len(trials))
        for _ in range(5 * len(trials)):
            self.day += timedelta(days=1)
            self.world.change(self.random, self.random.choice([0, 1, 3, 8]))
            drifts = self.random.random() < 0.25
            if drifts:
                self.world.drift(self.random)
            self._write_source()
            self.sprung = False
            self._round(*waiting[-1], may_undo=not drifts)
            if self.sprung:
                waiting.pop()
            if not waiting:
                return
        pytest.fail(f"never reached: {waiting}")

    def _round(self, step, mishap, may_undo):
        before = self._target()
        self.trap = (step, lambda: self._suffer(step, mishap, may_undo))
        self._run()
        self.trap = None
        after_mishap = self._target()
        if mishap == "loses the control database":
            shutil.rmtree(self.folder / ".loadbook")
        result = self._run()
        assert result.status == "succeeded", result.jobs

        counts = self.expected.load(self.world)
        self.loaded_world = copy.deepcopy(self.world)
        story = f"{self.day}: {mishap} when {step}"
        assert self._target() == self.expected.as_seen(self.world.types), story
        assert after_mishap in (before, self._target()), story
        log = [e for e in Project.open(self.folder).log(run=result.run) if e.status == "succeeded"]
        assert all(map(adds_up, log)), story
        if mishap != "loses the control database":
            logged = [(e.rows_inserted, e.rows_updated, e.rows_deleted) for e in log]
            assert tuple(map(sum, zip(*logged, strict=True))) == counts, story

    def _suffer(self, step, mishap, may_undo):
        self.sprung = True
        if mishap in ("dies", "freezes"):
            # Its successor finds everything just as this attempt has left it.
            with closing(sqlite3.connect(self.folder / ".loadbook/control.db")) as control, control:
                control.execute("UPDATE calls SET expires_at = '2000-01-01 00:00:00.000000'")
            if mishap == "freezes" and step in BEFORE_COMMIT and may_undo and self.loaded_world:
                # The successor then has nothing to write, and only the fence stops stale rows.
                self.world = replace(copy.deepcopy(self.loaded_world), clock=self.world.clock)
                self._write_source()
            self._run()
        if mishap != "freezes":
            raise LoadbookError("Crash.")

    def _reach(self, step):
        if self.trap and self.trap[0] == step:
            (_, spring), self.trap = self.trap, None
            spring()

    def _instrument(self, monkeypatch):
        real_open, real_chunks, real_write = (
            loadbook.targets.open_target,
            slices._chunks,
            loading.Loading.write,
        )

        def chunks(*arguments):
            # Read ahead, so that the source can change while the attempt stands still.
            everything = list(real_chunks(*arguments))
            yield from everything
            self._reach("reading")

        def write(*arguments):
            self._reach("read")
            return real_write(*arguments)

        def open_target(*arguments):
            target = real_open(*arguments)
            open_table = target.open

            @contextmanager
            def opened(opening):
                with open_table(opening) as table:
                    table.commit = self._watched(table.commit)
                    yield table

            target.open = opened
            return target

        log = MemoryChangeLog(lambda: self._reach("reading"))
        monkeypatch.setattr(loadbook.spec.checks.changes, "HAVE_A_LOG", ("sqlite",))
        monkeypatch.setattr(loadbook.sources.changes, "open_log", log.opened)
        monkeypatch.setattr(slices, "_chunks", chunks)
        monkeypatch.setattr(loading.Loading, "write", write)
        monkeypatch.setattr(loadbook.targets, "open_target", open_target)

    def _watched(self, commit):
        def watched(change, receipt, recheck):
            self._reach("staged")
            commit(change, receipt, lambda: (recheck(), self._reach("lease checked")))
            if receipt.business_date == str(self.day):  # not a change of columns alone
                self._reach("committed")

        return watched

    def _write_source(self):
        new = self.folder / "new.db"
        with closing(sqlite3.connect(new)) as source:
            source.executescript(f"PRAGMA synchronous = OFF; {self.world.script()}")
        new.replace(self.folder / "source.db")

    def _run(self):
        return Project.open(self.folder).run(date=self.day)

    def _target(self):
        try:
            return landed(self.place.read("job"), self.world.types)
        except Exception:
            if self.loaded_world:
                raise
            return Counter()


@pytest.mark.slow
@pytest.mark.parametrize("name", LOADS | FROM_A_LOG)
@pytest.mark.parametrize("kind", ["delta", "duckdb", "postgres"])
def test_the_target_equals_the_model(kind, name, request, tmp_path, monkeypatch):
    story = Story(tmp_path, open_place(kind, request), name, kind, monkeypatch)
    story.live(EVERY_TRIAL if kind == "delta" else IN_A_DATABASE)


@pytest.mark.slow
def test_it_fails_without_the_fence(request, tmp_path, monkeypatch):
    monkeypatch.setattr(starting, "_commit_receipt", lambda *_: None)
    monkeypatch.setattr(LakeTable, "sweep", lambda *_: None)  # which relies on the fence
    story = Story(tmp_path, open_place("delta", request), "snapshot", "fence", monkeypatch)
    with pytest.raises(AssertionError, match="freezes when lease checked"):
        story.live(EVERY_TRIAL * 5)


@pytest.mark.slow
def test_it_fails_without_the_receipt_check(request, tmp_path, monkeypatch):
    monkeypatch.setattr(Ledger, "heal", lambda *_: None)
    monkeypatch.setattr(loading.Loading, "_same_run", None)
    story = Story(tmp_path, open_place("delta", request), "append", "receipt", monkeypatch)
    with pytest.raises(AssertionError, match="when committed"):
        story.live(EVERY_TRIAL * 5)
