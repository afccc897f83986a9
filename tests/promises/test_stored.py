"""What any release stored opens whole, and goes on from where it stood."""

import json
import tarfile

import pytest

import loadbook
from tests.cli.driver import Folder
from tests.promises import story
from tests.promises.store import DUMP, SAID, STORED, on_server

ARCHIVES = sorted(path.name.removesuffix(".tar.xz").split("-") for path in STORED.glob("*.tar.xz"))
THIRD_DAY = """
UPDATE people SET name = 'C' WHERE id = 3;
UPDATE orders SET total = 9, updated_at = '2024-01-04 00:00:00' WHERE id = 1;
INSERT INTO clicks VALUES ('y', '2024-01-02');
"""


def unpacked(version, control, path, request):
    with tarfile.open(STORED / f"{version}-{control}.tar.xz") as archive:
        archive.extractall(path, filter="data")
    folder = Folder(path)
    if control == "postgres":
        server = request.getfixturevalue("postgres")
        on_server(server, "psql", "--set", "ON_ERROR_STOP=on", "--file", path / DUMP)
        story.point_at(folder, server)
    return folder


def like(then, now):
    """`now` without the keys that have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: like(then[key], now[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(like, then, now))
    return now


def test_this_release_is_stored():
    ours = [control for version, control in ARCHIVES if version == loadbook.__version__]
    assert ours == ["postgres", "sqlite"], "run: python -m tests.promises.store"


@pytest.mark.parametrize(("version", "control"), ARCHIVES)
def test_a_stored_project_opens_and_goes_on(version, control, tmp_path, request):
    folder = unpacked(version, control, tmp_path, request)
    for command in SAID:
        then = json.loads(folder.read(f"{command}.json"))
        assert like(then, folder(f"{command} --json").json) == then

    folder.sql("ALTER TABLE away RENAME TO late")
    resumed = folder("run --resume --json").json
    assert (resumed["run"], [stage["succeeded"] for stage in resumed["stages"]]) == (2, [0, 1])

    folder.sql(THIRD_DAY)
    folder.write("incoming/february.csv", "sku,price\n009,3.00\n")
    folder("run --date 2026-01-03")
    third = {row["job"]: row for row in folder("log --run 3 --json").json}
    assert "held" not in third
    expected = {  # read, inserted, updated
        "orders": (2, 0, 1),
        "orders_mart": (2, 0, 1),
        "clicks": (3, 1, 0),
        "people": (2, 0, 1),
        "people_now": (2, 0, 1),
        "prices": (1, 1, 0),
    }
    assert {
        job: (third[job]["rows_read"], third[job]["rows_inserted"], third[job]["rows_updated"])
        for job in expected
    } == expected
    assert sorted(folder.table("people")["name"].to_pylist()) == ["A", "C", "a", "b", "c"]
    assert sorted(folder.table("prices")["sku"].to_pylist()) == ["007", "008", "009"]
    verified = folder("verify --exclude held --exclude prices --json").json
    assert {row["status"] for row in verified} == {"equal"}
