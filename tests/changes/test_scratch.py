"""A pass holds rows before they are masked, so it must not outlive its process."""

import random
import resource
import subprocess
import sys
from contextlib import closing

import pytest

from loadbook.errors import LoadbookError
from loadbook.model.nameless import NamelessFile
from loadbook.sources.changes.mysql.spool import INSERT, Spool
from tests.changes.sharing import Followed

KILLED_AFTER_THE_PASS = """\
import os, signal
from loadbook.cli.app import execute
from loadbook.engine.load.changes.applying import Applying

Applying._compare = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
execute(["run", "--again"])
"""


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_kill_leaves_no_masked_or_dropped_value_on_disk(request, kind, tmp_path, monkeypatch):
    monkeypatch.setenv("LOADBOOK_MASK_KEY", "k" * 32)
    database = request.getfixturevalue(kind)
    crm = Followed(tmp_path, database, "a")
    database.execute("ALTER TABLE a ADD mail text, ADD card text, ADD note text, ADD city text")
    crm.loads["a"] |= {"mask": {"mail": "hash", "card": "null"}, "drop": ["note"]}
    crm.save()
    crm.run()
    database.execute("INSERT INTO a VALUES (9, 0, 'hidden-m', 'hidden-c', 'hidden-n', 'shown')")
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_THE_PASS], cwd=crm.cli.path)
    assert killed.returncode == -9
    left = b"".join(file.read_bytes() for file in crm.cli.path.rglob("*") if file.is_file())
    assert (b"shown" in left, b"hidden-" in left) == (True, False)
    crm.run()
    assert crm.is_copied("a")
    if kind == "postgres":
        crm.drop_slots()


def test_a_pass_that_finds_no_room_blames_the_disk_and_not_the_source(logged):
    logged.execute("CREATE TABLE t (id int PRIMARY KEY, v text)")
    copy = logged.follow("t")
    logged.execute("INSERT INTO t VALUES (1, repeat('x', 1000))")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, usual[1]))
    try:
        with pytest.raises(LoadbookError, match=r"^Cannot keep rows in .*Free some space"):
            logged.read(copy)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert copy.catch_up() == 1


@pytest.mark.parametrize("seed", range(5))
def test_binlog_spools_in_one_file_keep_their_own_records_through_rollbacks(tmp_path, seed):
    chance = random.Random(seed)
    with closing(NamelessFile(tmp_path)) as file:
        tables = [(Spool(file), []) for _ in range(3)]
        for at in range(600):
            spool, kept = chance.choice(tables)
            record = (INSERT, at, 0, 0, chance.randbytes(chance.randrange(30)))
            kept.append((spool.size, record))
            spool.add(*record)
            if chance.random() < 0.3:
                spool.flush()
            first = chance.randrange(max(len(kept) - 8, 0), len(kept))
            assert list(spool.records(kept[first][0])) == [one for _, one in kept[first:]]
            if chance.random() < 0.1:
                spool.cut(kept[first][0])
                del kept[first:]
            assert list(spool.records()) == [one for _, one in kept]
