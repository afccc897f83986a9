"""Tables that are altered, partitioned or unfit: followed rightly, or a Gap, or refused."""

import re
import uuid
from contextlib import closing
from dataclasses import replace

import pytest

from loadbook.errors import LoadbookError
from loadbook.model.changes import Gap
from tests.changes.logged import Logged

PLAIN = """
CREATE TYPE mood AS ENUM ('calm', 'cross'); CREATE TYPE pair AS (a int);
CREATE TABLE t (id int PRIMARY KEY, a int, b int, s varchar(9), m mood[], p pair);
INSERT INTO t VALUES (1, 1, 2, 's', '{calm}', '(1)'), (2, 3, 4, NULL, NULL, NULL)"""
PARTITIONED = """
CREATE TABLE t (id int PRIMARY KEY, a int, s text) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
CREATE TABLE high (s text, gone int, a int, id int NOT NULL); ALTER TABLE high DROP gone;
ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
CREATE TABLE spare (LIKE t);
INSERT INTO t VALUES (1, 1, 'one'), (2, 2, 'two'), (11, 11, 'eleven')"""
WRITE = "UPDATE t SET id = id + 1 WHERE id = 2"
SWAP = "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b"
SPARE = "ALTER TABLE t ATTACH PARTITION spare FOR VALUES FROM (20) TO (30)"


def after(pg, setup, statements):
    pg.execute(setup)
    copy = pg.follow("t")
    for statement in statements.replace("PUB ", f"PUBLICATION {pg.name} ").split("; "):
        pg.execute(statement.replace(";;", ";"))
    return copy


@pytest.mark.parametrize(
    ("setup", "statements"),
    [
        (PLAIN, f"VACUUM FULL t; {WRITE}; ANALYZE t; DELETE FROM t WHERE id = 1"),
        (PLAIN, f"{WRITE}; ALTER TABLE t DROP a; UPDATE t SET b = 0"),
        (PLAIN, "ALTER TABLE t ALTER s TYPE varchar(20); UPDATE t SET s = repeat('x', 20)"),
        (PLAIN, f"ALTER TABLE t ALTER a SET DEFAULT 1, ALTER b SET NOT NULL; {WRITE}"),
        (PLAIN, "ALTER TYPE mood ADD VALUE 'new' BEFORE 'calm'; UPDATE t SET m = '{new}'"),
        (
            PLAIN,
            f"ALTER TABLE t RENAME TO x; {WRITE.replace(' t ', ' x ')}; ALTER TABLE x RENAME TO t",
        ),
        (
            PARTITIONED,
            "UPDATE t SET id = 13 - id WHERE id = 1; UPDATE t SET a = 0; DELETE FROM low",
        ),
        (PARTITIONED, "CREATE TABLE more PARTITION OF t DEFAULT; UPDATE t SET id = id + 50"),
        (PARTITIONED, f"{SPARE}; {WRITE}"),
        (PARTITIONED, "ALTER TABLE t ADD w int; UPDATE t SET w = id"),
    ],
    ids=lambda text: text[:60].strip(),
)
def test_what_leaves_rows_alone_follows_the_log(pg, setup, statements):
    copy = after(pg, setup, statements)
    assert copy.catch_up() > 0
    copy.assert_equal()


@pytest.mark.parametrize(
    ("setup", "statements", "why"),
    [
        (PLAIN, "ALTER TABLE t ALTER a TYPE int USING a * 2", "rewritten"),
        (PLAIN, "ALTER TABLE t ALTER a TYPE bigint", "rewritten"),
        (PLAIN, "ALTER TABLE t ADD w serial", "added with a value"),
        (PLAIN, "ALTER TABLE t ADD w int DEFAULT 1; VACUUM FULL t", "added with a value"),
        (
            PLAIN,
            "ALTER TABLE t ADD w int; UPDATE t SET w = 1; ALTER TABLE t DROP w, ADD w int",
            "dropped",
        ),
        (
            PLAIN,
            "ALTER TABLE t ADD w int; UPDATE t SET w = 1; ALTER TABLE t RENAME w TO z",
            "names",
        ),
        (PLAIN, f"{SWAP}; {WRITE}; {SWAP}", "names"),
        (PLAIN, "ALTER TYPE mood RENAME VALUE 'calm' TO 'still'", "labels"),
        (PLAIN, "ALTER TYPE pair ADD ATTRIBUTE b int", "fields"),
        (PLAIN, f"ALTER PUB DROP TABLE t; {WRITE}", "taken out"),
        (PLAIN, f"ALTER PUB DROP TABLE t; {WRITE}; ALTER PUB ADD TABLE t", "taken out"),
        (
            PLAIN,
            f"ALTER PUB SET (publish = 'insert'); {WRITE}; "
            "ALTER PUB SET (publish = 'insert, update, delete, truncate')",
            "altered",
        ),
        (
            PLAIN,
            "ALTER TABLE t ALTER a SET NOT NULL; CREATE UNIQUE INDEX i ON t (a); "
            f"ALTER TABLE t REPLICA IDENTITY USING INDEX i; {WRITE}; "
            "ALTER TABLE t REPLICA IDENTITY DEFAULT",
            "replica identity",
        ),
        (
            "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE); INSERT INTO t VALUES (1), (2);"
            "ALTER TABLE t REPLICA IDENTITY FULL",
            "UPDATE t SET id = id + 1",
            "shared it",
        ),
        (PARTITIONED, "TRUNCATE low", "truncated"),
        (PARTITIONED, "TRUNCATE t", "truncated"),
        (PARTITIONED, "ALTER TABLE t DETACH PARTITION low", "detached"),
        (PARTITIONED, f"INSERT INTO spare VALUES (21); {SPARE}", "attached"),
        (
            PARTITIONED,
            "CREATE TABLE x (LIKE t);;INSERT INTO x VALUES (21);;" + SPARE.replace("spare", "x"),
            "attached",
        ),
        (
            PARTITIONED,
            "ALTER TABLE t DETACH PARTITION low; DELETE FROM low; "
            "ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)",
            "attached",
        ),
        (
            PARTITIONED,
            f"ALTER TABLE low SET UNLOGGED; {WRITE}; ALTER TABLE low SET LOGGED",
            "rewrit",
        ),
        (PARTITIONED, "ALTER TABLE t ADD w int DEFAULT 1", "added with a value"),
    ],
    ids=lambda text: text[:60].strip(),
)
def test_what_changes_rows_behind_the_log_is_a_gap(pg, setup, statements, why):
    copy = after(pg, setup, statements)
    with pytest.raises(Gap, match=why):
        copy.catch_up()
    copy.snapshot()
    pg.execute("DELETE FROM t WHERE id < 3")
    copy.catch_up()
    copy.assert_equal()


def test_a_partition_and_its_parent_can_both_be_followed(pg):
    pg.execute(PARTITIONED)
    whole, part = pg.follow("t"), pg.follow("low")
    pg.execute("UPDATE t SET id = 15 WHERE id = 1")
    stretch = pg.read(whole, part)
    assert (whole.catch_up(stretch), part.catch_up(stretch)) == (2, 1)
    whole.assert_equal()
    part.assert_equal()


@pytest.mark.parametrize("what", ["ALL TABLES", "TABLE t WITH (publish_via_partition_root)"])
def test_a_publication_that_someone_made_beforehand_serves(pg, what):
    pg.execute(f"{PARTITIONED}; CREATE PUBLICATION {pg.name} FOR {what}")
    copy = pg.follow("t")
    pg.execute("UPDATE t SET id = id + 8; INSERT INTO spare VALUES (1)")
    copy.catch_up()
    copy.assert_equal()


def test_odd_names_are_quoted(pg):
    name = '"it\'s {a}"."T ""%s"""'
    pg.execute(f"""CREATE SCHEMA "it's {{a}}"; CREATE TABLE {name} ("Ké y" int PRIMARY KEY)""")
    copy = pg.follow(name, ["Ké y"])
    pg.execute(f"INSERT INTO {name} VALUES (1)")
    assert copy.catch_up() == 1
    assert "out of the publication" in pg.log.release([name, "never_there"])[0]


def version(pg):
    return int(pg.query("SHOW server_version_num")[0][0])


def blocking(pg, **fields):
    return " ".join(one.message for one in pg.inspect("t", **fields) if one.blocks)


def run_fixes(pg, message):
    fixes = re.findall(r"(?:ALTER|CREATE PUBLICATION) [^;]+;", message)
    assert fixes
    pg.execute(" ".join(fixes))


@pytest.mark.parametrize(
    ("setup", "fix"),
    [
        ("CREATE TABLE t (id int, v int)", "IDENTITY FULL"),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v int)", "IDENTITY FULL"),
        ("CREATE TABLE t (id int NOT NULL UNIQUE, v int)", "USING INDEX t_id_key"),
        ("CREATE TABLE t (id int, v int PRIMARY KEY)", "Write keys: [v]"),
        (
            "CREATE TABLE t (id int PRIMARY KEY, v int); ALTER TABLE t REPLICA IDENTITY NOTHING",
            "IDENTITY DEFAULT",
        ),
        ("CREATE UNLOGGED TABLE t (id int PRIMARY KEY, v int)", "SET LOGGED"),
    ],
)
def test_a_refused_table_is_left_as_it_was_and_the_printed_sql_mends_it(pg, setup, fix):
    pg.execute(f"{setup}; INSERT INTO t VALUES (1, 1), (2, 2)")
    message = blocking(pg)
    assert fix in message
    with pytest.raises(LoadbookError) as raised:
        pg.follow("t")
    assert str(raised.value) == message
    pg.execute("UPDATE t SET v = v + 10")
    assert pg.query("SELECT pubname FROM pg_publication") == []
    run_fixes(pg, message)
    copy = pg.follow("t")
    pg.execute("DELETE FROM t WHERE id = 1")
    copy.catch_up()
    assert copy.values("v") == {2: 12}


@pytest.mark.parametrize(
    ("setup", "why"),
    [
        ("CREATE VIEW t AS SELECT 1 AS id", "is a view"),
        ("CREATE MATERIALIZED VIEW t AS SELECT 1 AS id", "materialized view"),
        ("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE c () INHERITS (t)", "inherit"),
        ("CREATE TABLE t (id int) PARTITION BY LIST (id)", "each new partition"),
    ],
)
def test_what_has_no_log_is_refused_with_another_pattern(pg, setup, why):
    pg.execute(setup)
    assert why in blocking(pg)
    with pytest.raises(LoadbookError, match="snapshot_merge"):
        pg.follow("t")


def test_generated_columns_are_computed_as_the_server_did(pg):
    pg.execute(
        "CREATE TABLE t (id int PRIMARY KEY, given text, value numeric(6,2), n int,"
        " third numeric(6,1) GENERATED ALWAYS AS (value / 3 + id) STORED,"
        " words text[] GENERATED ALWAYS AS (string_to_array(upper(given), ' ')) STORED,"
        " fixed boolean GENERATED ALWAYS AS (true) STORED);"
        "ALTER TABLE t ALTER given SET STORAGE EXTERNAL"
    )
    copy = pg.follow("t", drop=("value",))
    pg.execute(
        "INSERT INTO t VALUES (1, 'it''s é', 10), (2, repeat('x', 9000), NULL), (3, NULL, 1);"
        "UPDATE t SET id = -id, value = 5 WHERE id = 2; DELETE FROM t WHERE id = 1"
    )
    assert copy.catch_up() == 5
    assert copy.values("words") == {-2: ["X" * 9000], 3: None}
    copy.assert_equal()
    pg.execute("UPDATE t SET n = 1; ALTER TABLE t ALTER third DROP EXPRESSION")
    with pytest.raises(Gap, match="'third'"):
        copy.catch_up()


def test_a_generated_column_that_lacks_an_input_is_a_gap_and_cannot_be_a_key(pg):
    if version(pg) >= 180000:
        pytest.skip("the log has had stored generated columns since PostgreSQL 18")
    pg.execute(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text,"
        " g int GENERATED ALWAYS AS (length(a || b)) STORED);"
        "ALTER TABLE t ALTER a SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, repeat('x', 9000))"
    )
    copy = pg.follow("t")
    pg.execute("UPDATE t SET b = 'y'")
    with pytest.raises(Gap, match="REPLICA IDENTITY FULL"):
        copy.catch_up()
    pg.execute("ALTER TABLE t REPLICA IDENTITY FULL")
    copy.snapshot()
    pg.execute("UPDATE t SET b = 'yz'")
    copy.catch_up()
    assert copy.values("g") == {1: 9002}
    assert "Choose other keys" in blocking(pg, keys=["g"])


def test_a_virtual_column_is_computed_and_never_put_in_a_full_identity(pg):
    if version(pg) < 180000:
        pytest.skip("there have been virtual columns since PostgreSQL 18")
    pg.execute("CREATE TABLE t (id int, g int GENERATED ALWAYS AS (id * 2) VIRTUAL)")
    assert "IDENTITY FULL" not in blocking(pg)
    pg.execute("ALTER TABLE t ADD PRIMARY KEY (id)")
    copy = pg.follow("t")
    pg.execute("INSERT INTO t VALUES (4)")
    copy.catch_up()
    assert copy.values("g") == {4: 8}
    pg.execute("ALTER TABLE t ADD h int GENERATED ALWAYS AS (id * 3) VIRTUAL")
    with pytest.raises(Gap, match="'h'"):
        copy.catch_up()


@pytest.mark.parametrize("narrowing", ["WHERE (id > 1)", "(id, a)"])
def test_a_row_filter_or_column_list_is_a_gap_and_then_refused(pg, narrowing):
    if version(pg) < 150000:
        pytest.skip("publications have had filters since PostgreSQL 15")
    copy = after(pg, PLAIN, f"ALTER PUB SET TABLE t {narrowing}")
    with pytest.raises(Gap):
        copy.catch_up()
    with pytest.raises(LoadbookError, match="row filter or a column list") as raised:
        copy.snapshot()
    run_fixes(pg, str(raised.value))
    assert not blocking(pg)


def test_a_user_with_few_rights_is_told_each_step_and_then_follows(pg, tmp_path):
    role = f"reader_{uuid.uuid4().hex[:8]}"
    pg.execute(
        f"{PLAIN}; CREATE ROLE {role} LOGIN PASSWORD '{pg.database.password}';"
        f"GRANT SELECT ON t TO {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY"
    )
    with closing(Logged(replace(pg.database, user=role), tmp_path)) as reader:
        message = blocking(reader)
        for fix in (f"ALTER ROLE {role} REPLICATION", "CREATE PUBLICATION", "BYPASSRLS"):
            assert fix in message
        run_fixes(pg, message)
        with pytest.raises(LoadbookError, match="lacks the rights to publish"):
            reader.follow("t")
        run_fixes(pg, blocking(reader))
        copy = reader.follow("t")
        pg.execute(WRITE)
        assert copy.catch_up() == 1
        reader.log.acknowledge(copy.position)
        dropped, left = reader.log.release()
        assert "Dropped the slot" in dropped
        assert left.endswith(f"DROP PUBLICATION {pg.name};")
