"""Two batches that share a load, started at once by two processes."""

import pytest

from tests.cli.driver import Folder

SITE = """\
name: shop
connections:
  shop: {type: sqlite, path: shop.sqlite}
  out: {type: delta, path: lake}
stages: [raw]
batches: {nightly: {stages: [raw]}, fast: {stages: [raw]}}
loads:
  t: {source: shop, target: out, table: t, pattern: incremental_by_watermark, watermark: at}
"""


@pytest.mark.slow
def test_the_rows_land_once(tmp_path):
    shop = Folder(tmp_path)
    shop.write("loadbook.yaml", SITE)
    shop.sql("CREATE TABLE t (at INT); INSERT INTO t VALUES (1), (1), (2), (3), (3), (3)")
    shop("apply")
    with shop.start("run nightly") as one, shop.start("run fast") as other:
        said = one.communicate(), other.communicate()
    assert (one.returncode, other.returncode) == (0, 0), said
    assert sorted(shop.table("t")["at"].to_pylist()) == [1, 1, 2, 3, 3, 3]
    assert sorted(entry["rows_written"] for entry in shop("log --json").json) == [0, 6]
