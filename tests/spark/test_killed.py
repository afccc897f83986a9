"""kill -9 of loadbook itself, while the cluster works for it."""

from contextlib import closing, suppress

import psutil
import pytest

from tests.spark.rig import ROWS, until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("spark")]

LOAD = {"table": "gated", "pattern": "append", "partition": {"column": "id", "count": 4}}


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_nothing_of_it_lives_on_and_the_next_run_gives_the_right_table(rig, spark):
    rig.write({"one": LOAD}, spark={"master": spark.master, "conf": spark.conf})

    def staged():
        return {name for name in rig.files("one") if name.endswith(".parquet")}

    with closing(rig.source.connect()) as holder:
        holder.execute("SELECT pg_advisory_lock(9)")
        with rig.doomed_command(lambda: rig.at_the_gate() and len(staged()) == 3) as call:
            left = psutil.Process(call.pid).children(recursive=True)
            for executor in spark.executors():
                left += [executor, *executor.children(recursive=True)]
        assert len(left) > 2  # the driver's JVM, an executor's, and its Python
        until(lambda: all(map(has_ended, left)))
    until(lambda: not rig.readers())
    assert len(staged()) == 3  # the task at the gate did not write on

    done = rig.run_command()  # on the cores that the killed one had
    assert done.returncode == 0, done.stdout + done.stderr
    assert rig.strays("one") == set()
    rig.run("dev")
    assert len(rig.rows("far", "one")) == ROWS
    assert rig.rows("far", "one") == rig.rows("dev", "one")
