import pytest

from tests.rest.site import Site

LOAD = {"pattern": "incremental_by_watermark", "keys": "id", "watermark": "at", "deletes": "hard"}
COUNTS = ("rows_read", "rows_inserted", "rows_updated", "rows_deleted", "warnings")


@pytest.mark.parametrize(
    ("table", "paging"),
    [
        ("by_header", {"type": "link"}),
        ("by_link", {"type": "link", "next": "next_url"}),
        ("by_cursor", {"type": "cursor", "param": "_next", "next": "next"}),
    ],
)
def test_datasette(tmp_path, datasette_server, table, paging):
    datasette_server.execute(f"""
        CREATE TABLE {table} (id INTEGER PRIMARY KEY, name TEXT, at TEXT);
        WITH n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 250)
        INSERT INTO {table} SELECT i, 'n' || i, datetime('2024-01-01', i || ' hours') FROM n
    """)
    endpoint = {
        "path": f"shop/{table}.json",
        "params": {"_shape": "objects"},
        "paging": paging
        | {"size": 40, "size_param": "_size", "total": "filtered_table_rows_count"},
        "since": "at__gt",
    }
    site = Site(tmp_path, datasette_server.url).declare(endpoint, **LOAD)
    site.cli("plan")
    assert (site.run()["requests"], site.rows("id")) == (7, list(range(1, 251)))
    datasette_server.execute(f"""
        UPDATE {table} SET name = 'new', at = '2024-02-01 00:00:00' WHERE id = 2;
        DELETE FROM {table} WHERE id = 1;
        INSERT INTO {table} SELECT 251, 'tie', at FROM {table} WHERE id = 250
    """)
    assert [*map(site.run().get, COUNTS)] == [3, 1, 1, 1, []]
    assert site.rows("id", "name")[0] == (2, "new")


def test_json_server(tmp_path, json_server):
    for n in range(1, 26):
        json_server.send("POST", "/posts", {"at": f"2024-01-{n:02}T00:00:00Z", "by": {"name": "a"}})
        json_server.send("POST", "/comments", {"postId": n})
    paging = {"type": "page", "param": "_page", "size": 10, "size_param": "_limit"}
    posts = {"path": "posts", "paging": paging | {"total": "X-Total-Count"}, "since": "at_gte"}
    child = {"path": "posts/{postId=id}/comments", "parent": "p", "parents": "changed"}
    site = Site(tmp_path, json_server.url)
    site.declare(
        child, others={"p": {"endpoint": posts, **LOAD}}, pattern="snapshot_merge", keys="id"
    )
    site.cli("plan")
    assert site.run()["rows_written"] == 25

    json_server.send("PATCH", "/posts/2", {"at": "2024-02-01T00:00:00Z", "by": {"name": "b"}})
    json_server.send("POST", "/comments", {"postId": 2})
    json_server.send("DELETE", "/posts/1")
    site.run()
    parents, children = ([*map(entry.get, COUNTS)] for entry in site.log()[-2:])
    assert (parents, children) == ([2, 0, 1, 1, []], [2, 1, 0, 1, []])
    assert site.rows("id", "by_name", table="p")[:2] == [(2, "b"), (3, "a")]
