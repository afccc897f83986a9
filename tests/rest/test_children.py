import threading
from urllib.parse import unquote

import pytest

from tests.rest.server import Reply

PARENT = {"p": {"endpoint": "p", "pattern": "snapshot_merge", "keys": "no"}}
MERGE = {"pattern": "snapshot_merge", "keys": ["no", "line"]}
CHILD = {"path": "p/{no}/lines", "parent": "p"}


@pytest.fixture
def invoices(api):
    """Each number's lines. The parent row changes with their count."""
    lines = {"a": [1, 2], "b": [1], "c": [1]}

    def answer(request):
        if request.path == "/p":
            return [{"no": no, "lines": len(its or ())} for no, its in lines.items()]
        its = lines.get(unquote(request.path.split("/")[2]))
        return Reply(status=404) if its is None else [{"line": line} for line in its]

    api.answer = answer
    return lines


def test_a_child_waits_for_its_parent_and_gains_its_escaped_key(site, api, invoices):
    invoices.clear()
    invoices.update({no: [1] for no in ("a/b", "x y?z#", "50%", "..", "é")})
    site.declare(CHILD, others=PARENT, **MERGE).run()
    assert site.rows("no") == sorted(invoices)
    assert {"/p/a%2Fb/lines", "/p/%2E%2E/lines"} < {request.target for request in api.requests}
    assert site.log()[-1]["spec"]["depends_on"] == ["p"]


def test_parents_are_asked_for_side_by_side_within_max_parallel(site, api):
    together = threading.Barrier(3, timeout=30)

    def answer(request):
        if request.path == "/p":
            return [{"no": no} for no in range(9)]
        together.wait()
        return [{"line": 1}]

    api.answer, site.connection = answer, {"max_parallel": 3}
    site.declare(CHILD, others=PARENT, **MERGE).run()
    assert (api.most_at_once, site.rows("no")) == (3, list(range(9)))


def test_a_child_can_follow_only_the_parents_that_changed(site, invoices):
    site.declare(CHILD | {"parents": "changed"}, others=PARENT, **MERGE).run()
    idle = site.run()
    assert (idle["requests"], idle["committed"]) == (0, False)
    invoices.update(a=[2], d=[1])
    del invoices["b"]
    assert site.run()["requests"] >= 2
    assert site.rows("no", "line") == [("a", 2), ("c", 1), ("d", 1)]
    invoices["d"] = [1, 2]
    assert site.run()["requests"] == 1


def test_a_failed_child_follows_those_parents_next_time(site, api, invoices):
    site.declare(CHILD | {"parents": "changed"}, others=PARENT, **MERGE).run()
    invoices["b"] = [1, 2]
    sound = api.answer
    api.answer = lambda request: sound(request) if request.path == "/p" else Reply(status=403)
    assert "p/{no}/lines (for no 'b'): 403" in site.fails()
    api.answer = sound
    site.run()
    assert ("b", 2) in site.rows("no", "line")


def test_a_filtered_child_gets_all_rows_of_a_new_parent(site, api):
    lines = {"a": ["2024-01-05"]}

    def answer(request):
        if request.path == "/p":
            return [{"no": no} for no in lines]
        days = lines[request.path.split("/")[2]]
        return [{"line": 1, "at": day} for day in days if day > request.query.get("after", "")]

    api.answer = answer
    load = MERGE | {"pattern": "incremental_by_watermark", "watermark": "at"}
    site.declare(CHILD | {"since": "after"}, others=PARENT, **load).run()
    lines["b"] = ["2024-01-01"]
    site.run()
    assert site.rows("no") == ["a", "b"]
    assert "/p/a/lines?after=2024-01-04" in [request.target for request in api.requests]


def test_a_vanished_parent_is_a_warning_but_a_wrong_path_an_error(site, api, invoices):
    invoices["b"] = None
    assert "did not find 1 parents" in site.declare(CHILD, others=PARENT).run()["warnings"][0]
    site.declare({"path": "p/x{no}/lines", "parent": "p"}, others=PARENT, target_table="other")
    assert "404 Not Found" in site.fails()


def test_a_childs_own_column_is_never_overwritten(site, api):
    api.answer = lambda request: [{"no": 1 if request.path == "/p" else 7}]
    assert "{parent_no=no}" in site.declare(CHILD, others=PARENT).fails()
    site.declare(
        {"path": "lines", "params": {"of": "{parent_no=no}"}, "parent": "p"}, others=PARENT
    )
    site.run()
    assert (site.rows("no", "parent_no"), api.sent("of")[-1]) == ([(7, 1)], "1")
