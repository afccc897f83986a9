import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from loadbook.spec.documents import from_document, to_document
from loadbook.spec.reading.rows import EVERY_FIELD

WATERMARK = "pattern: incremental_by_watermark; watermark: at"
MERGE = "pattern: snapshot_merge; keys: id"
CHANGES = "pattern: cdc_merge; keys: id"
CHANGE_TABLE = f"{CHANGES}; changes: {{operation: op, order: n}}"

# The last field is the one at fault.
ONE_LOAD = [
    ("pattern: incremental_by_watermark; watermak: at", "Did you mean 'watermark'?"),
    ("pattern: snapshot_merge; primary_key: id", "Did you mean 'keys'?"),
    ("watermark: at; lookback: 1h; pattern: incremental", "scd2_merge"),
    ("keys: id; pattern: cdc_merge", "only the change logs of postgres"),
    ("pattern: scd2_merge; keys: id; changes: log", "remove `changes`"),
    ("pattern: cdc_merge; keys: id; changes: binlog", "Write `log`"),
    ("pattern: cdc_merge; keys: id; changes: {operation: op}", "`changes.order` is missing"),
    ("pattern: cdc_merge; keys: id; changes: {operation: op, ordr: n}", "Did you mean 'order'?"),
    ("pattern: cdc_merge; keys: id; changes: {operation: op, order: []}", "`order` is empty"),
    ("pattern: cdc_merge; keys: id; changes: {operation: op, order: n, after: a}", "Name both"),
    (f"{CHANGES}; changes: {{codes: {{upsert: X, delete: x}}, operation: o, order: n}}", "both"),
    (f"{MERGE}; changes: {{operation: op, order: n}}", "Use cdc_merge"),
    (f"{CHANGE_TABLE}; dedupe_keys: n", "has no use"),
    (f"{CHANGE_TABLE}; mask: [op]", "Remove it from `mask`"),
    (f"{CHANGE_TABLE}; deletes_every: 1h", "no keys are scanned"),
    ("pattern: incremental_by_watermark", "needs `watermark`"),
    ("pattern: scd2_merge", "needs `keys`"),
    ("pattern: snapshot_merge; keys: {a: b}", "a list such as"),
    ("keys: [null]", "in quotes"),
    *((f"{name}: x", "new pattern, or in a task") for name in ("custom_sql", "skip_if", "steps")),
    ("target_table: t_{{ ds }}", "new pattern, or in a task"),
    ("start_at: {{ ds }}", "new pattern, or in a task"),
    ("retries: many", "whole number"),
    ("retries: -1", "greater than or equal to 0"),
    ("enabled: maybe", "true or false"),
    ("timeout: 90", "90s, 15m"),
    ("timeout: 0s", "no time"),
    ("on_drift: evolv", "Did you mean 'evolve'?"),
    ("expect: {min_row: 1}", "Did you mean 'min_rows'?"),
    ("expect: {max_shrink: 20}", '"20%"'),
    ("expect: 5", "max_rejected"),
    ("partition: {colum: id}", "Did you mean 'column'?"),
    ("cast: {a: strng}", "'string'"),
    ("cast: {a: decimal(10,2)}", "in quotes"),
    ("mask: {a: md5}", "hash, null"),
    ("only: {a: []}", "keep no row"),
    ("name: b", "Remove `name`"),
    (f"{WATERMARK}; lookback: -5", "whole number"),
    (f"{WATERMARK}; keys: id; mask: [at]", "masked"),
    (f"{WATERMARK}; deletes: hard", "add `keys`"),
    (f"{WATERMARK}; deleted_flag: gone", "add `keys`"),
    (f"{WATERMARK}; drop: [at]", "is dropped"),
    (f"{WATERMARK}; columns: [id]", "left out"),
    (f"{WATERMARK}; cast: {{at: date}}", "is cast"),
    ("pattern: append; watermark: at; keys: id; deleted_flag: gone", "incremental_by_watermark"),
    (f"{MERGE}; drop: id", "is dropped"),
    (f"{MERGE}; columns: [a]", "left out"),
    (f"{MERGE}; mask: {{id: null}}", "with hash"),
    (f"{MERGE}; deletes_every: 1d", "reads every row"),
    ("pattern: append; lookback: 1h", "add a `watermark`"),
    ("start_at: 2024-01-01", "reads every row"),
    ("deletes: soft", "snapshot_merge"),
    ("pattern: append; watermark: at; deletes: soft", "snapshot_merge"),
    ("rename: {a: x, b: X}", "both be named"),
    ("columns: [a, b]; rename: {a: b}", "both be named"),
    ("rename: {a: _LB_run}", "loadbook's own"),
    ("source: shpo", "Did you mean 'shop'?"),
    ("sorce: shop", "Did you mean 'source'?"),
    ("target: lake; source: lake", "cannot be a source"),
    ("source: shop; target: shop", "cannot be a target"),
    ("target_table: ../out", "Set `target_table`"),
    ("target_table: /tmp/out", "slash"),
    ("target_table: a\\b", "slash"),
    ("target_table: a..b", "empty part"),
    ("target_table: OTHER", "'other' (jobs/a.yaml:2)"),
    ("target_table: other_rejects", "rejected rows of 'other'"),
    ("target_table: other.b", "inside the folder"),
    ("renamed_from: other", "still a job"),
    ("depends_on: othr", "Did you mean 'other'?"),
    ("depends_on: a", "a -> a"),
    ("stage: 0; depends_on: other", "later stage"),
    ("stage: detail", "List every stage"),
    ("environments: [prod]", "not under `environments`"),
]


@pytest.mark.parametrize(("fields", "words"), ONE_LOAD)
def test_one_fault_is_one_problem_on_its_own_line(files, fields, words):
    lines = [f"  {field}" for field in fields.split("; ")]
    files.loads("other: {table: O, expect: {max_rejected: 1}}", "a:", "  table: A", *lines)
    problem = files.problem()
    assert (problem.file, problem.line, problem.job) == ("jobs/a.yaml", 4 + len(lines), "a")
    assert words in problem.message


@pytest.mark.parametrize(
    ("top", "words"),
    [
        ("  x: {type: postgress}", "Did you mean 'postgres'?"),
        ("  x: {type: mssql}", "'sqlserver'"),
        ("  x: {type: smtp, host: x}", "`sender` is missing"),
        ("  x: {path: x}", "needs a `type`"),
        ("  x: {type: sqlite}", "`path` is missing"),
        ("  x: {type: sqlite, pth: x}", "Did you mean 'path'?"),
        ("  x: {type: delta, path: '${HOME}/lake'}", "not expanded"),
        ("  x: {type: delta, path: 'ftp://x/y'}", "s3://"),
        ("  x: {type: mysql, database: x, timezone: Europe/Londn}", "Europe/London"),
        ("  x: {type: mysql, database: x, user: {env: X}}", "{secret: NAME}"),
        ("control: {type: duckdb, path: x}", "sqlite or postgres"),
        ("secrets: {type: keyvault, url: x}", "Did you mean 'key_vault'?"),
        ("tasks: {t: {python: 'a:b'}}", "no module 'a'"),
        ("alerts: {x: {via: shop}}", "cannot carry alerts"),
        ("mask_key: abc", "{secret: NAME}"),
        ("stages: [raw, raw]", "repeated"),
        ("stages: {raw: 1}", "must be a list"),
        ("batches: {b: {stages: [2]}}", "no stage '2'"),
        ("batches: {b: {schedule: 0 25 * * *}}", "not a cron schedule"),
        ("batches: {b: {schedule: 0 0 30 2 *}}", "not a cron schedule"),
        ("batches: {b: {schedule: 0 0 3 * * *}}", "five fields"),
        ("batches: {b: {select: ['tag:sale']}}", "Did you mean 'tag:sales'?"),
        ("batches: {b: {exclude: nothing*}}", "matches no job"),
        ("job_tables: [{connection: shp, table: t}]", "Did you mean 'shop'?"),
        ("defaults: {retrys: 1}", "Did you mean 'retries'?"),
        ("defaults: {retries: x}", "whole number"),
        ("defaults: {pattern: apend}", "Did you mean 'append'?"),
        ("defaults: {target: lak}", "Did you mean 'lake'?"),
        ("defaults: {name: x}", "cannot have a default"),
        ("environments: {prod: {connections: {shop: {pth: x}}}}", "Did you mean 'path'?"),
        ("environments: {prod: {loads: {frist: {enabled: false}}}}", "Did you mean 'first'?"),
        ("environments: {prod: {loads: {first: {retries: x}}}}", "whole number"),
        ("environments: {prod: {protected: true}}", "shares the target table 'first' and 1 more"),
        (
            "environments: {prod: {protected: true, connections: {lake: {path: lake/first}}}}",
            "shares the target table",
        ),
    ],
)
def test_one_fault_in_the_project_file_is_one_problem(files, top, words):
    target = "" if top.startswith("defaults") else ", target: lake"
    files.loads(
        f"first: {{table: A, tags: sales, source: shop{target}}}",
        f"second: {{table: B, source: shop{target}}}",
    )
    problem = files.top(top).problem()
    assert (problem.file, problem.line) == ("loadbook.yaml", 5)
    assert words in problem.message


def test_every_problem_comes_at_once_and_none_follows_from_another(files):
    files.write("jobs/broken.yaml", "loads:\n  lost: {table: [\n").loads(
        "a:",
        "  table: A",
        "  retries: x",
        "  pattern: snapshot_merge",
        "  depends_on:",
        "    - lost",
        "    - nowhere",
        "    - b",
        "b: {tabel: B, depends_on: a, target_table: c}",
        "c: {table: C, depends_on: d}",
        "d: {table: D, depends_on: c}",
    ).write("jobs/more.csv", "name,table,timeout\nd,D,soon\n")
    found = [(one.file[5:], one.line, one.job) for one in files.check().problems]
    assert found == [
        ("a.yaml", 4, "a"),
        ("a.yaml", 5, "a"),
        ("a.yaml", 8, "a"),
        ("a.yaml", 9, "a"),
        ("a.yaml", 10, "b"),
        ("a.yaml", 11, "c"),
        ("a.yaml", 11, "c"),
        ("broken.yaml", 2, None),
        ("more.csv", 2, "d"),
        ("more.csv", 2, "d"),
    ]


@pytest.mark.parametrize(
    ("one", "two", "table"),
    [
        ("{type: delta, path: x}", "{type: delta, path: ./y/../x/}", "s.t"),
        ("{type: delta, path: x}", "{type: delta, path: x/s}", "t"),
        ("{type: delta, path: 's3://b/x'}", "{type: delta, path: 's3a://b/x/'}", "S.T"),
        ("{type: duckdb, path: x.db}", "{type: duckdb, path: ./x.db}", "s.t"),
        (
            "{type: postgres, database: d}",
            "{type: postgres, database: d, host: 127.0.0.1, port: 5432}",
            "s.T",
        ),
    ],
)
def test_two_connections_to_one_place_share_their_tables(files, one, two, table):
    files.top(f"  one: {one}\n  two: {two}\ndefaults: {{source: shop, table: A}}\n")
    files.loads("s.t: {target: one}", f"b: {{target: two, target_table: {table}}}")
    assert "A table has one load" in files.problem().message
    assert len(files.loads("s.t: {target: one}", "b: {target: two}").specs().jobs) == 2


@pytest.mark.parametrize("source", ["table: t", "table: public.T", "table: t, schema: public"])
def test_a_load_onto_its_own_source_table(files, source):
    files.top("  db: {type: postgres, database: d}\n").loads(
        f"t: {{source: db, target: db, {source}}}"
    )
    assert "its own source table" in files.problem().message


def test_only_a_job_that_runs_needs_its_connection_enabled(files):
    files.top("  old: {type: sqlite, path: x, enabled: false}\ndefaults: {source: old}\n")
    assert files.loads("a: {table: A, enabled: false}", "b: {table: B}").problem().job == "b"


@pytest.mark.usefixtures("plugin")
@pytest.mark.parametrize(
    "top",
    [
        "  x: {type: postgres, database: d, password: hunter2}",
        "  x: {type: postgres, database: d, password: [hunter2]}",
        "  x: {type: postgres, database: d, password: {hunter2}}",
        "  x: {type: postgres, database: d, password:hunter2}",
        "  x: {type: postgres, database: d, password: a,hunter2}",
        "  x: {type: postgres, database: d, password: *hunter2}",
        "  x: {type: postgres, database: d, password: !hunter2 }",
        "  x: {type: postgres, database: d, password: 'hunter2}",
        "  x: {type: postgres, database: d, password: {secret: hunter2!}}",
        "  x: {type: postgres, database: d, pasword: hunter2}",
        "  x: {type: postgres, database: d, options: {sslpassword: hunter2}}",
        "  x: {type: sqlserver, database: d, options: {extra: 'UID=u;PWD=hunter2'}}",
        "  x: {type: sqlalchemy, url: 'mysql://u:hunter2@db/d'}",
        "  x: {type: sqlalchemy, url: 'mysql://u:a/hunter2?@db/d'}",
        "  x: {type: sqlalchemy, url: 'mysql://db/d?password=hunter2'}",
        "  x: {type: sqlalchemy, url: 'mssql:///?odbc_connect=PWD%3Dhunter2'}",
        "  x: {type: delta, path: 's3://id:hunter2@bucket/x'}",
        "  x: {type: delta, path: 's3://b/x', auth: {type: key, key_id: i, key: hunter2}}",
        "  x: {type: ledger, auth: {api_key: hunter2}}",
        "  x: {type: ledger, mirrors: ['https://u:hunter2@db']}",
        "  x: postgres://u:hunter2@db/d",
        "control: {type: postgres, database: d, password: hunter2}",
        "defaults: {table: t, source: 'postgres://u:hunter2@db/d'}\nloads: {a: }",
        "environments: {prod: {connections: {x: {type: mysql, database: d, password: hunter2}}}}",
        "  x: {type: mysql, database: d, password: hunter2}\n"
        "environments: {dev: {connections: {x: {password: {secret: X}}}}}",
    ],
)
def test_a_literal_password_is_refused_and_never_shown(files, top):
    problems = files.top(top).check().problems
    assert {problem.line for problem in problems} == {5}
    assert "hunter2" not in repr(problems)


@pytest.mark.usefixtures("plugin")
def test_what_only_looks_like_a_password_is_allowed(files):
    files.top(
        "  token: {type: sqlalchemy, url: 'mysql://u@db:3306/d', password: {secret: PW}}\n"
        "  y: {type: postgres, database: d, options: {passfile: .pgpass}}\n"
        "  z: {type: ledger, token_url: 'https://db:8443/a@b', description: 'Ask for token=...'}\n"
    )
    assert len(files.specs().connections) == 5


def test_messages_hold_no_control_characters(files):
    problem = files.loads('"a\\e[2J": {table: A}').problem()
    assert str(problem).isprintable()


WORDS = ["a", "1", "null", "''", "shop", "lake", "append", "type", "secret", "name", "dev", "x.y"]
KEYS = [
    *sorted(EVERY_FIELD),
    *("loads", "defaults", "connections", "control", "stages", "batches", "environments"),
    *("job_tables", "secrets", "select", "path", "protected", "mask_key", *WORDS),
]
VALUES = st.recursive(
    st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3).map(
            lambda fields: "{" + ", ".join(f"{key}: {one}" for key, one in fields.items()) + "}"
        )
    ),
    max_leaves=6,
)
PLACES = [
    "%s",
    "  x: {type: delta, path: x, %s}",
    "  x: {type: postgres, database: x, %s}",
    "control: {%s}",
    "defaults: {%s}",
    "batches: {b: {%s}}",
    "stages: [{%s}]",
    "job_tables: [{%s}]",
    "loads: {b: {table: B, %s}}",
    "environments: {dev: {%s}}",
    "environments: {prod: {loads: {a: {%s}}}}",
]


@settings(
    max_examples=400,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.sampled_from(PLACES), st.sampled_from(KEYS), VALUES)
def test_any_shape_gives_specs_or_problems_and_never_a_traceback(files, place, key, value):
    checked = files.top(place % f"{key}: {value}").loads("a: {table: A}").check()
    assert (checked.specs is None) == bool(checked.problems)
    if checked.specs:
        assert from_document(to_document(checked.specs)) == checked.specs


def test_a_flood_of_wrong_names_is_reported_in_full_with_hints_for_the_first(files):
    files.loads(*(f"job_{n}: {{table: T, depends_on: jb_{n}}}" for n in range(300)))
    messages = [problem.message for problem in files.check().problems]
    assert len(messages) == 300
    assert "Did you mean 'job_0'" in messages[0]
    assert messages[-1].endswith("Check its spelling.")


def test_a_job_that_no_batch_runs_is_a_warning(files):
    files.top("batches: {one: {stages: [1], exclude: d}, two: {stages: [2], select: e}}")
    files.loads(
        "a: {table: A}",
        "b: {table: B, stage: 3}",
        "c: {table: C, stage: 3, enabled: false}",
        "d: {table: D}",
        "e: {table: E, stage: 2}",
        "f: {table: F, stage: 2}",
    )
    assert [(one.job, one.line) for one in files.check().warnings] == [("b", 3), ("f", 7)]
