"""Kept slices go when they are of no more use, and not before."""

import errno
import os
import time

import pyarrow.parquet as pq
import pytest

from loadbook.engine.load import kept
from tests.scale.rig import (
    ALL,
    BY_WATERMARK,
    CUT,
    DAY,
    NEXT_DAY,
    RELOAD,
    ROWS,
    fail,
    is_exact,
    reading,
)


@pytest.mark.parametrize(
    ("mishap", "why"),
    [
        ("spec", "spec, its source or its mask key has changed"),
        ("key", "spec, its source or its mask key has changed"),
        ("zone", "spec, its source or its mask key has changed"),
        ("release", "another release"),
        ("environment", "another run"),
        ("column", "columns have changed"),
        ("date", "another run"),
        ("afresh", "started afresh"),
        ("age", "more than 3 days old"),
        ("plan", "missing or damaged"),
    ],
)
def test_slices_of_another_read_are_dropped(rig, postgres, monkeypatch, mishap, why):
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "the first long random text")
    load = RELOAD | {"mask": {"v": "hash"}}
    rig.load(**load)
    rig.run(fail_after=3)
    waiting = pq.read_table([path for path in rig.litter() if path.suffix == ".parquet"])
    assert (len(waiting) > 150, "v150" in waiting["v"].to_pylist()) == (True, False)
    assert not any(b"v1" in path.read_bytes() for path in rig.litter() if path.suffix != ".parquet")
    if mishap == "spec":
        rig.load(**load, rename={"at": "stamp"})
    elif mishap == "key":
        monkeypatch.setenv("LOADBOOK_MASK_KEY", "the second long random text")
    elif mishap == "zone":
        rig.spec["connections"]["s"]["timezone"] = "Europe/Oslo"
        rig.load(**load)
    elif mishap == "release":
        monkeypatch.setattr("loadbook.engine.load.resuming.version", lambda name: "99.0")
    elif mishap == "environment":
        rig.spec["environments"] = {"other": {}}
        rig.load(**load)
        monkeypatch.setenv("LOADBOOK_ENV", "other")
    elif mishap == "column":
        postgres.execute("ALTER TABLE items ADD more INT")
    elif mishap == "age":
        three_days_on(monkeypatch)
    elif mishap == "plan":
        plan = min(rig.files("kept/*"), key=lambda path: len(path.name))
        plan.write_text(plan.read_text().replace("< 100", "< 101"))
    rig.run(date=NEXT_DAY if mishap == "date" else DAY, afresh=mishap == "afresh")
    assert rig.read == ALL
    assert why in rig.notes
    assert len(rig.rows("id")) == ROWS
    if mishap == "plan":
        rig.project.maintain()
    assert rig.litter() == []


def three_days_on(monkeypatch):
    class Later:
        time = staticmethod(lambda: time.time() + kept.KEPT_FOR.total_seconds() + 1)

    monkeypatch.setattr(kept, "time", Later)


def test_files_that_are_gone_or_damaged_are_read_again(rig, postgres):
    rig.load(**RELOAD)
    rig.run(fail_after=18)
    gone, short, blank, *_ = rig.files()
    gone.unlink()
    short.write_bytes(short.read_bytes()[:-1])
    blank.write_bytes(bytes(blank.stat().st_size))
    rig.run()
    assert len(rig.read) == 5
    assert "3 with files missing or damaged" in rig.notes
    assert is_exact(rig, postgres)
    assert rig.litter() == []


@pytest.mark.parametrize("loaded", [False, True])
def test_maintain_spares_kept_slices_until_they_expire(rig, monkeypatch, loaded):
    rig.load(**RELOAD)
    if loaded:
        rig.run(date="2025-12-31")
    rig.run(fail_after=3)
    assert rig.project.maintain().succeeded
    rig.run(fail_after=3)
    assert rig.read == [3, 4, 5]
    three_days_on(monkeypatch)
    assert rig.project.maintain().succeeded
    assert rig.litter() == []


def test_reset_drops_them(rig):
    rig.load(**BY_WATERMARK, keys=["id"])
    rig.run(fail_after=3)
    rig.project.reset("big")
    assert rig.litter() == []


def test_a_small_load_keeps_nothing(rig):
    rig.load(**RELOAD | {"partition": {"column": "id", "count": 15}})
    rig.run(fail_after=3)
    assert rig.litter() == []


@pytest.mark.parametrize(
    "load",
    [
        {"table": "items", "pattern": "full_reload", "mask": {"v": "hash"}},
        {**RELOAD, "mask": {"id": "hash", "v": "hash"}},
    ],
    ids=["small", "cut by a masked column"],
)
def test_a_load_that_keeps_nothing_leaves_no_value_that_it_now_masks(rig, monkeypatch, load):
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "the first long random text")
    rig.load(**RELOAD)
    rig.run(fail_after=3)
    assert rig.litter()
    rig.load(**load)
    rig.run(date=NEXT_DAY)
    assert rig.litter() == []


def fill_the_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("step", ["reading", "comparing"])
def test_a_full_disk_is_not_left_full(rig, monkeypatch, step):
    if step == "reading":
        rig.load(**RELOAD)
    else:
        rig.load(**CUT, pattern="snapshot_merge", keys=["id"])
        rig.run(date="2025-12-31")
        monkeypatch.setattr("loadbook.engine.load.writing.Writer.change", fill_the_disk)
    with reading(fill_the_disk, 3 if step == "reading" else None):
        (job,) = rig.project.run(date=DAY).jobs
    assert "space" in job.error
    assert rig.litter() == []


def test_a_full_disk_after_a_kill_keeps_only_what_the_killed_may_commit(rig):
    rig.load(**RELOAD)
    rig.kill_after(2)
    before = rig.files()
    with reading(fill_the_disk, 5):
        assert not rig.project.run(date=DAY).succeeded
    assert rig.files() == before
    rig.run()
    assert len(rig.rows("id")) == ROWS


def test_a_load_that_ended_just_after_its_commit_leaves_none(rig, postgres, monkeypatch):
    rig.load(**CUT, pattern="snapshot_merge", keys=["id"])
    rig.run(date="2025-12-31")
    postgres.execute("UPDATE items SET v = 'new' WHERE id = 50")
    with monkeypatch.context() as patch:
        patch.setattr("loadbook.engine.load.resuming.Keeping.end", lambda *_, **__: fail())
        assert not rig.project.run(date=DAY).succeeded
    assert rig.litter()
    rig.run()
    assert rig.read == []
    assert rig.litter() == []
