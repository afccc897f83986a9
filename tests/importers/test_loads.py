"""`import table`, and the loads that it makes."""

import json
from pathlib import Path

import pytest

from loadbook.importers.mapping import READY
from loadbook.importers.places import kind_of
from tests.cli.driver import Folder
from tests.importers.erp import ERP, PROJECT, counts, old_tables
from tests.importers.saving import STYLES, as_exports, in_postgres, in_sqlite, left, specs_of
from tests.remote.databricks import Databricks

RULES = {
    "column_renames": {"CustName": "name", "Zip": "zip_code"},
    "drop_columns": ["ssn"],
    "type_casts": {"zip_code": "StringType()"},
    "filters": ["Zip > 0"],
}
THREE_TABLES = {
    "etl.DataSource": (
        "SourceID SourceName SourceType SecretName IsActive",
        [
            (1, "ERP", "SQL Server", "erp-conn", True),
            (2, "Old CRM", "Oracle", "crm-conn", None),
            (3, "Weather", "REST API", None, True),
        ],
    ),
    "etl.ExtractionConfig": (
        "ExtractionID SourceID SourceSchema SourceTable ExtractType WatermarkColumn WatermarkValue "
        "PartitionColumn PartitionCount TargetPath LoadFrequency IsActive",
        [
            (1, 1, "main", "Customers", "FULL", *[None] * 4, "erp/customers/", "Daily", True),
            (
                *(2, 1, "main", "Orders", "Incremental", "modifieddate", "2024-01-02 00:00:00.000"),
                *("OrderID", 2, "erp/orders", "Hourly", True),
            ),
            (
                3,
                1,
                "main",
                "Events",
                "INCREMENTAL",
                "Seq",
                "2",
                None,
                0,
                "erp/events",
                "Daily",
                True,
            ),
            (4, 2, "crm", "Leads", "FULL", *[None] * 4, "crm/leads", "On demand", True),
            (5, 3, None, "forecast", "FULL", *[None] * 4, "weather/forecast", "Daily", True),
        ],
    ),
    "etl.TransformationConfig": (
        "ExtractionID NotebookPath BusinessRulesJSON",
        [(1, "/Shared/clean_customers", json.dumps(RULES, indent=2)), (2, None, None)],
    ),
}


def test_three_tables_are_imported_adopted_and_go_on(erp):
    in_sqlite(erp.path / "meta.db", THREE_TABLES)
    old_tables(erp)

    result = erp("import table meta.db --json").json

    specs = specs_of(erp)
    orders = specs.jobs["erp_orders"]
    assert (orders.keys, orders.watermark) == (("OrderID",), ("ModifiedDate",))
    assert (orders.partition.count, orders.target_table) == (2, "erp.orders")
    assert result["watermarks"] == {"erp_orders": "2024-01-02 00:00:00.000", "erp_events": "2"}
    assert {name: batch.schedule for name, batch in specs.batches.items()} == {
        "default": None,
        "daily": "0 0 * * *",
        "hourly": "0 * * * *",
        "on_demand": None,
    }
    assert not specs.jobs["old_crm_leads"].enabled
    assert result["secrets"] == ["crm-conn"]
    assert "no primary key" in left(result, "erp_events")
    assert "filters" in left(result, "erp_customers")
    assert "/Shared/clean_customers" in left(result, "erp_customers")
    assert "where Weather is" in left(result, "weather_forecast")
    assert not specs.jobs["weather_forecast"].enabled
    assert "No keys are known" in erp.read("jobs/table/TODO.md")

    assert "loadbook adopt" in erp("run hourly", status=1).text
    adopted = erp("adopt -s '*' --json").json
    assert [one["status"] for one in adopted] == ["skipped", "adopted", "adopted"]
    erp("run")
    assert counts(erp) == {"erp_customers": (2, 2), "erp_orders": (2, 1), "erp_events": (3, 1)}
    assert sorted(erp.table("erp/events")["Seq"].to_pylist()) == [1, 2, 2, 3]
    customers = erp.table("erp/customers")
    assert customers.column_names[:-2] == ["CustomerID", "name", "zip_code"]
    assert sorted(customers["zip_code"].to_pylist()) == ["501", "502"]


@pytest.mark.parametrize(("option", "rows"), [("", 3), ("--new-rows-only", 2)])
def test_with_no_table_to_adopt_history_is_loaded_unless_declined(erp, option, rows):
    in_sqlite(erp.path / "meta.db", THREE_TABLES)
    result = erp(f"import table meta.db --json {option}").json
    erp("run hourly")
    assert erp.table("erp/orders").num_rows == rows
    assert ("history" if option else "loads every row") in left(result, "erp_orders")


@pytest.mark.parametrize("style", STYLES)
def test_every_way_of_saving_gives_the_same_loads(here, style):
    here.sql(ERP, "erp.sqlite")
    in_sqlite(here.path / "meta.db", THREE_TABLES)
    as_exports(here.path / "saved", THREE_TABLES, style)
    here("import table meta.db --source erp=erp.sqlite --project a")
    here("import table saved --source erp=erp.sqlite --project b")
    assert specs_of(Folder(here.path / "a")) == specs_of(Folder(here.path / "b"))


def test_from_postgres_into_an_empty_folder_with_a_url_in_the_secret(here, postgres, monkeypatch):
    here.sql(ERP, "erp.sqlite")
    in_postgres(postgres, THREE_TABLES)
    monkeypatch.setenv("IMPORT_PASSWORD", postgres.password)
    here.write(".env", f"erp-conn=sqlite:///{here.path}/erp.sqlite\n")
    url = f"postgres://{postgres.user}@{postgres.host}:{postgres.port}/{postgres.database}"
    here(f"import table {url}")
    here("run")
    assert counts(here) == {"erp_customers": (2, 2), "erp_orders": (3, 3), "erp_events": (4, 4)}


def test_a_schedule_with_no_enabled_load_does_not_trouble_due(erp):
    erp.write("loads.csv", "tab,often,on\nOrders,Daily,1\nEvents,Weekly,0\n")
    erp.write("m.yaml", "loads: {from: loads, table: tab, frequency: often, enabled: 'on'}")
    result = erp("import table loads.csv --mapping m.yaml --source erp --json").json
    assert "weekly has no enabled load" in left(result)
    assert "weekly" not in erp("run --due").text


@pytest.mark.parametrize(
    ("often", "schedule"),
    [
        ("15 min", "*/15 * * * *"),
        ("every 120 minutes", "0 */2 * * *"),
        ("24h", "0 */24 * * *"),
        *[(uneven, None) for uneven in ("45 min", "90 min", "48 hours", "1.2 hours", "0 min")],
    ],
)
def test_a_frequency_that_cron_cannot_keep_is_not_bent(erp, often, schedule):
    erp.write("loads.csv", f"tab,often\nOrders,{often}\n")
    erp.write("m.yaml", "loads: {from: loads, table: tab, frequency: often}")
    result = erp("import table loads.csv --mapping m.yaml --source erp --json").json
    assert {batch.schedule for batch in specs_of(erp).batches.values()} == {None, schedule}
    assert ("is no schedule" in left(result)) == (schedule is None)


@pytest.mark.parametrize(
    ("typed", "kind"),
    [
        ("MySQL Server", "mysql"),
        ("Azure PostgreSQL DB", "postgres"),
        ("Azure SQL DB", "sqlserver"),
        ("Oracle Fusion REST", "rest"),
        ("REST API", "rest"),
        ("Oracle", "oracle"),
        ("Presto", None),
    ],
)
def test_a_source_type_is_not_taken_for_one_that_its_name_contains(typed, kind):
    assert kind_of(typed) == kind


def test_notebooks_run_after_their_loads(erp, monkeypatch):
    in_sqlite(erp.path / "meta.db", THREE_TABLES)
    with Databricks.running() as service:
        service.add("/Shared/clean_customers", kind="notebook")
        erp.write("loadbook.yaml", f"{PROJECT}  bricks: {json.dumps(service.connection())}\n")
        for name, value in service.secrets.items():
            monkeypatch.setenv(name, value)
        erp("import table meta.db")
        erp("run daily")
    assert service.starts == {"/Shared/clean_customers": 1}
    assert specs_of(erp).jobs["transform_erp_customers"].depends_on == ("erp_customers",)


@pytest.mark.parametrize(
    ("paths", "lakes", "tables"),
    [
        (["/mnt/raw/erp/a", "/mnt/raw/crm/b/"], ["/mnt/raw"] * 2, ["erp.a", "crm.b"]),
        (
            ["abfss://raw@co.dfs.core.windows.net/erp/a", "s3://old/b"],
            ["abfss://raw@co.dfs.core.windows.net/erp", "s3://old"],
            ["a", "b"],
        ),
        (["dbfs:/mnt/x/a", "..\\..\\b.v2"], ["lake"] * 2, ["a", "b_v2"]),
        (["bronze/erp/a", "bronze/crm/b"], ["bronze"] * 2, ["erp.a", "crm.b"]),
        (["lake/a", "lake/a"], ["lake"] * 2, ["a", "source_b"]),
    ],
)
def test_tables_stay_where_they_were_written(here, paths, lakes, tables):
    (here.path / "bronze").mkdir()
    here.write("loads.csv", f"tab,path\na,{paths[0]}\nb,{paths[1]}\n")
    here.write("m.yaml", "loads: {from: loads, table: tab, target_path: path}")
    here("import table loads.csv --mapping m.yaml --source old.sqlite")
    specs = specs_of(here)
    assert [specs.connections[job.target].path for job in specs.jobs.values()] == lakes
    assert [job.lands_in for job in specs.jobs.values()] == tables


def test_a_mapping_reads_one_home_made_table(erp):
    erp.write(
        "saved/etl_loads.csv",
        "Tab;Mode;PK;Col;Last;Wave;Team;Where\n"
        "[Orders];U;[OrderID];ModifiedDate;02.01.2024 00:00;10;sales;Total > 0\n"
        "Customers;H;;;;2;;\n"
        "Events;Z;;;;2;;\n",
    )
    mapping = (
        "loads:\n  from: etl_loads\n  table: Tab\n  pattern: Mode\n  keys: PK\n  watermark: Col\n"
        "  watermark_value: Last\n  stage: Wave\n  owner: Team\n"
        "patterns: {U: incremental_by_watermark, H: scd2_merge}\n"
    )
    erp.write("m.yaml", mapping.replace("owner", "ownr"))
    assert "m.yaml:9" in erp("import table saved --mapping m.yaml", status=2).err
    erp.write("m.yaml", mapping.replace("Team", "Teem"))
    assert "Did you mean 'Team'" in erp("import table saved --mapping m.yaml", status=2).err
    erp.write("m.yaml", mapping)

    result = erp("import table saved --mapping m.yaml --source erp --json").json

    jobs = specs_of(erp).jobs
    assert result["stages"] == ["stage_2", "stage_10"]
    assert (jobs["erp_customers"].pattern, jobs["erp_customers"].keys) == (
        *("scd2_merge", ("CustomerID",)),
    )
    assert result["watermarks"] == {}
    assert "not an ISO date" in left(result, "erp_orders")
    assert "'Z' is not known" in left(result, "erp_events")
    assert "not read: Where" in left(result)
    erp("run")


@pytest.mark.parametrize(
    "stages",
    [
        "stages: [raw, late]  # in order",
        "stages:\n- raw\n- name: late  # for now\n  enabled: false\n\n# next\nname: a",
        "stages: [\n  raw,\n  late,\n]",
    ],
)
def test_stages_are_added_however_the_list_is_laid_out(erp, stages):
    (erp.path / "loadbook.yaml").write_bytes(f"{PROJECT}{stages}".replace("\n", "\r\n").encode())
    in_sqlite(erp.path / "meta.db", THREE_TABLES)
    erp("import table meta.db")
    assert [stage.name for stage in specs_of(erp).stages] == ["raw", "late", "extract"]


def test_the_docs_show_the_ready_mapping():
    assert READY in (Path(__file__).parents[2] / "docs/moving-in.md").read_text("utf-8")
