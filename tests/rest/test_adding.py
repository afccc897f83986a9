"""`add` writes no `paging`, and says so."""

import json

import pytest

from tests.rest.server import Reply

ROWS = [{"id": number} for number in range(5)]


@pytest.fixture
def cli(site, api):
    connections = {"api": {"type": "rest", "base_url": api.url}}
    connections["lake"] = {"type": "delta", "path": "lake"}
    site.cli.write("loadbook.yaml", json.dumps({"name": "p", "connections": connections}))
    return site.cli


def page(request):
    start = (request.number("page", 1) - 1) * 3
    return ROWS[start : start + 3]


def test_a_reply_that_shows_no_more_pages_is_said_to_be_all_that_is_read(cli, site, api):
    api.answer = page
    said = cli("add api t").out
    assert "one reply of 3 rows" in said
    cli.edit("jobs/api.yaml", "endpoint: t", said.split("`")[-2])
    cli("run")
    assert site.rows("id") == [*range(5)]


@pytest.mark.parametrize(
    "answer",
    [
        lambda request: {"items": page(request), "total": 5},
        lambda request: {"items": page(request), "hasMore": len(page(request)) == 3},
        lambda request: Reply(page(request), headers={"Link": '</t?page=2>; rel="next"'}),
    ],
)
def test_a_refusal_shows_the_load_to_write(cli, site, api, answer):
    api.answer = answer
    advice, loads, rest = cli("add api t", 2).err.partition("loads:\n")
    assert "has more pages" in advice
    assert "jobs/api.yaml" in advice
    cli.write("jobs/api.yaml", loads + rest)
    cli("run")
    assert site.rows("id") == [*range(5)]
