"""What went wrong after a load succeeded: every command and page names it."""

import pytest

from loadbook import Project
from loadbook.control.alert_facts import AlertFacts
from tests.cli.driver import make_shop
from tests.web.test_pages import rows_of, text_of

CAUSE = "no run will set right: 1"
RESUME = ["run", "b", "--date", "2024-01-02"]


@pytest.fixture
def checked(tmp_path):
    shop = make_shop(tmp_path / "shop")
    shop.write("loadbook.yaml", shop.read("loadbook.yaml") + "batches: {b: {verify: full}}\n")
    shop("run b --date 2024-01-01")
    return shop


def test_a_failed_check_is_named_until_it_passes(checked, client_of):
    checked.sql("UPDATE orders SET total = 9 WHERE id = 1")
    checked("run b --date 2024-01-02", 1)
    client = client_of(checked.path)
    assert CAUSE in " ".join(checked("status").out.split())
    assert CAUSE in text_of(client.get("/runs/2"))
    assert CAUSE not in text_of(client.get("/runs/1"))
    home = text_of(client.get("/"))
    assert "1 job unlike the source" in home
    assert "left 1 difference that no run will mend. loadbook verify -s orders" in home
    assert rows_of(client.get("/?status=differs"))[-1:] == ["orders"]
    gauge = 'job_differing_rows{project="shop",environment="dev",job_name="orders"} '
    assert f"{gauge}1\n" in checked("metrics").out
    with Project.open(checked.path)._workspace().control() as store, store.database.write() as db:
        ended = AlertFacts(db, store.scope, {}).take_ended_runs(1, ())[-1]
    assert (ended.died, ended.jobs["orders"].status) == (None, "failed")

    assert checked("why orders --wait 0 --json").json["next_step"][-1] == "--repair"
    checked("verify -s orders --repair")
    assert f"{gauge}0\n" in checked("metrics").out
    assert checked("why orders --wait 0 --json").json["next_step"] == RESUME
    checked(" ".join(RESUME))
    assert checked("status --json").json["runs"][0]["failed_checks"] == []
    assert "No job is failing or late" in text_of(client.get("/"))


def differences(shop):
    return {job["job"]: job["differences"] for job in shop("status --json").json["jobs"]}


def test_only_a_verify_shows_that_a_backfill_has_mended_a_table(checked):
    checked.sql("UPDATE orders SET total = 9 WHERE id = 1")
    checked("verify -s orders", 1)
    checked("backfill orders --from 2000-01-01 --to 2000-02-01")
    assert checked("why orders --wait 0 --json").json["next_step"][-1] == "--repair"
    checked("backfill orders --from 2020-01-01 --to 2030-01-01 --chunk 9999d")
    said = checked("why orders --wait 0").out
    assert "1 changed; backfilled since" in said
    assert "--repair" not in said
    assert differences(checked)["orders"] == 1
    checked("verify -s orders")
    assert differences(checked)["orders"] == 0


def test_what_a_repair_has_mended_is_not_counted_as_left(checked):
    checked.sql("UPDATE orders SET total = 9 WHERE id = 1")
    checked.sql("UPDATE orders SET total = 'much' WHERE id = 2")
    (found,) = checked("verify -s orders --repair --json", 1).json
    assert (found["rows_repaired"], found["unloadable"]) == (1, 1)
    assert differences(checked)["orders"] == 1


def test_a_full_reload_that_succeeds_has_no_unloadable_rows_left(checked):
    checked.sql("CREATE TABLE prices (n INTEGER); INSERT INTO prices VALUES (1), (2)")
    checked.write(
        "jobs/prices.yaml", "loads: {prices: {source: shop, target: lake, table: prices}}"
    )
    checked("run b --date 2024-01-02")
    checked.sql("UPDATE prices SET n = 'two' WHERE n = 2")
    checked("verify -s prices", 1)
    assert differences(checked)["prices"] == 1
    checked.sql("UPDATE prices SET n = 2 WHERE n = 'two'")
    checked("run b --date 2024-01-03 -s prices")
    assert differences(checked)["prices"] == 0


def test_a_check_that_could_not_be_made_is_named(checked):
    checked("run b --date 2024-01-02 -s people")
    checked.sql("DROP TABLE people")
    checked("run b --date 2024-01-02", 1)
    (check,) = checked("status --json").json["runs"][0]["failed_checks"]
    assert check["job"] == "people"
    assert "no table" in check["error"]
    assert check["error"] in checked("why people --wait 0 --json").json["advice"]


def test_a_rolled_back_load_is_not_shown_as_succeeded(checked, client_of):
    checked.sql("INSERT INTO orders VALUES (4, 4, '2024-02-01 00:00:00')")
    checked("run b --date 2024-01-02")
    checked("rollback orders --run 2 --yes")
    assert "Rolled back orders" in text_of(client_of(checked.path).get("/"))
