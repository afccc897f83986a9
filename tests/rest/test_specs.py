import pytest

from loadbook.spec.apis import parse_rate

WATERMARK = {"pattern": "incremental_by_watermark", "watermark": "at"}
PARENT = {"p": {"endpoint": "p", "keys": "id"}}
CHILD = {"path": "p/{id}/c", "parent": "p"}


@pytest.mark.parametrize(
    ("text", "rate"), [("300/minute", (300, 60)), ("15 per sec", (15, 1)), ("100/10s", (100, 10))]
)
def test_rates(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.parametrize(
    ("connection", "words"),
    [
        ({"rate_limit": "5/ms"}, "300/minute"),
        ({"rate_limit": "0/second"}, "300/minute"),
        ({"base_url": "erp.example.com"}, "not a web address"),
        ({"style": "adf"}, "oracle_adf"),
        ({"auth": {"type": "beerer"}}, "Did you mean 'bearer'"),
        ({"auth": {"type": "bearer"}}, "`auth.token` is missing"),
        ({"auth": {"type": "bearer", "token": "hunter2"}}, "literal password"),
        ({"auth": {"type": "api_key", "key": "hunter2"}}, "name of a secret"),
        ({"headers": {"Authorization": "hunter2"}}, "literal password"),
        ({"base_url": "https://me:hunter2@erp.example.com"}, "literal password"),
    ],
)
def test_a_connections_faults(site, connection, words):
    site.connection = connection
    problems = site.declare().problems()
    assert words in problems
    assert "hunter2" not in problems


@pytest.mark.parametrize(
    ("endpoint", "load", "words"),
    [
        ("https://erp.example.com/t", {}, "follows the connection's `base_url`"),
        ({"path": "t", "params": {"api_key": "x"}}, {}, "is a credential"),
        ({"path": "t", "paging": "cursor"}, {}, "needs `next`"),
        ({"path": "t", "paging": {"size": 5}}, {}, "needs a `type`"),
        ({"path": "t", "pageing": "none"}, {}, "Did you mean 'paging'"),
        ({"path": "t", "since": "after"}, {}, "reads by a watermark"),
        ({"path": "t", "since": {"format": "date"}}, WATERMARK, "needs `param`"),
        ({"path": "t", "since": {"param": ["a", "b"]}}, WATERMARK, "one for each"),
        ({"path": "t", "since": {"param": "a", "window": "1d"}}, WATERMARK, "needs `until`"),
        ({"path": "t", "since": {"param": "a", "until": "b"}}, WATERMARK, "`start_at`"),
        ({"path": "t", "finder": "ByDate"}, {}, "style: oracle_adf"),
        ("p/{id}/c", {}, "no `parent`"),
        ({"path": "c", "parent": "p"}, {}, "no placeholder"),
        (CHILD | {"parent": "pp"}, {}, "Did you mean 'p'"),
        (CHILD | {"parent": "t"}, {}, "cycle"),
        (CHILD | {"parents": "changed"}, {}, "snapshot_merge"),
        (CHILD, {"stage": 0}, "later stage"),
        ("t", {"table": "t"}, "reads one thing"),
    ],
)
def test_an_endpoints_faults(site, endpoint, load, words):
    assert words in site.declare(endpoint, others=PARENT, **load).problems()


def test_a_placeholder_cannot_come_from_a_masked_column(site):
    parent = {"p": {"endpoint": "p", "mask": ["id"]}}
    assert "masks or leaves out" in site.declare(CHILD, others=parent).problems()


def test_an_endpoint_can_be_a_row_of_a_csv_file(site, api):
    api.answer = lambda request: {"rows": [{"id": request.query.get("n", "none")}]}
    rows = 'name,endpoint\nplain,a\nnested,"{""path"": ""b"", ""params"": {""n"": 7}}"\n'
    site.declare().cli.write("jobs/api.csv", rows)
    site.run()
    assert site.rows("id", table="plain") + site.rows("id", table="nested") == ["none", "7"]


def test_add_checks_an_endpoint_and_writes_its_row(site, api):
    api.answer = lambda request: [{"id": 1, "updated_at": "2024-01-01"}]
    site.declare().cli("add api ap/vendors --keys id --watermark updated_at")
    assert "endpoint: ap/vendors" in site.cli.read("jobs/api.yaml")
    assert "no `style`" in site.cli("discover api", 2).text
