import pytest

from tests.patterns.rig import Rig
from tests.targets.places import open_place


@pytest.fixture
def rig(request, tmp_path):
    """A keyed watermark load of three rows, not yet run."""
    rig = Rig(tmp_path, open_place("delta", request))
    rig.sql("""CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, seq INT);
        INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 3)""")
    rig.spec(pattern="incremental_by_watermark", keys=["id"], watermark="seq")
    return rig
