"""What `plan` and a run say before the stored values of a vanished column are erased."""

import pytest

JOBS = "jobs/shop.yaml"
ERASES = "erases any stored values of 'total'"
VANISH = "ALTER TABLE orders DROP COLUMN total"
WIDEN = "ALTER TABLE orders ADD extra INT DEFAULT 1"


def foretold(shop):
    """What `plan` says of the columns, which the run must say too."""
    loads = shop("plan --json").json["loads"]
    (rules,) = (one["rules"] for one in loads if one["job"] == "orders")
    told = [rule for rule in rules if "'total'" in rule]
    said = " ".join(shop("run --again -s orders").text.split())
    assert all(rule in said for rule in told)
    assert (ERASES in said) == any(ERASES in rule for rule in told)
    return " ".join(told)


@pytest.fixture
def vanished(shop):
    shop("run")
    shop.sql(VANISH)
    told = foretold(shop)
    assert "an updated row loses its value" in told
    assert ERASES not in told
    return shop


def test_a_new_column_warns_of_the_vanished_one_and_of_the_way_back(vanished):
    assert foretold(vanished) == ""
    vanished.sql(WIDEN)
    assert f"{ERASES}, which the source no longer has. `loadbook rollback orders" in foretold(
        vanished
    )
    assert vanished.table("orders")["total"].null_count == 3


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("incremental_by_watermark, keys: [id], watermark: updated_at", "full_reload"),
        ("keys: [id]", "keys: [id], cast: {updated_at: date}"),
    ],
)
def test_a_changed_spec_warns_once(vanished, old, new):
    vanished.edit(JOBS, old, new)
    assert ERASES in foretold(vanished)
    assert foretold(vanished) == ""


def test_a_replaced_table_loses_them_at_once_and_only_delta_rolls_back(shop):
    shop.edit("loadbook.yaml", "{type: delta, path: lake}", "{type: duckdb, path: lake.duckdb}")
    shop.edit(JOBS, "incremental_by_watermark, keys: [id], watermark: updated_at", "full_reload")
    shop("run")
    shop.sql(VANISH)
    told = foretold(shop)
    assert "every row holds null" in told
    assert "no `rollback`" in told
    assert foretold(shop) == ""


def test_a_history_keeps_them(shop):
    shop.edit(JOBS, "incremental_by_watermark", "scd2_merge")
    shop("run")
    shop.sql(f"{VANISH}; {WIDEN}")
    assert foretold(shop).endswith("earlier versions keep their values.")
    assert len(shop.table("orders")["total"].drop_null()) == 3
