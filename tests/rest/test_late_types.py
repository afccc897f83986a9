from datetime import UTC, datetime

import pytest

DAY = "2025-01-01T00:00:00Z"
BY_WATERMARK = {"pattern": "incremental_by_watermark", "keys": ["id"], "watermark": "at"}


def test_a_column_that_becomes_mixed_in_a_later_run_becomes_text(site, api):
    rows = [{"id": 1, "count": 7, "price": 1.5, "paid": True, "due": DAY}]
    api.answer = lambda _: rows
    site.declare(pattern="snapshot_merge", keys=["id"]).run()
    rows.append(dict.fromkeys(rows[0], "n/a"))
    site.run()
    assert site.rows(*rows[0]) == [("1", "7", "1.5", "true", DAY), ("n/a",) * 5]
    assert site.run()["rows_unchanged"] == 2


@pytest.mark.parametrize(
    ("column", "on_drift"), [("id", "evolve"), ("at", "evolve"), ("n", "fail")]
)
def test_late_text_stops_a_load_that_must_keep_the_type(site, api, column, on_drift):
    rows = [{"id": 1.5, "at": DAY, "n": 1}]
    api.answer = lambda _: rows
    site.declare(**BY_WATERMARK, on_drift=on_drift).run()
    rows.append({**rows[0], "id": 2.5, column: "n/a"})
    assert f"{column!r} changed from" in site.fails()


@pytest.mark.parametrize("late", [False, True])
def test_an_empty_string_among_dates_is_null(site, api, late):
    rows = [{"id": 1, "at": DAY, "note": ""}]
    api.answer = lambda _: rows
    site.declare(**BY_WATERMARK)
    if late:
        site.run()
    rows.append({"id": 2, "at": "", "note": ""})
    site.run()
    assert site.rows("id", "at", "note") == [
        (1, datetime(2025, 1, 1, tzinfo=UTC), ""),
        (2, None, ""),
    ]


def test_integer_keys_still_match_once_they_are_text(site, api):
    rows = [{"id": n, "at": DAY} for n in (1, 2, 3)]
    api.answer = lambda _: rows
    site.declare({"path": "t", "since": "after"}, **BY_WATERMARK, deletes="hard").run()
    rows[0] = {"id": "A", "at": DAY}
    line = site.run()
    assert (line["rows_inserted"], line["rows_deleted"], line["rows_unchanged"]) == (1, 1, 2)
    assert site.rows("id") == ["2", "3", "A"]


def test_late_text_opens_no_false_versions(site, api):
    rows = [{"id": 1, "count": 7, "paid": True, "price": 1.5}]
    api.answer = lambda _: rows
    site.declare(pattern="scd2_merge", keys=["id"]).run()
    rows.append({"id": 2, "count": "n/a", "paid": "n/a"})
    assert site.run()["rows_unchanged"] == 1
    rows.append({"id": 3, "price": "n/a"})
    assert "'price' changed from" in site.fails()


def test_late_text_doubles_no_row_without_keys(site, api):
    rows = [{"at": DAY, "price": 1.5}]
    api.answer = lambda _: rows
    site.declare(
        {"path": "t", "since": "after"}, pattern="incremental_by_watermark", watermark="at"
    ).run()
    rows.append({"at": DAY, "price": "n/a"})
    site.run()
    site.run()
    assert len(site.rows("price")) == 2
