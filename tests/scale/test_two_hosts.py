"""Processes on different hosts, which share only the control database and a bucket."""

from datetime import UTC, datetime, timedelta
from random import Random

from tests.scale.rig import DAY, Rig
from tests.scale.two_hosts import Hosts
from tests.targets.places import on_minio, open_place


def test_two_batches_that_share_jobs(postgres, postgres_server, minio, tmp_path, monkeypatch):
    with postgres_server.fresh() as control:
        hosts = Hosts(Random(1), tmp_path, postgres, control, on_minio(minio, monkeypatch))
        for _ in range(2):
            hosts.round(kills=3)
    hosts.check_that_it_was_a_test()


def test_a_host_whose_clock_is_behind_does_not_turn_history_round(
    postgres, tmp_path, request, monkeypatch
):
    class Behind(datetime):
        @classmethod
        def now(cls, tz=UTC):
            return datetime.now(tz) - timedelta(minutes=5)

    postgres.execute("CREATE TABLE items AS SELECT 1 AS id, 'old' AS v")
    rig = Rig(tmp_path / "project", postgres.connection, open_place("delta", request))
    rig.load(table="items", pattern="scd2_merge", keys=["id"])
    rig.run(date="2025-12-31")
    postgres.execute("UPDATE items SET v = 'new'")
    monkeypatch.setattr("loadbook.engine.load.loading.datetime", Behind)
    rig.run(date=DAY)
    assert [v for _, v in rig.rows("_lb_valid_from", "v")] == ["old", "new"]
