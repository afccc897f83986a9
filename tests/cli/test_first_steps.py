"""From an empty folder to an incremental load, and the slips on the way."""

import os
import pty
import shlex
import subprocess
import sys

import duckdb
import pytest

from loadbook import Project
from loadbook.engine.planning import first_source
from loadbook.errors import LoadbookError
from loadbook.secrets.variables import Variables
from tests.cli.driver import PROTECTED, TABLES, Folder

ODD = "p@ss/w#rd?'$\\1 ${x}"
ORDERS = """
CREATE TABLE orders (id int PRIMARY KEY, total int, updated_at timestamp);
INSERT INTO orders VALUES (1, 1, '2024-01-01'), (2, 2, '2024-01-02'), (3, 3, '2024-01-03');
"""


def url(db, password=None):
    who = f"{db.user}:{password}" if password else db.user
    return f"{db.type}://{who}@{db.host}:{db.port}/{db.database}"


def secret_of(db):
    return f"{first_source._name(db.database).upper()}_PASSWORD"


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_three_commands_load_a_database_incrementally(empty, server, request):
    db = request.getfixturevalue(server)
    db.execute(ORDERS)
    started = empty(f"init --source {url(db, db.password)}")
    discover, run = (line.split("loadbook ")[1] for line in started.out.splitlines()[-2:])
    empty(discover)
    empty(run)
    db.execute("UPDATE orders SET total = 9, updated_at = '2024-02-01' WHERE id = 3")
    (line,) = empty(run).text.splitlines()
    assert line.endswith("To load what changed since: loadbook run --again")
    assert "1 row read, 1 written" in empty("run --again").out
    assert sorted(empty.table("orders")["total"].to_pylist()) == [1, 2, 9]
    files = [file for file in empty.path.rglob("*") if file.is_file()]
    assert [one.name for one in files if db.password.encode() in one.read_bytes()] == [".env"]
    assert (empty.path / ".env").stat().st_mode & 0o077 == 0
    assert ".env" in empty.read(".gitignore").split()


def test_a_wrong_or_missing_password_writes_nothing(empty, postgres, monkeypatch):
    said = empty(f"init --source {shlex.quote(url(postgres, ODD))}", 2)
    assert "password authentication failed" in said.err
    assert "w#rd" not in said.text
    assert (
        f"set the variable {secret_of(postgres)}" in empty(f"init --source {url(postgres)}", 2).err
    )
    assert list(empty.path.iterdir()) == []
    monkeypatch.setenv(secret_of(postgres), postgres.password)
    assert "another" in empty(f"init --source {url(postgres, 'other')}", 2).err
    empty(f"init --source {url(postgres)}")
    assert f"{{secret: {secret_of(postgres)}}}" in empty.read("loadbook.yaml")
    assert not (empty.path / ".env").exists()


def test_a_terminal_is_asked_for_the_password(empty, postgres):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "loadbook", "init", "--source", url(postgres)]
    with subprocess.Popen(
        command, cwd=empty.path, stdin=theirs, stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        assert process.stderr.read(8) == b"Password"
        os.write(ours, f"{postgres.password}\n".encode())
        process.communicate()
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0
    assert Variables(empty.path)(secret_of(postgres)) == postgres.password


@pytest.mark.parametrize(
    ("given", "fields", "secrets"),
    [
        (
            f"postgresql+psycopg://me:{ODD}@db:6543/My%20CRM?sslmode=require",
            {"host": "db", "port": 6543, "database": "My CRM", "options": {"sslmode": "require"}},
            {"MY_CRM_PASSWORD": ODD},
        ),
        (
            "jdbc:postgresql://[::1]/crm?user=me&password=a%40b&sslpassword=k",
            {
                "host": "::1",
                "user": "me",
                "options": {"sslpassword": {"secret": "CRM_SSLPASSWORD"}},
            },
            {"CRM_PASSWORD": "a@b", "CRM_SSLPASSWORD": "k"},
        ),
        ("mssql://me@corp:pw@db/lake", {"user": "me@corp"}, {"SOURCE_LAKE_PASSWORD": "pw"}),
        ("oracle://me@db/?service_name=erp", {"type": "oracle", "database": "erp"}, {}),
        ("db2://me:pw@db:5/x?a=1", {"url": "db2://me@db:5/x?a=1"}, {"X_PASSWORD": "pw"}),
    ],
)
def test_urls_as_people_paste_them(tmp_path, monkeypatch, given, fields, secrets):
    monkeypatch.setattr(first_source, "_try", lambda *_: None)
    (tmp_path / ".env").write_text("KEPT=1")
    project = Project.init(tmp_path, source=given)
    assert list(project.validate().problems) == []
    assert {name: Variables(tmp_path)(name) for name in ["KEPT", *secrets]} == {
        "KEPT": "1",
        **secrets,
    }
    assert fields.items() <= first_source.first_source(given, tmp_path, None).fields.items()


@pytest.mark.parametrize(
    "given",
    [
        "host=db password=hunter22",
        "me:hunter22@db/crm",
        "postgresql://me:hunter22@db",
        "postgresql://me:hunter22/crm",
        "postgresql://me:hunter22@db:port/crm",
        "jdbc:sqlserver://db;databaseName=crm;password=hunter22",
        "https://me:hunter22@api.invalid/v1",
        "hunter22" * 999,
        "",
    ],
    ids=lambda given: given[:40],
)
def test_a_bad_source_is_refused_and_never_repeated(tmp_path, given):
    with pytest.raises(LoadbookError, match="Nothing was written") as refused:
        Project.init(tmp_path, source=given)
    assert "hunter22" not in str(refused.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("source", ["shop.db", "sqlite:///shop.db", "duck/shop.db", "drop/shop"])
def test_a_file_or_a_folder_is_known_by_what_it_holds(empty, source):
    empty.sql(TABLES, "shop.db")
    empty.write("drop/shop/orders.csv", "id\n1\n2\n3\n")
    (empty.path / "duck").mkdir()
    with duckdb.connect(empty.path / "duck/shop.db") as duck:
        duck.execute(ORDERS)
    assert "give their folder" in empty("init new --source drop/shop/orders.csv", 2).err
    assert empty(f"init new --source {source} --json").json["source"] == "shop"
    project = Folder(empty.path / "new")
    project("discover shop --write")
    project("run -s orders")
    assert project.table("orders").num_rows == 3


def test_a_table_of_jobs_is_not_proposed(shop):
    shop.sql("CREATE TABLE Etl (name, source, [table]); CREATE TABLE fresh (id INTEGER)")
    shop.edit("loadbook.yaml", "stages", "job_tables: [{connection: shop, table: etl}]\nstages")
    found = shop("discover shop --json").json
    assert [load["table"] for load in found["loads"]] == ["fresh"]
    assert {one["table"]: one["reason"] for one in found["skipped"]}["Etl"] == "a table of jobs"


def test_one_long_name_does_not_widen_every_row(shop):
    names = [*(f"t{number}" for number in range(40)), "long" * 15]
    shop.sql("".join(f"CREATE TABLE {name} (updated_at DATETIME);" for name in names))
    lines = shop("discover shop").out.splitlines()
    assert len([line for line in lines if len(line) > 80 and "full_reload" in line]) == 1
    assert len([line for line in lines if "could be its watermark" in line]) == 1


def test_advice_stays_in_the_environment(shop):
    shop.write("loadbook.yaml", shop.read("loadbook.yaml") + PROTECTED)
    for command in ("why orders", "run"):
        assert "`loadbook apply --env prod`" in shop(f"{command} --env prod", 2).err
    assert "`loadbook apply`" in shop("why orders", 2).err


def test_a_change_is_shown_down_to_the_part_that_changed(shop):
    shop("apply")
    rules = "expect: {min_rows: 1}, mask: {name: null}, partition: id"
    shop.edit("jobs/shop.yaml", "tags: [crm]", f"tags: [crm], {rules}")
    for said in (shop("plan").out, shop("run -s people").out):
        assert "expect.min_rows: null -> 1" in said
        assert 'partition: null -> {"column": "id"}' in said
        assert 'mask: {} -> {"name": ' in said
        assert "max_shrink" not in said


def test_a_whole_read_ends_what_verify_found(shop):
    shop("run")
    shop.sql("UPDATE orders SET total = 7 WHERE id = 1")
    shop("verify -s orders", 1)
    shop("run -s orders --again")
    assert "Unlike the source" in shop("status").out
    shop("reset orders")
    shop("run -s orders --again")
    assert "Unlike the source" not in shop("status").out
    assert "1 changed; read whole since" in shop("why orders").out


def test_one_slip_in_many_rows_is_told_once(shop):
    rows = "".join(f"j{number},shpo,people,lake\n" for number in range(200))
    shop.write("jobs/many.csv", f"name,source,table,target\n{rows}")
    lines = shop("validate", 2).out.splitlines()
    assert len(lines) == 5
    assert "jobs/many.csv:2: error: j0: The source 'shpo'" in lines[0]
    assert lines[3].startswith("  The same for 197 more: j3, j4")
    assert len(shop("validate --json", 2).json["problems"]) == 200


def test_files_that_notepad_has_renamed(shop):
    shop.write("jobs/more.csv.txt", "name,table\n")
    assert "jobs/more.csv.txt:1: warning: This file is not read" in shop("validate").out
    (shop.path / "loadbook.yaml").rename(shop.path / "loadbook.yaml.txt")
    assert "has a loadbook.yaml.txt. Rename it" in shop("run", 2).err


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere file names are always Unicode")
def test_a_locale_that_cannot_spell_a_table(shop):
    shop.edit("jobs/shop.yaml", "  people:", "  größe:")
    said = shop.apart("plan", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert (said.status, "Set PYTHONUTF8=1" in said.err) == (2, True)
