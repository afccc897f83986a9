import gzip

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from loadbook.sources.files.globs import Glob
from tests.files.drop import parquet
from tests.targets.places import open_place


@pytest.mark.parametrize(
    ("pattern", "matched", "others"),
    [
        ("*.csv", ["a.csv", "B.CSV"], ["x/a.csv", "a.csv.gz", ".a.csv", "~$a.csv"]),
        ("x/**/a?.csv", ["x/a1.csv", "x/y/z/a2.csv"], ["a1.csv", "x/.y/a1.csv", "x/A1.csv"]),
        ("[a-c][!0].{csv,tsv}", ["b1.tsv"], ["d1.csv", "b0.csv", "b1.txt"]),
        ("x", ["x", "x/a.csv", "x/y/b"], ["xy/a.csv"]),
        ("a[1].csv", ["a[1].csv", "a1.csv"], ["a2.csv"]),
    ],
)
def test_what_a_pattern_matches(pattern, matched, others):
    assert list(filter(Glob(pattern).matches, matched + others)) == matched


def test_a_missing_folder_is_named(drop):
    drop.source["path"] = "incomming"
    assert "incomming, which is not a folder" in drop.failure()


def test_odd_names_and_links_that_lead_in_circles_do_no_harm(drop):
    drop.put("it's 50% é/a\udcff.csv", "n\n1\n")
    (drop.incoming / "loop").symlink_to(drop.incoming)
    (drop.incoming / "broken.csv").symlink_to("nowhere")
    drop.run()
    drop.loaded("n\n2\n", "it's 50% é/a\udcff.csv")
    assert drop.rows("n", "_lb_file") == [(2, "it's 50% é/a\\xff.csv")]


@pytest.fixture(params=["minio", "azurite"])
def bucket(request, drop):
    from loadbook.model.access import Access
    from loadbook.sources.files.places import place_of

    place = open_place(request.param, request)
    drop.source = place.connection | {"type": "files"}
    with drop.ports() as ports:
        return place_of(ports.source_connection, Access("s", drop.folder, ports.secrets)).lake


@pytest.mark.server
def test_a_bucket_is_read_like_a_folder_and_each_object_fetched_once(drop, bucket, monkeypatch):
    drop.spec(files="in/*")
    bucket.write("in/a b%.csv.gz", gzip.compress(b"n\n1\n"))
    bucket.write("in/b.parquet", parquet(n=[2]))
    bucket.write("in/deeper/c.csv", b"n\n9\n")
    write_deltalake(bucket.uri("in/table"), pa.table({"n": [3]}), storage_options=bucket.options())
    drop.run()
    fetched, read_range = [], type(bucket).read_range
    monkeypatch.setattr(
        type(bucket), "read_range", lambda *given: fetched.append(given[1]) or read_range(*given)
    )
    assert not drop.run().committed
    bucket.write("in/b.parquet", parquet(n=[4]))
    drop.run()
    assert fetched == ["in/b.parquet"]
    assert drop.rows("n", "_lb_file") == [
        (1, "in/a b%.csv.gz"),
        (3, "in/table"),
        (4, "in/b.parquet"),
    ]


@pytest.mark.server
def test_one_object_by_name_and_a_wrong_key(drop, bucket, monkeypatch):
    drop.spec(files="in/a.csv")
    bucket.write("in/a.csv", b"n\n1\n")
    drop.run()
    assert drop.rows() == [(1,)]
    monkeypatch.setenv("LAKE_KEY", "d3Jvbmc=")
    message = drop.failure()
    assert "not let in" in message
    assert "d3Jvbmc=" not in message
