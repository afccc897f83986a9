"""A field that would be accepted and then ignored is refused, unless a default brought it."""

import pytest

IDENTITY = "auth: {type: managed_identity}"
ZONE = "timezone: Europe/London"
AZURE = "type: delta, path: 'abfss://c@one.dfs.core.windows.net/x'"
DROP = "  drop: {type: files, path: incoming}\n"
MERGE = "source: shop, table: t, pattern: incremental_by_watermark, keys: id, watermark: at"
FILES = "source: drop, files: '*'"


@pytest.mark.parametrize(
    ("connection", "field"),
    [
        (f"type: fabric, workspace: w, {IDENTITY}", ZONE),
        (f"type: synapse, workspace: w, {IDENTITY}", ZONE),
        (f"type: databricks, host: 'https://a.example.com', {IDENTITY}", ZONE),
        (
            f"type: data_factory, subscription_id: s, resource_group: g, factory: f, {IDENTITY}",
            ZONE,
        ),
        ("type: delta, path: other", ZONE),
        ("type: slack, url: {secret: HOOK}", "max_parallel: 2"),
        ("type: smtp, sender: a@example.com, tls: none", "ca_file: ca.pem"),
        (f"type: sqlserver, database: d, {IDENTITY}", "user: ann"),
        ("type: files, path: 's3://bucket/x'", "account: one"),
        (AZURE, "account: two"),
        (AZURE, "region: eu-west-1"),
        (AZURE, "auth: {type: key, key: {secret: K}, key_id: i}"),
    ],
)
def test_of_a_connection(files, connection, field):
    files.top(f"  other: {{{connection}}}\n").specs()
    problem = files.top(f"  other: {{{connection}, {field}}}\n").problem()
    assert field.partition(":")[0] in problem.message
    assert problem.line == 5


def test_an_environment_can_take_one_back(files):
    prod = "{path: 'abfss://c@one.dfs.core.windows.net/x', region: null}"
    files.top(
        "  other: {type: delta, path: 's3://bucket/x', region: eu-west-1}\n"
        f"environments: {{prod: {{connections: {{other: {prod}}}}}}}\n"
    )
    assert files.specs("prod").connections["other"].region is None


@pytest.mark.parametrize("field", [ZONE, "max_parallel: 2", "enabled: false"])
def test_of_the_control_database(files, field):
    problem = files.top(f"control: {{type: postgres, database: d, {field}}}\n").problem()
    assert "has no effect on the control database" in problem.message


@pytest.mark.parametrize(
    ("load", "field"),
    [
        (MERGE, "deletes_every: 1d"),
        (f"{MERGE}, deletes: ignore", "deletes_every: 1d"),
        (f"{MERGE}, deletes: soft, deleted_flag: gone", "deletes_every: 1d"),
        (f"{FILES}, pattern: append, watermark: at", "lookback: 1d"),
        (f"{FILES}, format: parquet", "dates: day_first"),
        (f"{FILES}, format: xlsx", "delimiter: tab"),
        (f"{FILES}, format: csv", "sheet: Prices"),
        (f"{FILES}, format: json", "header_row: 0"),
    ],
)
def test_of_a_load(files, load, field):
    name = field.partition(":")[0]
    problem = files.top(DROP).loads(f"a: {{{load}, {field}}}").problem()
    assert (problem.line, problem.message.split()[0]) == (2, f"`{name}`")
    without = files.loads(f"a: {{{load}}}").specs().jobs
    assert files.top(f"{DROP}defaults: {{{field}}}\n").specs().jobs == without


def test_defaults_that_apply_are_kept(files):
    files.top(f"{DROP}defaults: {{deletes_every: 1d, delimiter: tab, sheet: One}}\n")
    jobs = (
        files.loads(f"a: {{{MERGE}, deletes: hard}}", f"b: {{{FILES}, format: csv}}").specs().jobs
    )
    assert jobs["a"].deletes_every.days == 1
    assert (jobs["b"].format.delimiter, jobs["b"].format.sheet) == ("\t", None)


def test_a_carried_watermark_needs_a_watermark(files):
    assert "reads every row" in files.loads("a: {table: t, carried_watermark: 5}").problem().message


def test_partitions_outside_delta_are_a_warning(files):
    files.top("  mart: {type: duckdb, path: mart.duckdb}\n")
    fields = "source: shop, table: t, target_partitions: [day]"
    files.loads(f"a: {{{fields}, target: lake}}", f"b: {{{fields}, target: mart}}").specs()
    assert [(one.job, "no effect" in one.message) for one in files.check().warnings] == [
        ("b", True)
    ]
