"""The command line seldom looks for garbage, so a load must free its table without that."""

import gc

import pytest

from loadbook.targets.delta.versions import VersionedTable
from tests.delta.test_against_duckdb import SPECS, rig_in


def handles():
    return sum(type(thing) is VersionedTable for thing in gc.get_objects())


@pytest.mark.parametrize("name", SPECS)
def test_no_cycle_keeps_a_table_after_its_load(tmp_path, name):
    rig = rig_in(tmp_path / "rig")
    rig.spec(**SPECS[name])
    rig.sql("INSERT INTO t VALUES (1, 'a', 'x', 0.5, 1, 0), (2, 'b', 'y', 1, 2, 0)")
    rig.run()
    rig.sql("UPDATE t SET v = 'z', seq = 3 WHERE id = 2")
    gc.collect()
    before = handles()
    gc.disable()
    try:
        rig.run()
        assert handles() == before
    finally:
        gc.enable()
