import json
import re
import shutil
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory

from loadbook.control import database, schema, upgrade
from loadbook.control.store import open_control
from loadbook.errors import LoadbookError
from tests.control.world import World, site_of, specs_of

ROOT = Path(__file__).parents[2]
OPEN = """
import json, sys
from pathlib import Path
from tests.control.world import *
print(flush=True)
sys.stdin.readline()
folder = Path(sys.argv[1])
site = site_of(json.loads(sys.argv[2]))
with open_control(site, folder, open_secrets(SecretStore(), folder)) as c:
    version = c.catalog.publish(specs_of("a"), folder).version
print(version, [name for name in ("alembic", "pyarrow", "duckdb") if name in sys.modules])
"""


def structure(world):
    if not world.server:
        rows = world.sql("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL")
        return {name: {line.strip(", \t") for line in sql.splitlines()} for name, sql in rows}
    rows = world.sql("""
        SELECT table_name::text, concat_ws(' ', column_name, ordinal_position, data_type,
               character_maximum_length, is_nullable, column_default, is_identity)
        FROM information_schema.columns WHERE table_schema = 'loadbook'
        UNION SELECT conrelid::regclass::text, conname || pg_get_constraintdef(oid)
        FROM pg_constraint WHERE connamespace = 'loadbook'::regnamespace
        UNION SELECT tablename::text, indexdef FROM pg_indexes WHERE schemaname = 'loadbook'
    """)
    return {name: {line for table, line in rows if table == name} for name, _ in rows}


def test_a_migrated_database_equals_the_declared_one(world):
    with world.control.database.write() as db:
        declared = structure(world)
        for view in upgrade.VIEWS:
            db.exec_driver_sql(f"DROP VIEW {'loadbook.' if world.server else ''}{view}")
        schema.metadata.drop_all(db)
        upgrade.revision_table.drop(db)
    with world.control.database.write() as db:
        if world.server:
            db.exec_driver_sql("SET LOCAL search_path = loadbook")
        upgrade.migrate(db)
        upgrade.create_derived(db)
    assert structure(world) == declared
    assert set(schema.metadata.tables) < set(declared)
    assert world.sql("SELECT * FROM schema_revision") == [(schema.REVISION,)]
    assert ScriptDirectory(str(upgrade.MIGRATIONS)).get_heads() == [schema.REVISION]


def test_an_older_database_is_upgraded_and_keeps_its_rows(world, tmp_path, monkeypatch):
    world.publish("a")
    world.run()
    later = shutil.copytree(upgrade.MIGRATIONS, tmp_path / "migrations")
    (later / "versions" / "9000_later.py").write_text(
        "import sqlalchemy as sa\nfrom alembic import op\n"
        f"revision, down_revision = '9000', '{schema.REVISION}'\n"
        "def upgrade():\n"
        "    with op.batch_alter_table('catalog_jobs', recreate='auto') as table:\n"
        "        table.add_column(sa.Column('later', sa.Integer))\n"
        "        table.alter_column('source_table', nullable=True)\n"
    )
    monkeypatch.setattr(upgrade, "MIGRATIONS", later)
    monkeypatch.setattr(schema, "REVISION", "9000")
    assert world.open().catalog.current().specs == specs_of("a")
    assert world.sql("SELECT job, later FROM catalog_jobs") == [("a", None)]
    assert world.sql("SELECT job, status FROM job_status") == [("a", "succeeded")]
    with pytest.raises(Exception, match="constraint"):
        world.sql("UPDATE catalog_jobs SET source = 'nowhere'")


def test_a_write_that_fails_leaves_nothing_whatever_used_the_connection_before(world):
    world.publish("a")
    world.run()
    store = world.control.database
    with store.glance() as db:
        assert db.scalar(schema.runs.select().with_only_columns(schema.runs.c.run)) == 1

    def fail_half_way():
        with store.write() as db:
            db.execute(schema.runs.update().values(status="stopped"))
            db.execute(schema.runs.update().values(status="nonsense"))

    with pytest.raises(LoadbookError, match="constraint"):
        fail_half_way()
    assert world.sql("SELECT status FROM runs") == [("succeeded",)]


def test_a_newer_database_is_refused(world):
    world.open()
    world.sql("UPDATE schema_revision SET version_num = '9999'")
    with pytest.raises(LoadbookError, match=r"newer loadbook.*Upgrade loadbook"):
        world.open()


def test_processes_may_create_it_at_once_and_import_nothing_heavy(world):
    command = [sys.executable, "-c", OPEN, str(world.folder), json.dumps(world.address)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    children = [world.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
    for child in children:
        child.stdout.readline()
    for child in children:
        child.stdin.close()
    assert [child.stdout.read() for child in children] == ["1 []\n"] * 3


def test_many_connections_may_create_a_sqlite_file_at_once(tmp_path):
    for number in range(5):
        with World(tmp_path / str(number), None) as world:
            for opening in [world.background(world.open) for _ in range(6)]:
                opening.result()
            assert world.sql("PRAGMA journal_mode") == [("wal",)]


def test_a_bad_place_for_it_is_explained(local):
    (local.folder / "text").write_text("not a database, but long enough to be read as one" * 9)
    with closing(sqlite3.connect(local.folder / "shop.db")) as db:
        db.execute("CREATE TABLE invoice (id)")
    for control, message in (
        ({"type": "sqlite", "path": "text"}, "not a database.*Check `control:`"),
        ({"type": "sqlite", "path": "text/control.db"}, "Cannot make"),
        ({"type": "sqlite", "path": "."}, "unable to open"),
        ({"type": "sqlite", "path": "shop.db"}, "a file of its own"),
        ({"type": "duckdb", "path": "x"}, "Use sqlite or postgres"),
    ):
        with pytest.raises(LoadbookError, match=message):
            open_control(site_of(control), local.folder, local.secrets)
    with closing(sqlite3.connect(local.folder / "shop.db")) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_a_locked_file_is_explained(local, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.05)
    local.publish("a")
    with closing(sqlite3.connect(local.folder / "control.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        with pytest.raises(database.ControlUnavailable, match="holds a transaction open"):
            local.publish("b")


def test_a_refused_login_is_explained_without_the_password(postgres, local, monkeypatch):
    monkeypatch.setenv("WRONG", "hunter2-hunter2")
    control = {**postgres.connection, "password": {"secret": "WRONG"}, "user": {"secret": "WRONG"}}
    with pytest.raises(LoadbookError, match="Check the server") as caught:
        open_control(site_of(control), local.folder, local.secrets)
    assert "hunter2" not in str(caught.value)


def test_the_documented_grants_let_a_runner_write_state_but_not_specs(postgres, tmp_path):
    role = f"runner_{uuid.uuid4().hex[:8]}"
    manual = (ROOT / "docs" / "control.md").read_text()
    [grants] = re.findall(r"```sql\n(GRANT .*?)```", manual, re.S)
    with World(tmp_path, postgres) as owner, World(tmp_path, postgres) as runner:
        jobs = {"a": {}, "b": {}, "c": {"depends_on": ["b"]}}
        owner.publish(jobs)
        owner.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{postgres.password}'")
        owner.sql(grants.replace("loadbook_runner", role))
        runner.address = {**postgres.connection, "user": role}
        runner.loads = {"a": lambda _, run, __: run.note("warning", "Hm."), "b": ValueError()}
        assert not runner.publish(jobs).is_new
        assert [job.status for job in runner.run(workers=1).jobs] == [
            "succeeded",
            "failed",
            "blocked",
        ]
        assert runner.reset("a").status == "succeeded"
        with pytest.raises(LoadbookError, match=r"lacks a grant.*as the owner"):
            runner.publish("a")
        forbidden = [f"DELETE FROM {table.name}" for table in schema.CATALOG_TABLES]
        forbidden += ["UPDATE catalog_jobs SET enabled = false", "DELETE FROM attempts"]
        for statement in forbidden:
            with pytest.raises(Exception, match="permission denied"):
                owner.sql(f"SET ROLE {role}; {statement}")
