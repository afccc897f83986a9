import random

import pytest

from tests.rest.server import Reply, by_offset

ROWS = [{"id": n} for n in range(1, 6)]
IDS = [1, 2, 3, 4, 5]
OFFSET = {"path": "t", "paging": {"type": "offset", "size": 10, "total": "total"}}
UNCOUNTED = {"path": "t", "paging": {"type": "offset", "size": 10}}
MERGE = {"pattern": "snapshot_merge", "keys": ["id"]}


def numbered(count):
    return [{"id": n} for n in range(count)]


def two_after(request, param="after"):
    token = request.query.get(param, "0")
    start = 0 if token == "start" else int(token)
    return ROWS[start : start + 2], start + 2


@pytest.mark.parametrize("ending", ["empty", "same token", "null items", "absent"])
def test_every_way_to_end_a_cursor_gives_all_rows(site, api, ending):
    def answer(request):
        items, following = two_after(request)
        if following < 5 or (ending == "null items" and items):
            return {"items": items, "next": str(following)}
        return {
            "empty": {"items": items, "next": ""},
            "same token": {"items": items, "next": request.query["after"], "more": False},
            "null items": {"items": None, "next": request.query["after"]},
            "absent": {"items": items},
        }[ending]

    api.answer = answer
    site.declare(
        {"path": "t", "paging": {"type": "cursor", "param": "after", "next": "next"}}
    ).run()
    assert site.rows("id") == IDS


def test_an_api_that_pages_only_when_sent_a_first_cursor(site, api):
    def answer(request):
        items, following = two_after(request)
        pages = "after" in request.query and following < 5
        return {"items": items, "total": 5, "next": str(following) if pages else None}

    api.answer = answer
    paging = {"type": "cursor", "param": "after", "next": "next", "total": "total"}
    assert "2 distinct rows of the 5" in site.declare({"path": "t", "paging": paging}).fails()
    site.declare({"path": "t", "paging": paging | {"start": "start"}}).run()
    assert site.rows("id") == IDS


@pytest.mark.parametrize("cycle", [1, 2, 7])
def test_a_repeated_token_cannot_loop(site, api, cycle):
    api.answer = lambda r: {"items": [{"id": r.at}], "next": str((r.number("cursor") + 1) % cycle)}
    error = site.declare({"path": "t", "paging": {"type": "cursor", "next": "next"}}).fails()
    assert "never end" in error
    assert len(api.requests) < 30


def test_endless_new_tokens_with_no_new_rows_end(site, api):
    api.answer = lambda request: {"items": ROWS, "next": str(request.at)}
    error = site.declare({"path": "t", "paging": {"type": "cursor", "next": "next"}}).fails()
    assert "200 pages in a row" in error


@pytest.mark.parametrize("place", ["header", "body", "nested"])
def test_next_links_are_followed(site, api, place):
    def answer(request):
        items, following = two_after(request)
        link = f"t?after={following}" if following < 5 else None
        if place == "header":
            header = f'<t?after=0>; rel="first", <{api.url}/{link}>; rel="next"'
            return Reply(items, headers={"Link": header} if link else {})
        return {"data": items, **({"next": link} if place == "body" else {"m": {"to": link}})}

    api.answer = answer
    paging = {"type": "link", "next": "m.to"} if place == "nested" else "link"
    site.declare({"path": "t", "paging": paging}).run()
    assert site.rows("id") == IDS


@pytest.mark.parametrize(
    ("endpoint", "offsets"), [(OFFSET, ["0", "2", "4"]), (UNCOUNTED, ["0", "2", "4", "5"])]
)
def test_offsets_advance_by_rows_received(site, api, endpoint, offsets):
    api.answer = lambda request: by_offset(ROWS, request, cap=2)
    entry = site.declare(endpoint).run()
    assert (site.rows("id"), api.sent("offset")) == (IDS, offsets)
    assert (entry["requests"], entry["rows_pulled"], entry["retries"]) == (len(offsets), 5, 0)


def test_has_more_ends_a_read_and_must_be_true_to_its_word(site, api):
    def answer(request):
        page = by_offset(ROWS, request, cap=2, total=False)
        return page | {"hasMore": lies or request.number("offset") < 4}

    api.answer, lies = answer, False
    assert site.declare(UNCOUNTED).run()["requests"] == 3
    lies = True
    assert "more rows after 5, but sent none" in site.fails()


@pytest.mark.parametrize("numbers_by", ["asked size", "capped size"])
def test_page_numbers_survive_a_capped_size(site, api, numbers_by):
    def answer(request):
        size = request.number("per_page")
        start = (request.number("page") - 1) * (
            size if numbers_by == "asked size" else min(size, 2)
        )
        return ROWS[start : start + min(size, 2)]

    api.answer = answer
    site.declare({"path": "t", "paging": {"type": "page", "size": 4, "size_param": "per_page"}})
    site.run()
    assert site.rows("id") == IDS


def test_a_server_that_repeats_its_last_page_ends_the_read(site, api):
    api.answer = lambda request: ROWS[(min(request.number("page"), 3) - 1) * 2 :][:2]
    site.declare({"path": "t", "paging": "page"}).run()
    assert site.rows("id") == IDS


@pytest.mark.parametrize("endpoint", [OFFSET, UNCOUNTED])
@pytest.mark.parametrize("load", [{}, MERGE])
def test_an_ignored_offset_is_never_success(site, api, endpoint, load):
    api.answer = lambda request: {"items": ROWS[:2], "total": 4}
    assert "same page whatever `offset`" in site.declare(endpoint, **load).fails()


def test_a_total_that_counts_only_the_page_loses_nothing(site, api):
    def answer(request):
        page = by_offset(numbered(25), request)
        return page | {"total": len(page["items"])}

    api.answer = answer
    site.declare(OFFSET, **MERGE).run()
    assert site.rows("id") == list(range(25))


@pytest.mark.parametrize("sign", [{"hasMore": True}, {"next": "t?p=2"}, {"nextPageToken": "x"}])
def test_forgotten_paging_is_noticed(site, api, sign):
    api.answer = lambda request: {"items": ROWS, **sign}
    assert "has more pages" in site.declare().fails()
    assert site.declare({"path": "t", "paging": "none"}).run()["rows_written"] == 5


@pytest.mark.parametrize(
    ("endpoint", "hint"),
    [
        ({"records": "itms"}, "It has lists at: items"),
        ({"paging": {"type": "offset", "total": "totl"}}, "Did you mean 'total'"),
        ({"paging": {"type": "cursor", "next": "next_tokn"}}, "Did you mean 'next_token'"),
    ],
)
def test_a_mistyped_path_is_named(site, api, endpoint, hint):
    api.answer = lambda request: {"items": ROWS, "total": 9, "next_token": "a"}
    assert hint in site.declare({"path": "t", **endpoint}).fails()


def test_an_error_sent_with_200_is_not_an_empty_read(site, api):
    api.answer = lambda request: {"error": "try later"}
    assert "Its fields: error" in site.declare({"path": "t", "records": "items"}).fails()
    api.answer = lambda r: {"items": None, "errors": ["busy"]} if r.number("offset") else ROWS
    assert "an error in place of rows" in site.declare(UNCOUNTED).fails()


@pytest.mark.parametrize("endpoint", [OFFSET, UNCOUNTED])
def test_unstable_order_is_healed_with_other_page_boundaries(site, api, endpoint):
    rows, chance = numbered(60), random.Random(1)

    def answer(request):  # ties in the sort order come out differently each time
        return by_offset(sorted(rows, key=lambda r: (r["id"] // 8, chance.random())), request)

    api.answer = answer
    entry = site.declare(endpoint, **MERGE).run()
    assert site.rows("id") == list(range(60))
    assert len(set(api.sent("limit"))) > 1
    assert entry["rows_pulled"] == entry["rows_read"] == 60 + entry["rows_duplicate"] > 60
    assert entry["rows_distinct"] == entry["rows_written"] == 60
    assert "unstable" in entry["warnings"][0]


def test_three_passes_that_add_no_key_fail_and_commit_nothing(site, api):
    api.answer = lambda request: by_offset(ROWS, request) | {"total": 6}
    assert "in 4 passes, t gave 5 distinct rows of the 6" in site.declare(OFFSET, **MERGE).fails()
    assert not site.has_table()
    site.declare({"path": "t", "paging": OFFSET["paging"] | {"estimate": True}}, **MERGE).run()
    assert site.rows("id") == IDS


def test_the_later_pull_wins(site, api):
    pages = iter([[(1, "old"), (2, "a")], [(1, "new")], [(1, "new"), (2, "a"), (3, "b")]])
    api.answer = lambda r: {"items": [{"id": n, "v": v} for n, v in next(pages)], "total": 3}
    site.declare(OFFSET, **MERGE).run()
    assert site.rows("id", "v") == [(1, "new"), (2, "a"), (3, "b")]


@pytest.mark.parametrize("cap", [1, 10])
def test_keys_that_are_not_unique_lose_no_row_silently(site, api, cap):
    rows = [{"id": 1, "line": 1}, {"id": 1, "line": 2}]
    api.answer = lambda request: by_offset(rows, request, cap=cap)
    assert "id" in site.declare(UNCOUNTED, **MERGE).fails()
    assert "`keys` do not tell its rows apart" in site.declare(OFFSET, **MERGE).fails()


def test_without_keys_identical_rows_all_count(site, api):
    rows = [{"id": n} for n in (1, 2, 2, 2, 3)]
    api.answer = lambda request: by_offset(rows, request, cap=1)
    entry = site.declare(OFFSET).run()
    assert site.rows("id") == [1, 2, 2, 2, 3]
    assert "Identical rows" in entry["warnings"][0]


def test_with_no_total_a_key_goes_only_when_two_reads_miss_it(site, api):
    rows, hidden = numbered(4), []

    def answer(request):
        if request.number("offset") == 0:
            answer.hides = hidden.pop() if hidden else None
        return by_offset([row for row in rows if row["id"] != answer.hides], request, total=False)

    api.answer = answer
    site.declare(UNCOUNTED, **MERGE).run()
    hidden.append(2)
    assert site.run()["rows_deleted"] == 0
    hidden += [2, 2]
    assert site.run()["rows_deleted"] == 1


def test_a_delete_in_mid_read_makes_no_other_row_vanish(site, api):
    rows = numbered(30)

    def answer(request):
        if request.number("offset") == 10 and len(rows) == 30:
            del rows[0]
        return by_offset(rows, request)

    api.answer = answer
    site.declare(OFFSET, **MERGE).run()
    assert set(site.rows("id")) >= set(range(1, 30))


def test_an_empty_api_is_not_believed(site, api):
    rows = list(ROWS)
    api.answer = lambda request: by_offset(rows, request)
    site.declare(OFFSET).run()
    rows.clear()
    assert "min_rows" in site.fails()
    assert site.rows("id") == IDS
    site.declare(OFFSET, expect={"min_rows": 0}).run()
    assert site.rows("id") == []


def test_a_page_that_repeats_by_accident_is_healed(site, api):
    rows = numbered(4)
    api.answer = lambda r: by_offset(rows[:2] * 2 if len(api.requests) < 3 else rows, r, cap=2)
    site.declare(OFFSET, **MERGE).run()
    assert site.rows("id") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("paging", "beside"),
    [
        (None, {"totalResults": 9}),
        (None, {"meta": {"total_count": 9}}),
        (None, {"next_cursor": "b"}),
        (None, {"pagination": {"next_page_token": "b"}}),
        (None, {"_links": {"next": {"href": "t?o=5"}}}),
        (None, {"has_next": True}),
        ("link", {"nextUrl": "t?o=5"}),
        ({"type": "cursor", "next": "next"}, {"next": {"id": 5}}),
        ({"type": "cursor", "next": "nextid"}, {"next_id": 5}),
        ({"type": "cursor", "next": "meta.aftr"}, {"meta": {"after": "b"}}),
    ],
)
def test_a_first_page_that_shows_more_never_passes_for_all(site, api, paging, beside):
    api.answer = lambda _: {"items": ROWS, **beside}
    assert "`paging" in site.declare({"path": "t", "paging": paging}).fails()
    assert not site.has_table()


def test_an_answer_that_counts_only_its_own_rows_needs_no_paging(site, api):
    beside = {"total": 5, "tax": {"total": 90}, "nextPage": 0, "next_review": "soon"}
    api.answer = lambda _: {"items": ROWS, **beside}
    assert site.declare().run()["requests"] == 1


def test_a_link_may_be_an_object(site, api):
    def answer(request):
        items, following = two_after(request)
        link = f"t?after={following}" if following < 5 else None
        return {"items": items, "_links": {"next": {"href": link}}}

    api.answer = answer
    site.declare({"path": "t", "paging": {"type": "link", "next": "_links.next"}}).run()
    assert site.rows("id") == IDS


@pytest.mark.parametrize(("no_rows", "total"), [(None, None), ([], "total")])
def test_tokens_that_go_on_past_the_last_row_end(site, api, no_rows, total):
    def answer(request):
        items, following = two_after(request, "cursor")
        return {"items": items or no_rows, "next": following, "total": 5}

    api.answer = answer
    site.declare({"path": "t", "paging": {"type": "cursor", "next": "next", "total": total}}).run()
    assert site.rows("id") == IDS


@pytest.mark.parametrize("paging", [{"type": "offset"}, {"type": "cursor", "next": "next"}])
def test_a_blank_answer_is_not_the_promised_page(site, api, paging):
    first = {"items": ROWS, "hasMore": True, "next": "5"}
    api.answer = lambda request: {} if "5" in request.query.values() else first
    assert "blank answer" in site.declare({"path": "t", "paging": paging}).fails()


@pytest.mark.parametrize(("held", "links"), [(1, False), (5, False), (4, True), (4, False)])
def test_not_found_ends_a_read_only_after_a_page_that_looks_last(site, api, held, links):
    def answer(request):
        end = request.number("page") * 2
        items = ROWS[:held][end - 2 : end]
        link = "t?page=next" if links and end < held else None
        return {"items": items, "next": link} if items else Reply({}, status=404)

    api.answer = answer
    site.declare({"path": "t", "paging": {"type": "page", "size": 2}})
    if held % 2 or links:
        assert site.run()["rows_read"] == held
    else:
        assert "404" in site.fails()
