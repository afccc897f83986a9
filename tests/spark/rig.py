"""A project whose `dev` environment loads with threads, and whose `far` one with Spark."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from pyarrow.fs import FileSelector, FileType

from loadbook import Project

LAKE_KEY, MASK_KEY = "SPARK_TEST_LAKE_KEY", "LOADBOOK_MASK_KEY"
MASK_KEY_VALUE = "only-for-tests-mask-4Rt"
ROWS = 4000
COMMAND = [sys.executable, "-m", "loadbook", "run", "--env", "far", "--json"]
CUT = {"partition": {"column": "id", "count": 2}}
ITEMS = f"""
    CREATE TABLE items (id int PRIMARY KEY, mail text, price numeric(9,2), code text, at timestamp);
    INSERT INTO items SELECT n, 'm' || n || '@example.com', n / 4.0, n::text,
        '2024-01-01'::timestamp + n * interval '1 second' FROM generate_series(1, {ROWS}) n;
    ALTER TABLE items ADD half int DEFAULT 0;
    UPDATE items SET half = id / 10 % 2;
    -- Whoever reads the row with this id waits while the test holds the gate.
    CREATE FUNCTION gate(id int) RETURNS bool LANGUAGE plpgsql COST 10000 AS $$ BEGIN
        IF id = {ROWS - 7} THEN PERFORM pg_advisory_xact_lock_shared(9); END IF;
        RETURN true; END $$;
    CREATE VIEW gated AS SELECT * FROM items WHERE gate(id);
"""
CHANGES = f"""
    UPDATE items SET price = -price, at = '2024-06-01' WHERE id % 10 = 3;
    DELETE FROM items WHERE id % 100 = 5;
    INSERT INTO items VALUES ({ROWS + 1}, NULL, 1, '1', '2024-06-02');
"""


@dataclass
class Rig:
    folder: Path
    source: object
    bucket: object
    control: object = None

    def write(self, loads, *, spark=None, source=None, lake=None, **more):
        def in_bucket(name):
            return {
                "type": "delta",
                "path": f"s3://{self.bucket.bucket}/{name}",
                "endpoint": self.bucket.endpoint,
                "region": self.bucket.region,
                "auth": {
                    "type": "key",
                    "key_id": self.bucket.access_key,
                    "key": {"secret": LAKE_KEY},
                },
            }

        far = {"engine": "spark", "spark": {"min_rows": 0} | (spark or {})}
        project = {
            "name": "spread",
            "connections": {
                "db": self.source.connection | (source or {}),
                "lake": lake or in_bucket("dev"),
            },
            "defaults": {"source": "db", "target": "lake", "retries": 0},
            "loads": loads,
            "environments": {"far": far | {"connections": {"lake": lake or in_bucket("far")}}},
        } | ({"control": self.control.connection} if self.control else {})
        (self.folder / "loadbook.yaml").write_text(json.dumps(project | more))

    def run(self, env="far", day=1, **options):
        """The jobs' results by name. Their notes are kept in `notes`."""
        self.notes = []
        result = Project.open(self.folder, env=env).run(
            date=f"2026-01-{day:02}",
            on_event=lambda event: self.notes.append(getattr(event, "message", "")),
            **options,
        )
        return {job.job: job for job in result.jobs}

    def run_command(self):
        return subprocess.run(COMMAND, cwd=self.folder, capture_output=True, text=True)

    @contextmanager
    def doomed_command(self, is_ripe):
        """Gives the process once that holds, and ends it with kill -9."""
        with subprocess.Popen(COMMAND, cwd=self.folder, stdout=subprocess.DEVNULL) as call:
            try:
                until(lambda: call.poll() is not None or is_ripe())
                assert call.poll() is None
                yield call
            finally:
                call.kill()

    def said(self, words):
        return sum(words in note for note in self.notes)

    def table(self, env, name):
        bucket = self.bucket
        options = {
            "AWS_ENDPOINT_URL": bucket.endpoint,
            "AWS_ACCESS_KEY_ID": bucket.access_key,
            "AWS_SECRET_ACCESS_KEY": bucket.secret_key,
            "AWS_REGION": bucket.region,
            "AWS_ALLOW_HTTP": "true",
        }
        return DeltaTable(f"s3://{bucket.bucket}/{env}/{name}", storage_options=options)

    def rows(self, env, name):
        """Of the columns that tell the time of loading, only whether they are set."""
        query = QueryBuilder().register("t", self.table(env, name))
        rows = pa.table(query.execute("SELECT * FROM t").read_all())
        assert rows.column_names
        timed = ("_lb_loaded_at", "_lb_valid_from", "_lb_valid_to", "_lb_deleted_at", "_lb_run")
        return sorted(
            repr({name: value is None if name in timed else value for name, value in row.items()})
            for row in rows.to_pylist()
        )

    def files(self, name):
        folder = FileSelector(f"{self.bucket.bucket}/far/{name}", True, recursive=True)
        found = self.bucket.filesystem().get_file_info(folder)
        names = (file.base_name for file in found if file.type == FileType.File)
        return {name for name in names if name.startswith("part-")}

    def strays(self, name):
        """Files that no version of the table has."""
        table, named = self.table("far", name), set()
        for version in range(table.version() + 1):
            table.load_as_version(version)
            named |= {uri.rpartition("/")[2] for uri in table.file_uris()}
        return self.files(name) - named

    def at_the_gate(self):
        waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
        return self.source.query(waiting)[0][0]

    def readers(self):
        """The state of each of loadbook's connections to the source."""
        found = self.source.query(
            "SELECT state FROM pg_stat_activity WHERE datname = current_database()"
            " AND application_name = 'loadbook reader' AND backend_type = 'client backend'"
        )
        return sorted(state for (state,) in found)


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
