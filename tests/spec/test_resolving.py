from datetime import timedelta

import pytest

from loadbook.spec.files import read_site
from loadbook.spec.selection import select


def test_lenient_forms(files):
    files.loads(
        "a: {table: A, mask: {a: hash, b: null}, only: {c: EU, d: [1, null], e: null},",
        "    expect: {max_shrink: 7%, max_rejected: }, partition: id, keys: [id, id], retries: }",
        "b: {table: B, mask: [a], pattern: append, watermark: id, lookback: 100}",
        "c: {table: C, pattern: append, watermark: at, lookback: 90s, expect: {max_shrink: .2}}",
    )
    a, b, c = files.specs().jobs.values()
    assert (a.mask, b.mask) == ({"a": "hash", "b": "null"}, {"a": "hash"})
    assert a.only == {"c": ("EU",), "d": ("1", None), "e": (None,)}
    assert (a.expect.max_shrink, c.expect.max_shrink) == (0.07, 0.2)
    assert (a.partition.column, a.keys, a.retries) == ("id", ("id",), 2)
    assert (b.lookback, c.lookback) == (100, timedelta(seconds=90))


def test_which_default_wins(files):
    files.top(
        "defaults: {owner: project, retries: 1, expect: {min_rows: 1},"
        " mask: {ssn: null, type: hash}}\n"
        "environments:\n"
        "  prod: {defaults: {retries: 3}, loads: {c: {retries: 5, expect: {min_rows: 9}}}}\n"
    ).write(
        "jobs/a.yaml",
        """\
        defaults: {retries: 2, tags: [file]}
        loads:
          a: {table: A, mask: [email]}
          b: {table: B, retries: 4, owner: null, tags: [own]}
          c: {table: C, retries: 4, expect: {max_rejected: 2}}
        """,
    ).write("jobs/b.yaml", "loads: {d: {table: D, mask: {type: 'null'}}}")
    dev, prod = files.specs().jobs, files.specs("prod").jobs
    assert [job.retries for job in dev.values()] == [2, 4, 4, 1]
    assert [job.retries for job in prod.values()] == [3, 4, 5, 3]
    assert (dev["a"].owner, dev["b"].owner, dev["b"].tags) == ("project", None, ("own",))
    assert dev["a"].mask == {"ssn": "null", "type": "hash", "email": "hash"}
    assert dev["d"].mask == {"ssn": "null", "type": "null"}
    assert (prod["c"].expect.min_rows, prod["c"].expect.max_rejected) == (9, 2)


def test_a_default_that_a_pattern_cannot_use_passes_it_by(files):
    files.top(
        "defaults: {pattern: incremental_by_watermark, keys: id, watermark: at, lookback: 1h,"
        " deletes: soft}\n"
    ).loads(
        "a: {table: A}",
        "b: {table: B, pattern: full_reload}",
        "c: {table: C, pattern: snapshot_merge}",
    )
    assert [(job.watermark, job.lookback, job.deletes) for job in files.specs().jobs.values()] == [
        (("at",), timedelta(hours=1), "soft"),
        ((), None, None),
        ((), None, "soft"),
    ]


def test_a_watermark_without_a_pattern_is_a_warning(files):
    files.loads(
        "a: {table: A, watermark: at}", "b: {table: B, watermark: at, pattern: full_reload}"
    )
    checked = files.check()
    assert checked.specs.jobs["a"].pattern == "full_reload"
    assert [(one.job, one.line) for one in checked.warnings] == [("a", 2)]


def test_source_and_target_are_inferred_only_without_doubt(files):
    job = files.loads("a: {table: A}").specs().jobs["a"]
    assert (job.source, job.target) == ("shop", "lake")
    files.top("  crm: {type: postgres, database: crm}\n").loads("a: {table: A, source: crm}")
    assert files.specs().jobs["a"].target == "lake"
    assert "any of: lake, crm" in files.loads("a: {table: A, source: shop}").problem().message


@pytest.mark.parametrize(
    ("top", "typed", "stages", "placed"),
    [
        ("", ["", ""], ["1"], ["1", "1"]),
        ("", ["10", "2", "02", ""], ["1", "2", "10"], ["10", "2", "2", "1"]),
        ("", ["raw", "raw"], ["raw"], ["raw", "raw"]),
        ("stages: [z, {name: a, enabled: false}]", ["a", ""], ["z", "a"], ["a", "z"]),
    ],
)
def test_stages(files, top, typed, stages, placed):
    files.top(top).loads(*(f"j{n}: {{table: A, stage: {one}}}" for n, one in enumerate(typed)))
    specs = files.specs()
    assert [stage.name for stage in specs.stages] == stages
    assert [job.stage for job in specs.jobs.values()] == placed
    assert {name: list(one.stages) for name, one in specs.batches.items()} == {"default": stages}


@pytest.mark.parametrize("name", ["Order Details", "in/out", "売上", "a.b", "50% [x]", "select"])
def test_a_job_may_have_any_reasonable_name(files, name):
    assert files.loads(f"'{name}': {{table: A}}").specs().jobs[name].lands_in == name


def test_environments_merge_by_key(files):
    files.top(
        "  crm: {type: postgres, database: crm, options: {a: 1}}\n"
        "  old: {type: mysql, database: old}\n"
        "control: {path: state.db}\n"
        "batches: {nightly: {schedule: '@daily', on_failure: continue}}\n"
        "environments:\n"
        "  prod:\n"
        "    protected: true\n"
        "    control: {type: postgres, database: control}\n"
        "    connections: {crm: {host: db, options: {b: 2}}, old: {type: sqlite, path: old.db}}\n"
        "    batches: {nightly: {schedule: 0 3 * * *}}\n"
    )
    dev, prod = files.specs(), files.specs("prod")
    crm = prod.connections["crm"]
    assert (crm.host, crm.database, crm.options) == ("db", "crm", {"a": "1", "b": "2"})
    assert (dev.connections["crm"].host, prod.connections["old"].path) == ("localhost", "old.db")
    assert [
        (s.batches["nightly"].schedule, s.batches["nightly"].on_failure) for s in (dev, prod)
    ] == [
        ("0 0 * * *", "continue"),
        ("0 3 * * *", "continue"),
    ]
    site = read_site(files.folder, "prod")
    assert (site.protected, site.control.type) == (True, "postgres")
    assert read_site(files.folder, None).control.path == "state.db"
    assert "Did you mean 'prod'?" in files.problem("prd").message


def test_a_job_of_another_environment_is_neither_awaited_nor_selected(files):
    files.top(
        "batches: {theirs: {select: [tag:erp]}, both: {select: [a b]}}\n"
        "environments: {prod: {connections: {erp: {type: mysql, database: erp}}}}\n"
    ).loads(
        "a: {table: A, source: erp, tags: erp, environments: prod}",
        "b: {table: B, source: shop, depends_on: a}",
    )
    for env, theirs, both in (("dev", set(), {"b"}), ("prod", {"a"}, {"a", "b"})):
        specs = files.specs(env)
        chosen = [select(specs, one.select, one.exclude) for one in specs.batches.values()]
        assert chosen == [theirs, both]
        assert set(specs.jobs["b"].depends_on) == theirs


def test_only_its_own_block_lets_another_environment_stop_this_one(files):
    files.top("environments: {prod: {connections: {shop: {enabled: false}}}}").loads(
        "a: {table: A}"
    )
    assert set(files.specs().jobs) == {"a"}
    assert "disabled" in files.problem("prod").message


@pytest.mark.usefixtures("plugin")
def test_plugins(files):
    files.top("  books: {type: ledger, page: 010, token: {secret: BOOKS}}\n")
    specs = files.loads("a: {table: A, source: books, pattern: latest, keys: id}").specs()
    books = specs.connections["books"]
    assert (books.page, books.token.secret) == ("010", "BOOKS")
    for pattern, words in (
        ("latest", "needs `keys`"),
        ("broken", "extra_missing"),
        ("x", "latest"),
    ):
        files.loads(f"a: {{table: A, source: books, pattern: {pattern}}}")
        assert words in files.problem().message
