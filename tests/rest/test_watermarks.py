from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.rest.server import Reply, by_offset

INCREMENTAL = {"pattern": "incremental_by_watermark", "keys": "id", "watermark": "at"}
SINCE = {"path": "t", "since": {"param": "after"}}
PAGING = {"type": "offset", "size": 2, "total": "total"}


def day(number):
    return f"2024-01-{number:02}T00:00:00Z"


def after(rows, request, column="at", param="after"):
    """Strictly after, and never a row with no date."""
    bound = request.query.get(param)
    return [row for row in rows if not bound or (row.get(column) or "") > bound]


@pytest.mark.parametrize("keys", [["id"], []])
def test_ties_arrive_once_from_an_api_that_means_after_strictly(site, api, keys):
    rows = [{"id": 1, "at": day(1)}, {"id": 2, "at": day(4)}]
    api.answer = lambda request: after(rows, request)
    site.declare(SINCE, **INCREMENTAL | {"keys": keys}).run()
    rows.append({"id": 3, "at": day(4)})
    second, third = site.run(), site.run()
    assert site.rows("id") == [1, 2, 3]
    assert (second["rows_read"], third["rows_written"], third["warnings"]) == (2, 0, [])


@pytest.mark.parametrize(
    ("value", "form", "sent"),
    [
        ("2024-01-04T10:00:00.5-05:00", "iso", "2024-01-04T09:59:59-05:00"),
        ("2024-01-04 10:00:00", "iso", "2024-01-04 09:59:59"),
        ("2024-01-04T10:00:00+0100", "iso", "2024-01-04T09:59:59+0100"),
        ("2024-01-04", "iso", "2024-01-03"),
        (day(4), "date", "2024-01-03"),
        (day(4), "%d.%m.%Y %H:%M", "03.01.2024 23:59"),
        (day(4), "epoch", "1704326399"),
        (1704326400123, "epoch_ms", "1704326399000"),
        (1700, "iso", "1699"),
        ("v10", "iso", "v10"),
    ],
)
def test_the_watermark_goes_back_as_the_api_writes_it(site, api, value, form, sent):
    api.answer = lambda request: [{"id": 1, "at": value}]
    site.declare({"path": "t", "since": {"param": "after", "format": form}}, **INCREMENTAL).run()
    assert site.run()["warnings"] == []
    assert api.sent("after") == [None, sent]


def test_the_watermark_never_passes_the_first_date_header(site, api):
    rows = [{"id": n, "at": day(n)} for n in (1, 2, 5)] + [{"id": 9, "at": "2199-01-01T00:00:00Z"}]
    dates = ["Wed, 03 Jan 2024 00:00:00 GMT", "Thu, 04 Jan 2024 00:00:00 GMT"]
    api.answer = lambda r: Reply(
        by_offset(rows, r), headers={"Date": dates[r.number("offset") > 0]}
    )
    entry = site.declare(SINCE | {"paging": PAGING}, **INCREMENTAL).run()
    assert entry["watermark_to"] == "2024-01-02T00:00:00+00:00"
    assert "dated in the future" in entry["warnings"][0]


def test_an_ignored_filter_is_reported_and_doubles_nothing(site, api):
    api.answer = lambda request: [{"id": n, "at": day(n)} for n in (1, 2, 3)]
    site.declare(SINCE, **INCREMENTAL | {"keys": []}).run()
    assert "ignored the filter: 2 rows" in site.run()["warnings"][0]
    assert site.rows("id") == [1, 2, 3]


@pytest.mark.parametrize("load", [{"watermark": ["at", "made"]}, {"deletes": "hard"}])
def test_the_first_row_with_no_update_date_is_not_lost(site, api, load):
    rows = [{"id": 1, "at": day(2), "made": day(1)}]
    api.answer = lambda request: after(rows, request)
    site.declare(SINCE, **INCREMENTAL | load).run()
    rows.append({"id": 2, "at": None, "made": day(3)})
    site.run()
    assert site.rows("id") == [1, 2]


def test_the_first_undated_row_is_found_by_the_daily_search(site, api, monkeypatch):
    rows = [{"id": 1, "at": day(2)}]
    api.answer = lambda request: after(rows, request)
    site.declare(SINCE, **INCREMENTAL).run()
    rows.append({"id": 2, "at": None})
    quiet = site.run()
    assert (quiet["requests"], quiet["committed"]) == (1, False)
    monkeypatch.setattr("loadbook.sources.rest.fetching.SWEEP_EVERY", timedelta(0))
    assert (site.run()["requests"], site.rows("id")) == (2, [1, 2])


def test_a_filter_that_is_seen_to_return_undated_rows_is_trusted(site, api):
    rows = [{"id": 1, "at": day(2)}, {"id": 2, "at": None}]
    api.answer = lambda request: rows
    site.declare(SINCE, **INCREMENTAL).run()
    site.run()
    rows.pop()
    assert site.run()["requests"] == 1


def test_each_watermark_column_may_have_its_own_parameter(site, api):
    rows = [{"id": 1, "at": day(2), "made": day(1)}]
    api.answer = lambda r: after(after(rows, r), r, "made", "madeAfter")
    endpoint = {"path": "t", "since": {"param": ["after", "madeAfter"]}}
    site.declare(endpoint, **INCREMENTAL | {"watermark": ["at", "made"]}).run()
    rows += [{"id": 2, "at": None, "made": day(3)}, {"id": 3, "at": day(4), "made": day(4)}]
    assert (site.run()["requests"], site.rows("id")) == (2, [1, 2, 3])


@pytest.mark.parametrize("keys", [["id"], []])
@pytest.mark.parametrize("form", ["iso", "date"])
def test_a_long_range_is_cut_into_windows(site, api, keys, form):
    start = datetime.now(UTC).date() - timedelta(days=40)
    rows = [{"id": n, "at": f"{start + timedelta(days=n)}T00:00:00Z"} for n in range(-3, 40)]

    def answer(request):
        low, high = (datetime.fromisoformat(request.query[name]) for name in ("from", "to"))
        if high - low > timedelta(days=10):
            return Reply("at most 10 days", 400)
        size = len(request.query["from"])
        return [r for r in rows if request.query["from"] <= r["at"][:size] <= request.query["to"]]

    api.answer = answer
    since = {"param": "from", "until": "to", "window": "10d", "format": form}
    site.declare({"path": "t", "since": since}, **INCREMENTAL | {"keys": keys}, start_at=str(start))
    assert site.run()["requests"] == 5
    assert (site.run()["requests"], site.rows("id")) == (1, list(range(40)))


def test_a_read_that_never_settles_is_covered_again_before_the_watermark_moves(site, api):
    rows = [{"id": n, "at": day(n)} for n in range(1, 9)]

    def answer(request):
        if request.number("offset"):
            rows.append({"id": 100 + len(rows), "at": day(9)})
        return by_offset(after(rows, request), request, cap=6)

    api.answer = answer
    endpoint = SINCE | {"paging": {"type": "offset", "total": "total"}}
    first = site.declare(endpoint, **INCREMENTAL).run()
    assert first["watermark_to"] is None
    assert "changed during every pass" in first["warnings"][0]
    assert site.run()["watermark_to"] == "2024-01-09T00:00:00+00:00"


def test_with_no_total_a_second_pass_finds_the_row_that_a_delete_hid(site, api):
    rows = [{"id": 0, "at": day(1)}]

    def answer(request):
        if request.number("offset") == 2 and len(rows) == 6:
            del rows[1]
        return by_offset(after(rows, request), request, total=False)

    api.answer = answer
    site.declare(SINCE | {"paging": {"type": "offset", "size": 2}}, **INCREMENTAL).run()
    rows += [{"id": n, "at": day(n + 1)} for n in range(1, 6)]
    site.run()
    assert site.rows("id") == [0, 1, 2, 3, 4, 5]


def test_an_endpoint_with_no_filter_needs_no_second_read_for_deletes(site, api):
    rows = [{"id": n, "at": day(n)} for n in (1, 2)]
    api.answer = lambda request: by_offset(rows, request)
    site.declare({"path": "t", "paging": {"total": "total"}}, **INCREMENTAL, deletes="hard").run()
    del rows[0]
    assert (site.run()["requests"], site.rows("id")) == (1, [2])


def test_columns_survive_a_read_that_lacks_them_and_widen_exactly(site, api):
    api.answer = lambda r: b'[{"id": 1, "at": 1, "n": 2, "a": {"b": true}, "later": null}]'
    site.declare(SINCE, **INCREMENTAL).run()
    api.answer = lambda r: b'[{"id": 2, "at": 2, "n": 12345678901234567890.25, "later": 7}]'
    assert not any("a_b" in warning for warning in site.run()["warnings"])
    expected = [(1, 2, True, None), (2, Decimal("12345678901234567890.25"), None, 7)]
    assert site.rows("id", "n", "a_b", "later") == expected


@pytest.mark.parametrize(
    ("load", "words"),
    [
        ({"keys": "ID_"}, "Did you mean 'id'"),
        ({"watermark": "updatd"}, "Did you mean 'updated'"),
        ({"watermark": ["updatd", "made"]}, "Did you mean 'updated'"),
        ({"cast": {"amont": "string"}}, "Did you mean 'amount'"),
        ({"mask": {"ssn": "null"}}, "`mask` names the column 'ssn'"),
    ],
)
def test_a_column_that_no_row_has_is_an_error(site, api, load, words):
    api.answer = lambda request: [{"id": 1, "updated": day(1), "made": day(1), "amount": 1}]
    site.declare(**INCREMENTAL | {"watermark": "updated"} | load)
    assert words in site.problems("plan")
    assert words in site.fails()


def test_columns_that_may_rightly_be_sparse_are_not(site, api):
    rows = [{"id": 1, "made": day(1)}]
    api.answer = lambda request: rows
    sparse = {"watermark": ["at", "made"], "deleted_flag": "gone", "cast": {"ssn": "string"}}
    site.declare(**INCREMENTAL | sparse, mask={"ssn": "null"}).run()
    rows[:] = [{"id": 1, "at": day(2), "gone": True}, {"id": 2, "made": day(2), "ssn": "1"}]
    site.run()
    assert site.rows("id", "ssn") == [(2, None)]


def test_with_a_deleted_flag_a_row_that_is_merely_absent_stays(site, api):
    api.answer = lambda request: [{"id": len(api.requests), "at": day(1), "gone": False}]
    site.declare(**INCREMENTAL, deleted_flag="gone").run()
    site.run()
    assert site.rows("id") == [1, 2]
